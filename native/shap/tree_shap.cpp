#include "shap/tree_shap.h"

#include <numeric>

#include "ops/sizes.h"
#include "platform/underflow.h"
#include "system/scratch.h"

namespace ot {

struct TreeShap::Block {
  BlockRows rows;
  TestedRows tested;
  ShapSums sums;
  double* means;
};

void TreeShap::AddTree(const CompiledTree& tree, size_t of_class, const Block& block,
                       RowMask* edges, std::byte* stack) const {
  const float* values =
      values_.data() + tree.first_value + (of_class - tree.first_class) * tree.class_values;
  tests_.Mark(tree.first_test, tree.tests, block.tested, edges);
  if (!tree.passes) {
    kernels_.look_up(values, tree.tests, slots_.data() + tree.first_slot, tree.slots, edges,
                     block.sums);
  }
  for (const ShapPass& pass : std::span(passes_).subspan(tree.first_pass, tree.passes)) {
    kernels_.integrate({&branches_[tree.first_branch], values, 1u << of_class % 32}, pass, edges,
                       block.sums, stack);
  }
  if (!tree.poisons) return;
  tests_.Mark(tree.first_test + tree.tests, tree.forks, block.tested, edges);
  for (const Poison& poison : std::span(poisons_).subspan(tree.first_poison, tree.poisons)) {
    RowMask rows = poison.of_class == of_class ? edges[poison.edge] : 0;
    for (; rows; rows &= rows - 1) block.means[std::countr_zero(rows)] = NAN;
  }
}

void TreeShap::Add(const std::vector<Matrix>& matrices, BlockRows rows, size_t of_class,
                   double* totals, size_t stride, std::byte* scratch,
                   const ThreadPool* pool) const {
  const std::vector<uint32_t>& places = game_.slot_places();
  const size_t slots = places.size(), width = game_.options().width;
  const auto totals_of = [&](size_t slot) {
    return totals + (slot < slots ? places[slot] : width) * stride;
  };
  Carver carver(scratch);
  Block room[kMostChunkBlocks];
  const std::span blocks(room, DivideUp(rows.count, kMaskRows));
  for (size_t first = 0; Block& block : blocks) {
    const size_t count = std::min(kMaskRows, rows.count - first);
    block.rows = {rows.first + first, count, rows.listed}, first += count;
    const size_t lanes = count <= kernels_.lanes ? kernels_.lanes : kMaskRows;
    block.tested = game_.columns().ReadBlock(matrices, block.rows, lanes, carver);
    block.sums = {carver.Take<float>(slots * kMaskRows),
                  carver.Take<double>((slots + 1) * kMaskRows), game_.unit(), count};
    block.means = block.sums.totals + slots * kMaskRows;
    for (size_t slot = 0; slot <= slots; ++slot) {
      if (slot < slots) std::fill_n(block.sums.recent + slot * kMaskRows, lanes, 0);
      const double* from = totals_of(slot);
      double* own = block.sums.totals + slot * kMaskRows;
      for (size_t i = 0; i < count; ++i) own[i] = from[block.rows[i]];
      std::fill(own + count, own + lanes, 0);
    }
  }
  RowMask* const edges = carver.Take<RowMask>(2 * game_.most_forks() + 1);
  std::byte* const stack = carver.Take<std::byte>(0);

  const platform::FlushToZero no_subnormals;
  for (size_t index = 0; const CompiledPart& part : parts_) {
    if (pool) pool->CheckCancelled();
    double mean = 0;
    bool has_class = false;
    for (; index < part.stop_tree; ++index) {
      const CompiledTree& tree = trees_[index];
      if (of_class - tree.first_class >= tree.classes) continue;
      has_class = true, mean += means_[tree.first_mean + of_class - tree.first_class];
      if (!tree.forks) continue;
      for (const Block& block : blocks) AddTree(tree, of_class, block, edges, stack);
    }
    if (!has_class) continue;
    for (const Block& block : blocks) {
      kernels_.flush(slots_.data() + part.first_slot, part.slots, block.sums);
      for (size_t i = 0; i < block.rows.count; ++i) block.means[i] += mean;
    }
  }

  for (const Block& block : blocks) {
    for (size_t slot = 0; slot <= slots; ++slot) {
      double* to = totals_of(slot);
      const double* own = block.sums.totals + slot * kMaskRows;
      for (size_t i = 0; i < block.rows.count; ++i) to[block.rows[i]] = own[i];
    }
    for (size_t i = 0; i < block.rows.count; ++i) {
      if (!std::isnan(block.means[i])) continue;
      for (size_t place = 0; place < width; ++place) totals[place * stride + block.rows[i]] = NAN;
    }
  }
}

void AddContributions(const TreeShap& shap, const std::vector<Matrix>& matrices, size_t rows,
                      std::span<const int64_t> classes, double* totals, ThreadPool* pool) {
  const Game& game = shap.game();
  // A class that no target has may still be asked for, and has only zeros.
  if (std::ranges::any_of(classes, [](int64_t each) { return each < 0; })) {
    throw std::invalid_argument("no such class");
  }
  if (!rows) return;
  const size_t threads = pool ? pool->threads() : 1;
  const size_t blocks = std::min(game.chunk_blocks(), DivideUp(rows, threads * kMaskRows));
  const size_t chunk = blocks * kMaskRows, bytes = game.ScratchBytes(blocks);

  // With several classes, each chunk is a run of `order` that ends at the next start.
  std::vector<size_t> order, starts;
  if (std::ranges::adjacent_find(classes, std::not_equal_to()) != classes.end()) {
    order.resize(rows);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t row) { return classes[row]; });
    for (size_t i = 0; i < rows; ++i) {
      if (!i || i - starts.back() == chunk || classes[order[i]] != classes[order[i - 1]])
        starts.push_back(i);
    }
    starts.push_back(rows);
  }
  const auto add = [&](size_t index, std::byte* scratch) {
    const BlockRows own =
        order.empty() ? BlockRows{index * chunk, std::min(chunk, rows - index * chunk)}
                      : BlockRows{starts[index], starts[index + 1] - starts[index], order.data()};
    shap.Add(matrices, own, classes[order.empty() ? 0 : own[0]], totals, rows, scratch, pool);
  };
  const size_t chunks = order.empty() ? DivideUp(rows, chunk) : starts.size() - 1;
  if (pool) {
    return pool->ForEach(chunks, [&](size_t index, size_t thread) {
      pool->scratch(thread).Reserve(bytes);
      add(index, pool->scratch(thread).as<std::byte>());
    });
  }
  const Scratch scratch(bytes);
  for (size_t index = 0; index < chunks; ++index) add(index, scratch.data());
}

}  // namespace ot
