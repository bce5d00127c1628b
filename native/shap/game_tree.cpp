#include "shap/game_tree.h"

#include <unordered_map>
#include <utility>

#include "kernels/shap_kernels.h"

namespace ot {
namespace {

using Fork = GameTree::Fork;
using Kind = Tree::Kind;
constexpr uint32_t kNone = GameTree::kNone;

// A table has an entry for each outcome of all tests, and making it is like scoring as many rows.
constexpr size_t kMostTableTests = 10, kFreeTableEntries = 32;

bool IsEquality(Mode mode) {
  return mode == Mode::kEq || mode == Mode::kMember || mode == Mode::kWholeMember;
}

void Visit(std::vector<bool>& seen, uint32_t node) {
  if (seen[node])
    throw std::invalid_argument("its trees share nodes outside a chain of equalities");
  seen[node] = true;
}

// The first node from here on that is a leaf, or has two different children.
uint32_t PastIdleBranches(const OnnxTree& source, uint32_t node, std::vector<bool>& seen) {
  for (;; node = source.nodes[node].yes) {
    Visit(seen, node);
    const OnnxTree::Node& own = source.nodes[node];
    if (own.mode == Mode::kLeaf || own.yes != own.no) return node;
  }
}

void FindTableTests(GameTree& tree) {
  const size_t entries = std::max(kFreeTableEntries, tree.forks.size() + 1);
  const size_t most = std::min<size_t>(kMostTableTests, std::bit_width(entries) - 1);
  if (tree.forks.size() >> kMostTableTests) return;
  for (uint32_t i = 0; i < tree.forks.size(); ++i) {
    const auto is_same = [&](uint32_t j) {
      return IsSameTest(tree.forks[i].test, tree.forks[j].test);
    };
    if (std::ranges::any_of(tree.table_tests, is_same)) continue;
    if (tree.table_tests.size() == most) return tree.table_tests.clear();
    tree.table_tests.push_back(i);
  }
}

}  // namespace

bool IsSameTest(const Tree::Node& a, const Tree::Node& b) {
  return a.kind == b.kind && a.column == b.column && a.threshold == b.threshold &&
         a.nan_goes_right == b.nan_goes_right && a.members == b.members;
}

GameReader::GameReader(const Ensemble& ensemble, const GameOptions& options)
    : options_(options), reader_(ensemble.NewReader()), last_edges_(options.places.size()) {}

GameTree GameReader::Read(size_t index) {
  const OnnxTree& source = reader_->Read(index);
  GameTree tree;
  FindForks(source, tree);
  FindPlayerEdges(tree);
  FindLeaves(source, tree);
  FindTableTests(tree);
  return tree;
}

// Until FindLeaves, a child's `leaf` is a node of the source.
template <class T>
Fork GameReader::ForkAt(const OnnxTree& source, uint32_t node, std::vector<bool>& seen) const {
  const OnnxTree::Node& head = source.nodes[node];
  if (head.feature >= options_.sources.size() ||
      options_.sources[head.feature].column >= options_.columns.size()) {
    throw std::invalid_argument("it tests a feature that has no column");
  }
  Fork fork{SplitOf<T>(source, head, 0, 1),
            {{head.yes}, {head.no}},
            options_.players[head.feature],
            0,
            0};
  Tree::Node& test = fork.test;
  for (uint32_t& no = fork.children[1].node; IsEquality(head.mode); no = source.nodes[no].no) {
    const OnnxTree::Node& link = source.nodes[no];
    if (link.mode != head.mode || link.feature != head.feature || link.yes != head.yes) break;
    Visit(seen, no);
    const Tree::Node more = SplitOf<T>(source, link, 0, 1);
    test.members.insert(test.members.end(), more.members.begin(), more.members.end());
    test.nan_goes_right |= more.nan_goes_right;
  }
  ReadFromColumn(test, options_.sources[head.feature], head.mode == Mode::kWholeMember);
  if (test.left == test.right)
    test = {Kind::kSet, false, test.column, test.left, !test.left, 0, 0, {}};
  for (double& member : test.members) member = static_cast<T>(member);
  for (GameTree::Child& child : fork.children) {
    const uint32_t own = PastIdleBranches(source, child.node, seen);
    (source.nodes[own].mode == Mode::kLeaf ? child.leaf : child.fork) = own;
  }
  if (fork.children[0].fork == kNone && fork.children[1].fork != kNone) {
    std::swap(fork.children[0], fork.children[1]), std::swap(test.left, test.right);
  }
  return fork;
}

void GameReader::FindForks(const OnnxTree& source, GameTree& tree) const {
  std::vector<bool> seen(source.nodes.size());
  const uint32_t root = PastIdleBranches(source, 0, seen);
  if (source.nodes[root].mode == Mode::kLeaf) return tree.leaves.push_back({root, 0});
  tree.forks.reserve(source.nodes.size() / 2);
  for (std::vector<std::pair<uint32_t, uint32_t>> waiting{{root, 0}}; !waiting.empty();) {
    const auto [node, edge] = waiting.back();
    waiting.pop_back();
    const auto index = static_cast<uint32_t>(tree.forks.size());
    if (edge) tree.forks[(edge - 1) / 2].children[(edge - 1) % 2].fork = index;
    Fork& fork = tree.forks.emplace_back(options_.doubles ? ForkAt<double>(source, node, seen)
                                                          : ForkAt<float>(source, node, seen));
    fork.edge = edge;
    if (fork.test.kind == Kind::kSet) tree.members += fork.test.members.size() + 1;
    for (const bool second : {true, false}) {
      const uint32_t child = fork.children[second].fork;
      if (child != kNone) waiting.emplace_back(child, EdgeOf(index, second));
    }
  }
  for (size_t i = tree.forks.size(); --i;) {
    tree.forks[(tree.forks[i].edge - 1) / 2].forks += tree.forks[i].forks;
  }
}

void GameReader::FindPlayerEdges(GameTree& tree) {
  std::vector<uint32_t> path;
  size_t players = 0;
  const auto leave_until = [&](uint32_t kept) {
    for (; !path.empty() && path.back() != kept; path.pop_back()) {
      const Fork& left = tree.forks[path.back()];
      last_edges_[left.player] = left.player_edge, players -= !left.player_edge;
    }
  };
  for (uint32_t i = 0; i < tree.forks.size(); ++i) {
    Fork& fork = tree.forks[i];
    if (fork.edge) {
      leave_until((fork.edge - 1) / 2);
      last_edges_[tree.forks[path.back()].player] = fork.edge;
    }
    fork.player_edge = last_edges_[fork.player], players += !fork.player_edge;
    path.push_back(i);
    tree.depth = std::max(tree.depth, path.size());
    tree.most_players = std::max(tree.most_players, players);
  }
  leave_until(kNone);
}

void GameReader::FindLeaves(const OnnxTree& source, GameTree& tree) const {
  const std::vector<int32_t>& classes = options_.classes;
  int32_t voted = -1;
  bool several = false;
  for (const Vote& vote : source.votes) {
    if (vote.target >= classes.size()) throw std::invalid_argument("a target is out of range");
    if (classes[vote.target] < 0) continue;
    several |= voted >= 0 && voted != classes[vote.target];
    voted = classes[vote.target];
  }
  std::unordered_map<std::string, uint32_t> known;
  uint32_t least = UINT32_MAX, most = 0;
  const auto number = [&](uint32_t node) {
    const auto fresh = static_cast<uint32_t>(tree.leaves.size());
    if (several) {
      const auto [found, is_new] = known.try_emplace(source.Contents(node), fresh);
      if (!is_new) return found->second;
    }
    const OnnxTree::Node& leaf = source.nodes[node];
    const Vote own_value{0, leaf.value};
    std::span votes = std::span(source.votes).subspan(leaf.first, leaf.count);
    // With one target, ONNX Runtime takes a leaf's first weight, or else the node's own value.
    if (classes.size() == 1) votes = votes.empty() ? std::span(&own_value, 1) : votes.first(1);
    const auto first = static_cast<uint32_t>(tree.values.size());
    for (const auto& [target, weight] : votes) {
      const double value =
          (options_.doubles ? weight : static_cast<float>(weight)) * options_.scales[target];
      if (classes[target] < 0 || value == 0) continue;
      const auto own = static_cast<uint32_t>(classes[target]);
      tree.values.push_back({own, value});
      least = std::min(least, own), most = std::max(most, own);
    }
    tree.leaves.push_back({first, static_cast<uint32_t>(tree.values.size()) - first});
    return fresh;
  };
  if (tree.forks.empty()) number(std::exchange(tree.leaves, {})[0].first);
  for (Fork& fork : tree.forks) {
    for (GameTree::Child& child : fork.children) {
      if (child.leaf == kNone) continue;
      child.leaf = number(child.leaf);
      for (const auto& each : tree.ValuesOf(child.leaf)) tree.poisons += !std::isfinite(each.value);
    }
  }
  if (least <= most) tree.first_class = least, tree.classes = most - least + 1;
}

}  // namespace ot
