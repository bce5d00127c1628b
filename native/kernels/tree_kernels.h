// The inner loops that take a block of rows through trees. See trees/forest.h for the method.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {

// Four AVX-512 vectors of bytes, which is enough independent work to hide a comparison's latency.
constexpr size_t kBlockRows = 256;
// A lookup loads whole vectors, so this many readable entries must follow any table.
constexpr size_t kTablePadding = 256;

// A split of a swept tree. Each byte is repeated four times: a processor broadcasts 32 bits as it
// loads them, but needs its shuffle unit for 8.
struct Split {
  uint32_t plane;  // its offset in bytes
  uint32_t threshold;
  uint32_t left, right;  // leaf numbers; a node shares its number with its left child
};

// Marks the rows whose byte in one plane is in a set, with -1 in another plane.
struct SetTest {
  uint32_t source, result;  // offsets in bytes
  uint8_t bits[32];
  int16_t only;  // the set's one member, or -1 if it has more
  bool adds;     // whether it keeps the rows that are marked already
};

// A node of a walked tree. Its two children are adjacent, and a leaf is its own child.
//
// From the top, its bits hold a plane, the distance to its left child, and 32 for the complement of
// its threshold. So adding a key carries into the distance just if the key is above the threshold.
// A leaf has plane 0, which holds only zeros, and its number in place of that complement.
using WalkNode = uint64_t;

struct Walk {
  const WalkNode* nodes;
  uint32_t distance_bits;
  const uint32_t* keys;  // planes of kBlockRows each
};

// Arrays of rows are readable and writable up to the next multiple of 16.
template <class T>
struct TypedTreeKernels {
  // One more than the number of thresholds below each value, or 0 for NaN. `levels` is a search
  // tree of 2^depth - 1 thresholds, level after level.
  void (*rank)(const T* values, size_t rows, const T* levels, size_t depth, uint32_t* keys);
  // sums[row] += table[leaves[row]] for a block, or the larger of the two.
  void (*add_swept)(const uint8_t* leaves, const T* table, size_t entries, bool largest, T* sums);
  void (*add_walked)(const uint32_t* leaves, const T* table, size_t entries, bool largest, T* sums);
};

struct TreeKernels {
  TypedTreeKernels<float> floats;
  TypedTreeKernels<double> doubles;
  // The same order as `rank` gives, with no search: the float's bits, with NaN at 0.
  void (*order)(const float* values, size_t rows, uint32_t* keys);
  // plane[row] = clamp(keys[row] - first, 0, 255) - 128. With `zero_is_high`, a key of 0 gives 127.
  void (*to_bytes)(const uint32_t* keys, int32_t first, bool zero_is_high, int8_t* plane);
  void (*test_set)(const SetTest& test, int8_t* planes);
  void (*sweep)(const Split* splits, size_t count, const int8_t* planes, uint8_t* leaves);
  // For a symmetric tree, which has one split for each level.
  void (*sweep_levels)(const Split* splits, size_t count, const int8_t* planes, uint8_t* leaves);
  // Each row through the tree that starts at `root`.
  void (*walk_rows)(Walk walk, uint32_t root, size_t rows, uint32_t* leaves);
  // The first row through each of at most kBlockRows trees.
  void (*walk_trees)(Walk walk, const uint32_t* roots, size_t trees, uint32_t* leaves);
};

}  // namespace ot
