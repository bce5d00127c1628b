#include "trees/forest.h"

#include <cstring>

namespace ot {
namespace {

constexpr size_t kPrefetchedNodesPerRow = 32;

template <class T>
const TypedTreeKernels<T>& Typed(const TreeKernels& kernels) {
  if constexpr (std::is_same_v<T, float>) {
    return kernels.floats;
  } else {
    return kernels.doubles;
  }
}

// A block of rows on its way through a forest, in scratch memory.
template <class T>
class Block {
 public:
  static size_t Bytes(const Forest<T>& forest) {
    return kBlockRows * (forest.key_planes * 4 + forest.targets * sizeof(T) + forest.byte_planes);
  }

  Block(const Forest<T>& forest, std::byte* scratch, size_t rows)
      : forest_(forest),
        kernels_(*forest.kernels),
        rows_(rows),
        keys_(reinterpret_cast<uint32_t*>(scratch)),
        totals_(reinterpret_cast<T*>(keys_ + forest.key_planes * kBlockRows)),
        planes_(reinterpret_cast<int8_t*>(totals_ + forest.targets * kBlockRows)) {}

  T* totals(size_t target) const { return totals_ + target * kBlockRows; }

  void MakePlanes(const std::vector<Matrix>& matrices, size_t start, bool for_sweeps) const {
    const bool for_walks = forest_.walks || !for_sweeps;
    alignas(64) T values[kBlockRows] = {};
    alignas(64) uint32_t spare[kBlockRows] = {}, numbers[kBlockRows] = {};
    std::memset(keys_, 0, kBlockRows * 4);
    for (const auto& column : forest_.columns) {
      LoadFeature(column.feature, matrices, start, rows_, values);
      for (size_t i = 0; column.drops_fractions && i < rows_; ++i)
        values[i] = std::trunc(values[i]);
      uint32_t* keys =
          for_walks && column.low_plane ? keys_ + column.low_plane * kBlockRows : spare;
      const size_t rows = for_sweeps ? kBlockRows : rows_;
      if (forest_.ranked) {
        Typed<T>(kernels_).rank(values, rows, column.levels.data(), column.depth, keys);
      } else if constexpr (std::is_same_v<T, float>) {
        kernels_.order(values, rows, keys);
      }
      if (for_walks && column.high_plane) {
        uint32_t* high = keys_ + column.high_plane * kBlockRows;
        for (size_t i = 0; i < rows_; ++i) high[i] = keys[i] ? keys[i] : UINT32_MAX;
      }
      if (!for_sweeps) continue;
      for (const auto& bin : column.bins) {
        kernels_.to_bytes(keys, bin.first_key, bin.nan_is_high, planes_ + bin.offset);
      }
      if (column.member_bins.empty()) continue;
      for (size_t i = 0; i < rows_; ++i) numbers[i] = column.member_numbers[keys[i]];
      for (const auto& bin : column.member_bins) {
        kernels_.to_bytes(numbers, bin.first_key, false, planes_ + bin.offset);
      }
    }
  }

  void AddTree(size_t index) const {
    using Method = typename Forest<T>::Method;
    const auto& tree = forest_.trees[index];
    if (tree.method == Method::kWalk) {
      alignas(64) uint32_t leaves[kBlockRows];
      std::fill(leaves + rows_, std::end(leaves), 0);
      kernels_.walk_rows(WalkOf(0), forest_.roots[index], rows_, leaves);
      return AddLeaves(tree, Typed<T>(kernels_).add_walked, leaves);
    }
    alignas(64) uint8_t leaves[kBlockRows];
    for (uint32_t i = 0; i < tree.tests; ++i) {
      kernels_.test_set(forest_.tests[tree.first_test + i], planes_);
    }
    const auto sweep = tree.method == Method::kSweep ? kernels_.sweep : kernels_.sweep_levels;
    sweep(forest_.splits.data() + tree.first_split, tree.splits, planes_, leaves);
    AddLeaves(tree, Typed<T>(kernels_).add_swept, leaves);
  }

