#include "trees/tree.h"

#include <limits>
#include <numeric>
#include <span>

namespace ot {
namespace {

using Kind = Tree::Kind;

uint32_t ChildFor(const Tree::Node& node, double value) {
  const bool right = std::isnan(value)         ? node.nan_goes_right
                     : node.kind == Kind::kSet ? std::ranges::count(node.members, value) > 0
                                               : value > node.threshold;
  return right ? node.right : node.left;
}

// The nodes that `root` leads to, parents first. `order` has all nodes in such an order.
Tree Reachable(std::vector<Tree::Node>& nodes, const std::vector<uint32_t>& order, uint32_t root) {
  std::vector<uint32_t> parents(nodes.size()), places(nodes.size()), kept{root};
  Tree tree;
  for (const uint32_t i : order) {
    if ((!parents[i] && i != root) || nodes[i].kind == Kind::kLeaf) continue;
    tree.shares_branches |= parents[i] > 1;
    ++parents[nodes[i].left], ++parents[nodes[i].right], ++tree.branches;
  }
  for (uint32_t done = 0; done < kept.size(); ++done) {
    const Tree::Node& node = nodes[kept[done]];
    places[kept[done]] = done;
    if (node.kind == Kind::kLeaf) continue;
    for (const uint32_t child : {node.left, node.right}) {
      if (!--parents[child]) kept.push_back(child);
    }
  }
  tree.nodes.reserve(kept.size());
  for (const uint32_t i : kept) {
    Tree::Node& node = tree.nodes.emplace_back(std::move(nodes[i]));
    node.left = places[node.left], node.right = places[node.right];
  }
  return tree;
}

}  // namespace

template <class T>
Tree::Node SplitOf(const OnnxTree& tree, const OnnxTree::Node& from, uint32_t yes, uint32_t no) {
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  const T value = static_cast<T>(from.value);
  const bool missing = from.missing_is_yes;
  const auto set = [](uint32_t inside, uint32_t outside, bool has_nan, std::span<const double> of) {
    Tree::Node node{Kind::kSet, has_nan, 0, outside, inside, 0, 0, {}};
    for (const double member : of) {
      if (!std::isnan(member)) node.members.push_back(member);
    }
    return node;
  };
  if (from.mode == Mode::kEq) return set(yes, no, missing, {&from.value, 1});
  if (from.mode == Mode::kNeq) return set(no, yes, false, {&from.value, 1});
  if (from.mode == Mode::kMember || from.mode == Mode::kWholeMember) {
    return set(yes, no, missing, std::span(tree.members).subspan(from.first, from.count));
  }
  // With these thresholds, all numbers go one way.
  if (std::isnan(value) || (value == kLowest && from.mode == Mode::kLt)) {
    return set(yes, no, missing, {});
  }
  if (value == kLowest && from.mode == Mode::kGte) return set(no, yes, !missing, {});
  const bool equal_is_above = from.mode == Mode::kLt || from.mode == Mode::kGte;
  const T threshold = equal_is_above ? std::nextafter(value, kLowest) : value;
  if (from.mode == Mode::kLeq || from.mode == Mode::kLt) {
    return {Kind::kThreshold, !missing, 0, yes, no, 0, threshold, {}};
  }
  return {Kind::kThreshold, missing, 0, no, yes, 0, threshold, {}};
}

template Tree::Node SplitOf<float>(const OnnxTree&, const OnnxTree::Node&, uint32_t, uint32_t);
template Tree::Node SplitOf<double>(const OnnxTree&, const OnnxTree::Node&, uint32_t, uint32_t);

void ReadFromColumn(Tree::Node& node, const FeatureSource& source, bool whole) {
  if (!std::isnan(source.code)) {
    const uint32_t hot = ChildFor(node, whole ? std::trunc(source.hot) : source.hot);
    const uint32_t cold = ChildFor(node, whole ? std::trunc(source.cold) : source.cold);
    node = {Kind::kSet, false, 0, cold, hot, 0, 0, {source.code}};
  }
  node.column = 2 * source.column + (whole && std::isnan(source.code));
}

template <class T>
Tree Simplify(const OnnxTree& tree, const std::vector<FeatureSource>& sources) {
  const size_t count = tree.nodes.size();
  std::vector<Tree::Node> nodes(count);
  std::vector<uint32_t> parents(count), stand_ins(count);
  std::iota(stand_ins.begin(), stand_ins.end(), 0);
  for (const OnnxTree::Node& node : tree.nodes) {
    if (node.mode != Mode::kLeaf) ++parents[node.yes], ++parents[node.no];
  }
  for (auto at = tree.order.rbegin(); at != tree.order.rend(); ++at) {
    const OnnxTree::Node& from = tree.nodes[*at];
    Tree::Node& node = nodes[*at];
    if (from.mode == Mode::kLeaf) {
      node.source = *at;
      continue;
    }
    node = SplitOf<T>(tree, from, stand_ins[from.yes], stand_ins[from.no]);
    ReadFromColumn(node, sources.at(from.feature), from.mode == Mode::kWholeMember);
    const bool is_empty = node.kind == Kind::kSet && node.members.empty() && !node.nan_goes_right;
    if (is_empty || node.left == node.right) {
      stand_ins[*at] = node.left;
      parents[node.left] += parents[*at];
      continue;
    }
    Tree::Node& next = nodes[node.left];
    if (node.kind == Kind::kSet && next.kind == Kind::kSet && next.column == node.column &&
        next.right == node.right && parents[node.left] == 1) {
      next.members.insert(next.members.end(), node.members.begin(), node.members.end());
      node.members = std::move(next.members);
      node.nan_goes_right |= next.nan_goes_right;
      node.left = next.left;
    }
  }
  return Reachable(nodes, tree.order, stand_ins[0]);
}

template Tree Simplify<float>(const OnnxTree&, const std::vector<FeatureSource>&);
template Tree Simplify<double>(const OnnxTree&, const std::vector<FeatureSource>&);

bool IsSymmetric(const Tree& tree) {
  if (tree.nodes.size() != 2 * tree.branches + 1 || !std::has_single_bit(tree.branches + 1)) {
    return false;
  }
  for (size_t i = 0; i < tree.branches; ++i) {
    const Tree::Node &node = tree.nodes[i], &first = tree.nodes[std::bit_floor(i + 1) - 1];
    if (node.kind != Kind::kThreshold || node.left != 2 * i + 1 || node.right != 2 * i + 2 ||
        node.column != first.column || node.threshold != first.threshold ||
        node.nan_goes_right != first.nan_goes_right) {
      return false;
    }
  }
  return true;
}

}  // namespace ot
