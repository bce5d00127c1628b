#include "shap/cover_counter.h"

namespace ot {

CoverCounter::CoverCounter(const Game& game, size_t first, size_t stop, const Kernels& kernels)
    : game_(game), tests_(game.columns(), *kernels.shap) {
  const std::span<const Game::Part> parts = game.Range(first, stop);
  size_t trees = 0, forks = 0, members = 0;
  for (const Game::Part& part : parts)
    trees += part.trees, forks += part.forks, members += part.members;
  trees_.reserve(trees), tests_.Reserve(forks, members), children_.reserve(2 * forks);
  const File::Use use(game.ensemble().file());
  GameReader reader(game.ensemble(), game.options());
  for (const Game::Part& part : parts) {
    size_t first_node = part.first_node;
    for (size_t index = part.first_tree; index < part.first_tree + part.trees; ++index) {
      const GameTree tree = reader.Read(index);
      trees_.push_back({first_node, tests_.size(), tree.forks.size()});
      for (const GameTree::Fork& fork : tree.forks) {
        tests_.Add(fork.test, fork.edge);
        children_.insert(children_.end(), {fork.children[0].node, fork.children[1].node});
      }
      first_node += game.ensemble().survey().sizes[index].nodes;
    }
  }
  game.ensemble().file().CheckUnchanged();
}

void CoverCounter::Add(const std::vector<Matrix>& matrices, size_t rows, double* covers,
                       std::byte* scratch) const {
  for (size_t first = 0; first < rows; first += kMaskRows) {
    Carver carver(scratch);
    const TestedRows block = game_.columns().ReadBlock(
        matrices, {first, std::min(kMaskRows, rows - first)}, kMaskRows, carver);
    RowMask* const edges = carver.Take<RowMask>(2 * game_.most_forks() + 1);
    for (const CountedTree& tree : trees_) {
      tests_.Mark(tree.first_test, tree.tests, block, edges);
      for (size_t i = 0; i < 2 * tree.tests; ++i) {
        if (!edges[1 + i]) continue;
        covers[tree.first_node + children_[2 * tree.first_test + i]] += std::popcount(edges[1 + i]);
      }
    }
  }
}

}  // namespace ot
