// Exact path-dependent Tree SHAP for some trees of an ensemble.
//
// Let each player be known with chance t. A row follows its own side at a known player's branches,
// and at the others it goes both ways, in the shares of the covers. A player's Shapley value is the
// integral, over t from 0 to 1, of the derivative of the tree's mean by that player's chance.
//
// At a branch, let s be the first child's share, and z the product of the shares of the same
// player's edges above. The pull c is 1 - s if the row goes to the first child and -s if it goes to
// the second, but 0 if it has left one of those edges. Given that the branch is reached, the player
// is then known with chance a = t / (z + t (1 - z)), and the first child is next with chance s + a
// c. Going down, these chances multiply to the chance P to reach a node. Going up, they weigh the
// two children's means, whose gap is D. The branch adds c times the integral of a' P D to its
// player.
//
// Over all branches the integrand is a polynomial, so a Gauss-Legendre rule is exact. That makes
// about six multiply-adds for each branch and point, with rows in the lanes and no branch on a row.
// Floats suffice at any depth: every factor is a chance, nothing that depends on a row is divided
// by, and the P of each level sum to at most 1. So a rounding error is a fraction of the leaves'
// range, and whatever underflows is negligible. Shares of 0 and 1 are no special case.
//
// A tree that makes only a few different tests, as a symmetric one does, is integrated once for
// each outcome of those tests as it is compiled. Its contributions are then looked up.
//
// Rows are grouped by their class, and a group skips the trees and subtrees that have no value for
// it. Every lane does the same operations in the same order, in any block, so a row's bits do not
// depend on the other rows.
#pragma once

#include "kernels/kernels.h"
#include "shap/game.h"
#include "system/thread_pool.h"

namespace ot {

class TreeShap {
 public:
  // For the parts from `first` up to `stop`. `covers` has an entry for each node of the ensemble,
  // or is null for the file's own.
  TreeShap(const Game& game, size_t first, size_t stop, const double* covers,
           const Kernels& kernels);

  const Game& game() const { return game_; }

  // Adds to totals[place * stride + row], and the trees' mean to the place after the last. The rows
  // are at most Game::chunk_blocks() blocks, and `scratch` is aligned and has room for theirs.
  //
  // A leaf that is not finite counts as 0, but all totals of a row that reaches it become NaN.
  void Add(const std::vector<Matrix>& matrices, BlockRows rows, size_t of_class, double* totals,
           size_t stride, std::byte* scratch, const ThreadPool* pool = nullptr) const;

 private:
  class Compiler;
  struct Block;

  struct CompiledTree {
    uint32_t first_class, classes;
    uint32_t tests, passes;  // a tree with tables has no passes
    uint32_t slots, poisons, forks, first_pass;
    size_t class_values;  // how many there are for each class
    size_t first_test, first_branch, first_value, first_mean, first_slot, first_poison;
  };
  struct CompiledPart {
    size_t stop_tree, first_slot, slots;
  };
  // A leaf that is not finite. Its tree has a second list of tests, for the rows that reach each
  // edge.
  struct Poison {
    uint32_t edge, of_class;
  };

  void AddTree(const CompiledTree& tree, size_t of_class, const Block& block, RowMask* edges,
               std::byte* stack) const;

  const Game& game_;
  const ShapKernels& kernels_;
  RowTests tests_;
  std::vector<CompiledPart> parts_;
  std::vector<CompiledTree> trees_;
  std::vector<ShapBranch> branches_;
  std::vector<ShapPass> passes_;
  std::vector<float> values_;  // of leaves, or of tables
  std::vector<double> means_;
  std::vector<uint32_t> slots_;
  std::vector<Poison> poisons_;
};

// Adds the contributions of all rows, to one class or to each row's own, on the pool if there is
// one. Throws std::invalid_argument if there is no such class.
void AddContributions(const TreeShap& shap, const std::vector<Matrix>& matrices, size_t rows,
                      std::span<const int64_t> classes, double* totals, ThreadPool* pool);

}  // namespace ot