  void AddAllTrees(size_t row, T* totals, size_t stride) const {
    uint32_t leaves[kBlockRows];
    for (size_t first = 0; first < forest_.trees.size(); first += kBlockRows) {
      const size_t count = std::min(kBlockRows, forest_.trees.size() - first);
      kernels_.walk_trees(WalkOf(row), &forest_.roots[first], count, leaves);
      for (size_t i = 0; i < count; ++i) {
        const auto& tree = forest_.trees[first + i];
        for (size_t k = 0; k < tree.width; ++k) {
          const T value = forest_.values[tree.first_value + k * tree.leaves + leaves[i]];
          T& total = totals[(tree.first_target + k) * stride];
          total = forest_.combine == Combine::kSum ? total + value : std::max(total, value);
        }
      }
    }
  }

 private:
  Walk WalkOf(size_t row) const {
    return {forest_.nodes.data(), forest_.distance_bits, keys_ + row};
  }

  template <class Add, class Leaf>
  void AddLeaves(const typename Forest<T>::CompiledTree& tree, Add add, const Leaf* leaves) const {
    for (size_t k = 0; k < tree.width; ++k) {
      add(leaves, &forest_.values[tree.first_value + k * tree.leaves], tree.leaves,
          forest_.combine != Combine::kSum, totals(tree.first_target + k));
    }
  }

  const Forest<T>& forest_;
  const TreeKernels& kernels_;
  size_t rows_;
  uint32_t* keys_;
  T* totals_;
  int8_t* planes_;
};

}  // namespace

template <class T>
size_t Forest<T>::chunk_rows() const {
  return (walks ? kWalkedBlocks : 1) * kBlockRows;
}

template <class T>
size_t Forest<T>::scratch_bytes() const {
  return chunk_rows() / kBlockRows * Block<T>::Bytes(*this);
}

template <class T>
void Forest<T>::AddVotes(const std::vector<Matrix>& matrices, size_t start, size_t rows, T* totals,
                         size_t stride, std::byte* scratch) const {
  totals += start;
  if (rows < fewest_swept_rows) {
    const Block<T> block(*this, scratch, rows);
    block.MakePlanes(matrices, start, false);
    for (size_t row = 0; row < rows; ++row) block.AddAllTrees(row, totals + row, stride);
    return;
  }
  const auto for_each_block = [&](auto visit) {
    for (size_t first = 0; first < rows; first += kBlockRows) {
      const size_t count = std::min(kBlockRows, rows - first);
      visit(Block<T>(*this, scratch + first / kBlockRows * Block<T>::Bytes(*this), count), first,
            count);
    }
  };
  for_each_block([&](const Block<T>& block, size_t first, size_t count) {
    block.MakePlanes(matrices, start + first, true);
    for (size_t k = 0; k < targets; ++k) {
      std::fill_n(std::copy_n(totals + k * stride + first, count, block.totals(k)),
                  kBlockRows - count, 0);
    }
  });
  for (size_t tree = 0; tree < trees.size(); ++tree) {
    if (trees[tree].method == Method::kWalk) {
      // Read in order, a tree comes from memory several times faster than as the rows reach it.
      const size_t end = tree + 1 < roots.size() ? roots[tree + 1] : nodes.size();
      const size_t visited = std::min(end, roots[tree] + kPrefetchedNodesPerRow * rows);
      for (size_t at = roots[tree]; at < visited; at += 8) __builtin_prefetch(&nodes[at], 0, 2);
    }
    for_each_block([&](const Block<T>& block, size_t, size_t) { block.AddTree(tree); });
  }
  for_each_block([&](const Block<T>& block, size_t first, size_t count) {
    for (size_t k = 0; k < targets; ++k)
      std::copy_n(block.totals(k), count, totals + k * stride + first);
  });
}

template struct Forest<float>;
template struct Forest<double>;

}  // namespace ot
