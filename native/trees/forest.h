// Some trees of an ensemble, compiled to score blocks of rows.
//
// Each value first becomes an integer key, which compares with the thresholds exactly as the value
// does. A plane holds one column's keys for a block of rows, with NaN either below or above all.
//
// A tree of at most 256 leaves is swept: its keys are ranks, cut into planes of bytes, and every
// split is evaluated for all rows. A larger tree is walked, and so is any tree for only a few rows.
// Either way the leaves are added tree after tree, so a row's result has the same bits.
#pragma once

#include <span>

#include "kernels/kernels.h"
#include "ops/features.h"
#include "trees/tree.h"

namespace ot {

// How a row's votes are combined. The least of them is found as the largest of their negatives.
enum class Combine { kSum, kLargest, kLeast };

// What a target's total is while nothing has voted for it. No vote of -0.0 is stored.
template <class T>
T NoVote(Combine combine) {
  return combine == Combine::kSum ? -T{0} : -T{INFINITY};
}

struct ForestOptions {
  std::vector<Feature> columns;
  std::vector<FeatureSource> sources;  // for each feature of the ensemble
  size_t targets;
  Combine combine;
};

template <class T>
struct Forest {
  struct BytePlane {
    uint32_t offset;
    int32_t first_key;
    bool nan_is_high;
  };
  struct Column {
    Feature feature;
    bool drops_fractions = false;
    std::vector<T> levels;  // its thresholds, if it is ranked
    size_t depth = 0;
    uint32_t low_plane = 0, high_plane = 0;  // of keys; 0 if there is none
    std::vector<BytePlane> bins;
    // For sets: each key's number among the members from 1 on, or 0, and the planes of those.
    std::vector<uint32_t> member_numbers;
    std::vector<BytePlane> member_bins;
  };
  enum class Method : uint8_t { kWalk, kSweep, kSweepLevels };
  struct CompiledTree {
    Method method;
    uint32_t first_split, splits, first_test, tests;
    // The leaves' values are a table for each of some consecutive targets.
    uint32_t first_target, width, leaves;
    size_t first_value;
  };

  const TreeKernels* kernels;
  size_t targets;
  Combine combine;
  bool ranked = false, walks = false;
  size_t key_planes = 1, byte_planes = 0;
  uint32_t distance_bits = 0;
  size_t fewest_swept_rows = 0;  // fewer are walked faster
  std::vector<Column> columns;
  std::vector<CompiledTree> trees;
  std::vector<uint32_t> roots;
  std::vector<WalkNode> nodes;
  std::vector<Split> splits;
  std::vector<SetTest> tests;
  std::vector<T> values;

  // How many rows one call of AddVotes takes.
  size_t chunk_rows() const;
  size_t scratch_bytes() const;
  // Adds to totals[target * stride + row] for at most chunk_rows() rows from `start` on.
  void AddVotes(const std::vector<Matrix>& matrices, size_t start, size_t rows, T* totals,
                size_t stride, std::byte* scratch) const;
};

// Of the trees from `first` up to `stop`.
template <class T>
Forest<T> Compile(const Ensemble& ensemble, size_t first, size_t stop, const ForestOptions& options,
                  const Kernels& kernels);

// Upper bounds, known without compiling: what a tree adds to a forest, what compiling it takes
// for a moment, and Forest::scratch_bytes for any trees of an ensemble.
size_t CompiledBytes(const Survey::Size& size, size_t value_bytes);
size_t CompilingBytes(const Survey::Size& size);
size_t MostScratchBytes(const Survey& survey, size_t columns, size_t targets);
// Whether the nodes of its trees can hold a plane and a distance in 32 bits.
bool CanCompile(const Survey& survey, size_t columns);

constexpr size_t kMostSweptLeaves = 256;
// A walked tree is read from memory once for this many blocks.
constexpr size_t kWalkedBlocks = 4;

}  // namespace ot
