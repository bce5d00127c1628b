// Covers from a background: how many of its rows reach each node.
#pragma once

#include "kernels/kernels.h"
#include "shap/game.h"

namespace ot {

class CoverCounter {
 public:
  // For the parts from `first` up to `stop`.
  CoverCounter(const Game& game, size_t first, size_t stop, const Kernels& kernels);

  const Game& game() const { return game_; }
  // `covers` has an entry for each node of the ensemble. Those of the forks' children are added to.
  // The scratch memory is that for one block.
  void Add(const std::vector<Matrix>& matrices, size_t rows, double* covers,
           std::byte* scratch) const;

 private:
  struct CountedTree {
    size_t first_node, first_test, tests;
  };

  const Game& game_;
  RowTests tests_;
  std::vector<CountedTree> trees_;
  std::vector<uint32_t> children_;  // two for each test
};

}  // namespace ot
