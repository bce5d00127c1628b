// A tree in the form that contributions are compiled from.
#pragma once

#include <span>

#include "ops/features.h"
#include "trees/tree.h"

namespace ot {

struct GameOptions {
  bool doubles;
  std::vector<Feature> columns;
  std::vector<FeatureSource> sources;  // for each feature of the ensemble
  std::vector<uint32_t> players;       // likewise
  std::vector<uint32_t> places;        // each player's result column
  size_t width;                        // of the result
  std::vector<int32_t> classes;        // for each target, or -1 if it is left out
  std::vector<double> scales;          // likewise
};

// Unlike a Tree, this keeps the splits that all rows pass alike: their other side has a cover too.
struct GameTree {
  static constexpr uint32_t kNone = UINT32_MAX;

  struct Child {
    uint32_t node;  // in the OnnxTree, which has its cover
    uint32_t fork = kNone, leaf = kNone;
  };
  // A branch, or a whole chain of equalities. If only one child is a leaf, it is the second.
  struct Fork {
    Tree::Node test;  // whose `left` and `right` are 0 for the first child and 1 for the second
    Child children[2];
    uint32_t player;
    uint32_t edge;         // that leads here, as EdgeOf numbers them
    uint32_t player_edge;  // the last edge above that has this player, or 0
    uint32_t forks = 1;    // in its subtree
  };
  struct Value {
    uint32_t of_class;
    double value;
  };
  // The ranges of `values` of the leaves. Where there are several classes, equal leaves are one.
  struct Leaf {
    uint32_t first, count;
  };

  std::span<const Value> ValuesOf(uint32_t leaf) const {
    return std::span(values).subspan(leaves[leaf].first, leaves[leaf].count);
  }

  std::vector<Fork> forks;  // in preorder
  std::vector<Leaf> leaves;
  std::vector<Value> values;              // none is zero
  uint32_t first_class = 0, classes = 0;  // span those that have a value
  size_t depth = 0, most_players = 0;     // on any path
  size_t members = 0;                     // of all sets, with NaN
  size_t poisons = 0;                     // values that are not finite, counted for each edge
  // If the tree makes so few different tests that it is worth a table: the first fork with each.
  std::vector<uint32_t> table_tests;
};

// Whether the same rows pass both.
bool IsSameTest(const Tree::Node& a, const Tree::Node& b);

class GameReader {
 public:
  GameReader(const Ensemble& ensemble, const GameOptions& options);

  // Throws std::invalid_argument if the tree does not fit the options, or shares nodes.
  GameTree Read(size_t tree);

 private:
  template <class T>
  GameTree::Fork ForkAt(const OnnxTree& source, uint32_t node, std::vector<bool>& seen) const;
  void FindForks(const OnnxTree& source, GameTree& tree) const;
  void FindPlayerEdges(GameTree& tree);
  void FindLeaves(const OnnxTree& source, GameTree& tree) const;

  const GameOptions& options_;
  std::unique_ptr<Ensemble::Reader> reader_;
  std::vector<uint32_t> last_edges_;  // for each player, on the present path
};

}  // namespace ot
