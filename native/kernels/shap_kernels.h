// The inner loops of contributions. See shap/tree_shap.h for the method.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {

// A block has as many rows as a mask has bits. If its rows fit one vector, no more than that
// vector of any array of rows is read or written.
using RowMask = uint64_t;
constexpr size_t kMaskRows = 64;

// Edge 0 leads to a tree's root. The edges from test i to its two children follow.
constexpr uint32_t EdgeOf(uint32_t test, bool second) { return 1 + 2 * test + second; }

struct RowTest {
  union {
    float narrow;
    double wide;
    struct {
      uint32_t first, count;
    } members;
  };
  uint32_t before;  // the edge whose rows are tested
  uint32_t plane : 29, is_set : 1, nan_passes : 1;
  uint32_t passing_is_second : 1;  // a row passes if it is above the threshold, or in the set
};

// What the tests read of a block.
struct TestedRows {
  void* planes;      // kMaskRows values each
  RowMask* nans;     // for each plane
  RowMask* members;  // the rows that have each member of any set
  size_t rows;
};

// The branches of a tree are in preorder. If only one child is a leaf, it is the second.
struct ShapBranch {
  float share;    // of the first child
  float before;   // the product of the shares of this player's earlier edges
  uint32_t slot;  // of the sums that it adds to
  union {
    uint32_t first_leaf;
    uint32_t branches;  // in its subtree, unless both children are leaves
  };
  // Leaves are places among the values. The subtree's mean is found less the reference's value.
  uint32_t second_leaf, reference;
  uint32_t classes;  // bit k % 32 is set if any leaf below has a value for class k
  uint8_t leaves;    // among its two children
  bool flushes;      // whether its slot is flushed after it
};

// Contributions are added up as floats, and from time to time flushed into doubles.
struct ShapSums {
  float* recent;   // kMaskRows for each slot
  double* totals;  // likewise
  double unit;     // what a float's 1 is worth
  size_t rows;
};

// One pass over a tree integrates at no more than so many points, which then stay in registers.
constexpr size_t kPassPoints = 6;
// What a pass holds for each level of a tree.
constexpr size_t kLevelBytes = 128 + (2 * kPassPoints + 1) * kMaskRows * sizeof(float);

struct ShapPass {
  float points[8], weights[8];
  uint32_t count;
};

struct ShapTree {
  const ShapBranch* branches;
  const float* values;  // the first is 0
  uint32_t class_bit;
};

struct ShapKernels {
  size_t lanes;  // the rows in a vector
  // Fills in the rows of each test's two edges. `members` lists those of all sets.
  using Mark = void (*)(const RowTest* tests, size_t count, const uint32_t* members,
                        const TestedRows& rows, RowMask* edges);
  Mark mark_floats, mark_doubles;
  // `stack` is aligned to 64 bytes.
  void (*integrate)(const ShapTree& tree, const ShapPass& pass, const RowMask* edges,
                    const ShapSums& sums, std::byte* stack);
  // Adds to each slot an entry of its table. Bit i of the entry's number is set for the rows on the
  // first edge of test i. kTablePadding entries must follow the last table.
  void (*look_up)(const float* tables, size_t tests, const uint32_t* slots, size_t count,
                  const RowMask* edges, const ShapSums& sums);
  void (*flush)(const uint32_t* slots, size_t count, const ShapSums& sums);
};

}  // namespace ot
