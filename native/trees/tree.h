// A tree in the one form that the forest is compiled from.
#pragma once

#include <cmath>

#include "trees/ensemble.h"

namespace ot {

// Where a feature of the ensemble comes from.
struct FeatureSource {
  uint32_t column = 0;
  // For a one-hot feature, which is `hot` where the column equals `code`, and `cold` elsewhere.
  double code = NAN, hot = 0, cold = 0;
};

struct Tree {
  enum class Kind : uint8_t { kLeaf, kThreshold, kSet };
  // A value goes right if it is above the threshold, or in the set.
  struct Node {
    Kind kind = Kind::kLeaf;
    bool nan_goes_right = false;
    uint32_t column = 0;  // twice its place, plus one if the values' fractions are dropped
    uint32_t left = 0, right = 0;
    uint32_t source = 0;  // a leaf's place in the OnnxTree
    double threshold = 0;
    std::vector<double> members;
  };

  std::vector<Node> nodes;  // parents first
  size_t branches = 0;
  bool shares_branches = false;
};

// One branch, for which `yes` and `no` stand for the children. It has no column yet.
template <class T>
Tree::Node SplitOf(const OnnxTree& tree, const OnnxTree::Node& from, uint32_t yes, uint32_t no);

// Makes a split test the column that its feature comes from, maybe without the values' fractions.
void ReadFromColumn(Tree::Node& node, const FeatureSource& source, bool whole);

// Every value of type T reaches the same leaf as before. Chains of equalities become sets.
template <class T>
Tree Simplify(const OnnxTree& tree, const std::vector<FeatureSource>& sources);

// Whether all nodes of each level make the same comparison. They are then in level order.
bool IsSymmetric(const Tree& tree);

}  // namespace ot
