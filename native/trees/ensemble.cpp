#include "trees/ensemble.h"

#include <cmath>
#include <span>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace ot {
namespace {

using Encoding = ValueList::Encoding;
using Node = OnnxTree::Node;

constexpr int64_t kMostIndex = INT32_MAX;
constexpr size_t kCountedNodes = 512;  // in a smaller tree, all leaves are taken to be distinct

[[noreturn]] void Malformed(const std::string& problem) { throw std::invalid_argument(problem); }

[[noreturn]] void OutOfRange(int64_t value, const char* what) {
  Malformed(std::string(what) + " " + std::to_string(value) + " is out of range");
}

uint32_t Index(int64_t value, const char* what, int64_t limit = kMostIndex) {
  if (value < 0 || value >= limit) OutOfRange(value, what);
  return static_cast<uint32_t>(value);
}

Mode ModeNamed(std::string_view name) {
  if (name == "LEAF") return Mode::kLeaf;
  if (name == "BRANCH_LEQ") return Mode::kLeq;
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",   "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER"};
  const auto found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) Malformed("a node has an unknown mode");
  return static_cast<Mode>(found - kNames);
}

// Fills in the tree's order, and returns whether the root is the only node without a parent.
bool SortParentsFirst(OnnxTree& tree) {
  std::vector<uint32_t> parents(tree.nodes.size());
  for (const Node& node : tree.nodes) {
    if (node.mode != Mode::kLeaf) ++parents[node.yes], ++parents[node.no];
  }
  tree.order.clear();
  for (uint32_t i = 0; i < parents.size(); ++i) {
    if (!parents[i]) tree.order.push_back(i);
  }
  const bool one_root = tree.order.size() == 1 && tree.order[0] == 0;
  for (size_t done = 0; done < tree.order.size(); ++done) {
    const Node& node = tree.nodes[tree.order[done]];
    if (node.mode == Mode::kLeaf) continue;
    for (const uint32_t child : {node.yes, node.no}) {
      if (!--parents[child]) tree.order.push_back(child);
    }
  }
  if (tree.order.size() < tree.nodes.size()) Malformed("the nodes of a tree form a cycle");
  return one_root;
}

// False only if ONNX Runtime tells the two subtrees apart on the path of their true children. It
// compares the nodes' own values, also those of leaves, and a leaf's first weight.
bool MayBeAlike(const OnnxTree& tree, uint32_t one, uint32_t other) {
  constexpr int kMostSteps = 64;
  const auto differ = [](double a, double b) {
    return static_cast<float>(a) < static_cast<float>(b) ||
           static_cast<float>(b) < static_cast<float>(a);
  };
  for (int step = 0; step < kMostSteps; ++step) {
    const Node &a = tree.nodes[one], &b = tree.nodes[other];
    if (a.mode == Mode::kMember || b.mode == Mode::kMember) return true;  // it makes chains of sets
    if (a.mode != b.mode || a.feature != b.feature || differ(a.value, b.value)) return false;
    if (a.mode == Mode::kLeaf) {
      return !a.count || !b.count ||
             !differ(tree.votes[a.first].weight, tree.votes[b.first].weight);
    }
    one = a.yes, other = b.yes;
  }
  return true;
}

// False also if it runs out of `steps`, which bound the time for a tree that shares branches.
bool AreEqual(const OnnxTree& tree, uint32_t one, uint32_t other, size_t& steps) {
  const auto members = [&](const Node& of) {
    return std::span(tree.members).subspan(of.first, of.count);
  };
  for (std::vector<std::pair<uint32_t, uint32_t>> pending{{one, other}}; !pending.empty();) {
    std::tie(one, other) = pending.back();
    pending.pop_back();
    if (one == other) continue;
    const Node &a = tree.nodes[one], &b = tree.nodes[other];
    if (a.mode != b.mode || steps <= a.count + b.count) return false;
    steps -= 1 + a.count + b.count;
    if (a.mode == Mode::kLeaf) {
      if (tree.Contents(one) != tree.Contents(other)) return false;
      continue;
    }
    if (a.feature != b.feature || a.value != b.value || a.missing_is_yes != b.missing_is_yes ||
        a.count != b.count || (a.count && !std::ranges::equal(members(a), members(b)))) {
      return false;
    }
    pending.insert(pending.end(), {{a.yes, b.yes}, {a.no, b.no}});
  }
  return true;
}

// ONNX Runtime merges two equalities in a row whose true children look alike to it. It then heeds
// only the first one's true child and its rule for missing values.
bool HasMisreadEqualities(const OnnxTree& tree) {
  constexpr size_t kStepsPerEntry = 64;
  size_t steps = kStepsPerEntry * (tree.nodes.size() + tree.votes.size() + tree.members.size());
  const auto is_equality = [](const Node& node) {
    return node.mode == Mode::kEq || node.mode == Mode::kMember;
  };
  return std::ranges::any_of(tree.nodes, [&](const Node& node) {
    if (!is_equality(node)) return false;
    const Node& next = tree.nodes[node.no];
    return is_equality(next) && next.feature == node.feature &&
           MayBeAlike(tree, node.yes, next.yes) &&
           (next.missing_is_yes > node.missing_is_yes ||
            !AreEqual(tree, node.yes, next.yes, steps));
  });
}

// ONNX Runtime looks a value up as an integer in any set that does not fit its small bit mask. It
// refuses such a set if it has a fraction, and then we keep to the specification.
bool IsSetOfIntegers(std::span<const double> members) {
  const auto is_small = [](double member) { return member >= 0 && member <= 30; };
  const auto is_whole = [](double member) {
    return member == std::trunc(member) && std::abs(member) < 0x1p31;
  };
  return (members.size() > 30 || !std::ranges::all_of(members, is_small)) &&
         std::ranges::all_of(members, is_whole);
}

template <class Read>
auto ReadAll(const File& file, const ValueList& list, Read read) {
  ValueCursor cursor(file, list);
  std::vector<decltype(read(cursor))> values;
  while (!cursor.AtEnd()) values.push_back(read(cursor));
  return values;
}

}  // namespace

std::string OnnxTree::Contents(uint32_t leaf) const {
  std::string bytes;
  const auto append = [&](auto value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  const Node& node = nodes[leaf];
  if (!node.count) append(node.value);
  for (const Vote& vote : std::span(votes).subspan(node.first, node.count)) {
    append(vote.target), append(vote.weight);
  }
  return bytes;
}

// TreeEnsembleClassifier and TreeEnsembleRegressor list their nodes tree after tree.
class Ensemble::ListReader : public Reader {
 public:
  explicit ListReader(const Ensemble& of)
      : of_(of),
        votes_name_(of.node_.op_type == "TreeEnsembleClassifier" ? "class_" : "target_"),
        nodes_{Integers("nodes_nodeids"),
               Integers("nodes_featureids"),
               Integers("nodes_truenodeids"),
               Integers("nodes_falsenodeids"),
               Integers("nodes_missing_value_tracks_true"),
               ValueCursor(of.file_, of.List("nodes_modes", Encoding::kText)),
               ValueCursor(of.file_, of.Reals("nodes_values"))},
        votes_{Integers(votes_name_ + "nodeids"), Integers(votes_name_ + "ids"),
               ValueCursor(of.file_, of.Reals(votes_name_ + "weights"))} {}

  // Notes where each tree's entries are. Returns false if a tree's nodes are scattered.
  bool FindRuns(std::vector<TreeRuns>& runs) {
    std::unordered_map<int64_t, size_t> places;
    for (ValueCursor ids = Integers("nodes_treeids"); !ids.AtEnd();) {
      const int64_t id = ids.Integer();
      if (runs.empty() || runs.back().id != id) {
        if (!places.emplace(id, runs.size()).second) return false;
        runs.push_back({id, Here(nodes_), {}});
      }
      ++runs.back().nodes.count;
      NextNode();
    }
    TreeRuns* last = nullptr;
    for (ValueCursor ids = Integers(votes_name_ + "treeids"); !ids.AtEnd();) {
      const int64_t id = ids.Integer();
      if (!last || last->id != id) {
        if (!places.contains(id)) Malformed("a weight belongs to no tree");
        last = &runs[places[id]];
        last->votes.push_back(Here(votes_));
      }
      ++last->votes.back().count;
      votes_[0].Integer(), votes_[1].Integer(), votes_[2].Real();
    }
    const auto at_end = [](ValueCursor& cursor) { return cursor.AtEnd(); };
    if (!std::ranges::all_of(nodes_, at_end) || !std::ranges::all_of(votes_, at_end)) {
      Malformed("its lists differ in length");
    }
    return true;
  }

  const OnnxTree& Read(size_t tree) override {
    const TreeRuns& runs = of_.runs_.at(tree);
    ReadNodes(runs.nodes);
    ReadVotes(runs.votes);
    const bool one_root = SortParentsFirst(tree_);
    is_regular = is_regular && one_root;
    return tree_;
  }

  bool is_regular = true;

 private:
  ValueCursor Integers(const std::string& name) const {
    return {of_.file_, of_.List(name, Encoding::kVarint)};
  }

  template <size_t Lists>
  static Run<Lists> Here(const std::array<ValueCursor, Lists>& cursors) {
    Run<Lists> run{};
    for (size_t i = 0; i < Lists; ++i) run.places[i] = cursors[i].place;
    return run;
  }

  template <size_t Lists>
  static void GoTo(std::array<ValueCursor, Lists>& cursors, const Run<Lists>& run) {
    for (size_t i = 0; i < Lists; ++i) cursors[i].place = run.places[i];
  }

  // The node's own id, and the node with its children still as ids.
  std::pair<uint32_t, Node> NextNode() {
    auto& [ids, features, yeses, noes, missing, modes, values] = nodes_;
    const uint32_t id = Index(ids.Integer(), "node id");
    const int64_t feature = features.Integer(), yes = yeses.Integer(), no = noes.Integer();
    Node node{values.Real(),
              0,
              0,
              0,
              0,
              0,
              ModeNamed(modes.Word()),
              !missing.AtEnd() && missing.Integer() == 1};
    if (node.mode != Mode::kLeaf) {
      node.feature = Index(feature, "feature");
      node.yes = Index(yes, "child"), node.no = Index(no, "child");
    }
    return {id, node};
  }

  void ReadNodes(const Run<7>& run) {
    GoTo(nodes_, run);
    tree_.nodes.clear(), places_.clear();
    tree_.nodes.reserve(run.count), places_.reserve(run.count);
    for (uint32_t i = 0; i < run.count; ++i) {
      const auto [id, node] = NextNode();
      tree_.nodes.push_back(node);
      places_.emplace_back(id, i);
      is_regular = is_regular && node.mode != Mode::kMember;  // this version has no sets
    }
    if (!std::ranges::is_sorted(places_)) std::ranges::sort(places_);
    for (size_t i = 1; i < places_.size(); ++i) {
      if (places_[i].first == places_[i - 1].first) Malformed("two nodes of a tree share an id");
    }
    for (Node& node : tree_.nodes) {
      if (node.mode == Mode::kLeaf) continue;
      node.yes = PlaceOf(node.yes, "child"), node.no = PlaceOf(node.no, "child");
    }
  }

  uint32_t PlaceOf(uint32_t id, const char* what) const {
    if (id < places_.size() && places_[id].first == id) return places_[id].second;
    const auto found = std::ranges::lower_bound(places_, std::pair(id, 0u));
    if (found == places_.end() || found->first != id) OutOfRange(id, what);
    return found->second;
  }

  void ReadVotes(const std::vector<Run<3>>& runs) {
    std::vector<std::pair<uint32_t, Vote>> votes;
    for (const Run<3>& run : runs) {
      GoTo(votes_, run);
      for (size_t i = 0; i < run.count; ++i) {
        const uint32_t id = Index(votes_[0].Integer(), "a weight's node");
        const uint32_t leaf = PlaceOf(id, "a weight's node");
        const Vote vote{Index(votes_[1].Integer(), "target"), votes_[2].Real()};
        if (tree_.nodes[leaf].mode != Mode::kLeaf) {
          is_regular = false;
          continue;
        }
        votes.emplace_back(leaf, vote);
        ++tree_.nodes[leaf].count;
      }
    }
    uint32_t first = 0;
    for (Node& node : tree_.nodes) node.first = first, first += std::exchange(node.count, 0);
    tree_.votes.resize(votes.size());
    for (const auto& [leaf, vote] : votes) {
      tree_.votes[tree_.nodes[leaf].first + tree_.nodes[leaf].count++] = vote;
    }
  }

  const Ensemble& of_;
  std::string votes_name_;
  std::array<ValueCursor, 7> nodes_;
  std::array<ValueCursor, 3> votes_;
  std::vector<std::pair<uint32_t, uint32_t>> places_;  // sorted by id
  OnnxTree tree_;
};

// TreeEnsemble has one table of branches and one of leaves for all its trees, in any order.
class Ensemble::TableReader : public Reader {
 public:
  explicit TableReader(const Ensemble& of) {
    const auto integers = [&](const char* name) {
      return ValueCursor(of.file_, of.List(name, Encoding::kVarint));
    };
    ValueCursor targets = integers("leaf_targetids"), weights(of.file_, of.Reals("leaf_weights"));
    while (!targets.AtEnd() || !weights.AtEnd()) {
      leaves_.push_back({Index(targets.Integer(), "target"), weights.Real()});
    }
    members_ = ReadAll(of.file_, of.Reals("membership_values"), [](auto& c) { return c.Real(); });
    ValueCursor modes = integers("nodes_modes"), splits(of.file_, of.Reals("nodes_splits"));
    std::array lists{integers("nodes_featureids"), integers("nodes_truenodeids"),
                     integers("nodes_trueleafs"),  integers("nodes_falsenodeids"),
                     integers("nodes_falseleafs"), integers("nodes_missing_value_tracks_true")};
    auto& [features, yeses, yes_leaves, noes, no_leaves, missing] = lists;
    const size_t count = ReadAll(of.file_, of.List("nodes_modes", Encoding::kVarint), [](auto& c) {
                           return static_cast<char>(c.Integer());
                         }).size();
    const auto child = [&](ValueCursor& ids, ValueCursor& are_leaves) {
      return are_leaves.Integer() ? kLeafBit | Index(ids.Integer(), "leaf", leaves_.size())
                                  : Index(ids.Integer(), "child", count);
    };
    branches_.reserve(count);
    for (uint32_t member = 0; branches_.size() < count;) {
      Node& node = branches_.emplace_back(Node{
          splits.Real(), Index(features.Integer(), "feature"), child(yeses, yes_leaves),
          child(noes, no_leaves), member, 0, static_cast<Mode>(Index(modes.Integer(), "mode", 7)),
          !missing.AtEnd() && missing.Integer() == 1});
      if (node.mode != Mode::kMember) continue;
      if (member >= members_.size()) Malformed("a node has no set of members");
      while (member < members_.size() && !std::isnan(members_[member++])) ++node.count;
      is_regular = is_regular && node.count > 0;
      if (IsSetOfIntegers(std::span(members_).subspan(node.first, node.count)))
        node.mode = Mode::kWholeMember;
    }
    if (!splits.AtEnd() || !std::ranges::all_of(lists, [](auto& c) { return c.AtEnd(); })) {
      Malformed("its lists differ in length");
    }
    roots_ = ReadAll(of.file_, of.List("tree_roots", Encoding::kVarint),
                     [&](auto& c) { return Index(c.Integer(), "root", count); });
    places_.assign(count, kNowhere);
  }

  size_t trees() const { return roots_.size(); }
  // The vectors whose length was not known beforehand held two copies as they grew.
  size_t bytes() const {
    return branches_.size() * (sizeof(Node) + 8) + 3 * (leaves_.size() * 16 + members_.size() * 8);
  }

  const OnnxTree& Read(size_t tree) override {
    tree_.nodes.clear(), tree_.votes.clear(), tree_.members.clear();
    std::vector<uint32_t> seen;
    const auto place = [&](uint32_t id) -> uint32_t {
      const auto next = static_cast<uint32_t>(tree_.nodes.size());
      if (id & kLeafBit) {
        const auto vote = static_cast<uint32_t>(tree_.votes.size());
        tree_.nodes.push_back({0, 0, 0, 0, vote, 1, Mode::kLeaf, false});
        tree_.votes.push_back(leaves_[id ^ kLeafBit]);
        return next;
      }
      if (places_[id] != kNowhere) return places_[id];
      const auto members = std::span(members_).subspan(branches_[id].first, branches_[id].count);
      tree_.nodes.emplace_back(branches_[id]).first = static_cast<uint32_t>(tree_.members.size());
      tree_.members.insert(tree_.members.end(), members.begin(), members.end());
      seen.push_back(id);
      return places_[id] = next;
    };
    place(roots_.at(tree));
    for (size_t i = 0; i < tree_.nodes.size(); ++i) {
      const Node node = tree_.nodes[i];
      if (node.mode == Mode::kLeaf) continue;
      const uint32_t yes = place(node.yes), no = place(node.no);
      tree_.nodes[i].yes = yes, tree_.nodes[i].no = no;
    }
    for (const uint32_t id : seen) places_[id] = kNowhere;
    SortParentsFirst(tree_);
    return tree_;
  }

  bool is_regular = true;

 private:
  static constexpr uint32_t kLeafBit = 1u << 31, kNowhere = UINT32_MAX;

  std::vector<Node> branches_;
  std::vector<Vote> leaves_;
  std::vector<double> members_;
  std::vector<uint32_t> roots_, places_;
  OnnxTree tree_;
};

Ensemble::Ensemble(const File& file, size_t offset, size_t length) : file_(file) {
  file.CheckRange(offset, length);
  const File::Use use(file);
  WireReader wire(file);
  node_ = ReadNode(wire, offset, offset + length);
  for (const auto& [name, attribute] : node_.attributes) {
    if (node_.attributes.count(name) > 1) Malformed("an attribute is given twice");
    const ValueList& list = attribute.values;
    if (!list.tensor_type || name.starts_with("nodes_hitrates")) continue;
    survey_.has_float_tensor |= list.encoding == Encoding::kFloat;
    survey_.has_double_tensor |= list.encoding == Encoding::kDouble;
    survey_.is_regular &= list.encoding != Encoding::kOther;
  }
  if (!survey_.is_regular) return;

  std::unordered_set<uint32_t> features;
  const auto visit = [&](auto& reader, size_t trees) {
    for (size_t i = 0; i < trees; ++i) {
      const OnnxTree& tree = reader.Read(i);
      Note(tree);
      for (const Node& node : tree.nodes) {
        if (node.mode != Mode::kLeaf) features.insert(node.feature);
      }
    }
    survey_.is_regular = reader.is_regular && survey_.votes > 0;
  };
  if (node_.op_type == "TreeEnsemble") {
    TableReader reader(*this);
    reader_bytes_ = reader.bytes();
    visit(reader, reader.trees());
  } else {
    const auto reader = std::make_unique<ListReader>(*this);
    reader->is_regular = reader->FindRuns(runs_);
    visit(*reader, reader->is_regular ? runs_.size() : 0);
  }
  survey_.features.assign(features.begin(), features.end());
  std::ranges::sort(survey_.features);
  file.CheckUnchanged();
}

void Ensemble::Note(const OnnxTree& tree) {
  uint32_t least = UINT32_MAX, most = 0;
  for (const Vote& vote : tree.votes) {
    if (!survey_.votes++) first_target_ = vote.target;
    least = std::min(least, vote.target), most = std::max(most, vote.target);
    survey_.one_voted_target &= vote.target == first_target_;
    survey_.has_negative_weight |= vote.weight < 0;
    survey_.weights_are_finite &= std::isfinite(vote.weight);
  }
  survey_.targets = std::max<size_t>(survey_.targets, most + 1);
  Survey::Size size{.nodes = tree.nodes.size(),
                    .members = tree.members.size(),
                    .votes = tree.votes.size(),
                    .width = least > most ? 1 : most - least + 1};
  std::unordered_set<std::string> distinct;
  bool all_vote_for_second = true;
  for (uint32_t i = 0; i < tree.nodes.size(); ++i) {
    const Node& node = tree.nodes[i];
    size.members += node.mode == Mode::kEq || node.mode == Mode::kNeq;
    survey_.sends_missing_to_yes |= node.mode != Mode::kLeaf && node.missing_is_yes;
    survey_.tests_less_than |= node.mode == Mode::kLt;
    if (node.mode != Mode::kLeaf) continue;
    ++size.leaves;
    if (size.nodes > kCountedNodes) distinct.insert(tree.Contents(i));
    const auto votes = std::span(tree.votes).subspan(node.first, node.count);
    all_vote_for_second &= std::ranges::count(votes, 1u, &Vote::target) > 0;
  }
  size.distinct_leaves = distinct.empty() ? size.leaves : distinct.size();
  survey_.always_votes_for_second |= all_vote_for_second;
  survey_.has_misread_equalities |= HasMisreadEqualities(tree);
  survey_.sizes.push_back(size);
}

std::unique_ptr<Ensemble::Reader> Ensemble::NewReader() const {
  if (!survey_.is_regular) throw std::invalid_argument("the ensemble is irregular");
  if (node_.op_type == "TreeEnsemble") return std::make_unique<TableReader>(*this);
  return std::make_unique<ListReader>(*this);
}

// TreeEnsemble has none for its leaves.
ValueList Ensemble::Covers() const {
  for (const char* name : {"nodes_hitrates_as_tensor", "nodes_hitrates"}) {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end() || node_.op_type == "TreeEnsemble") continue;
    const ValueList& list = found->second.values;
    const bool is_real = list.encoding == Encoding::kFloat || list.encoding == Encoding::kDouble;
    if (is_real && !ValueCursor(file_, list).AtEnd()) return list;
  }
  return {};
}

// An attribute that is left out is an empty list. Bytes pass for integers.
ValueList Ensemble::List(std::string_view name, Encoding encoding) const {
  const auto found = node_.attributes.find(name);
  if (found == node_.attributes.end()) return {};
  const auto kind = [](Encoding e) {
    return e == Encoding::kByte ? Encoding::kVarint : e == Encoding::kDouble ? Encoding::kFloat : e;
  };
  if (kind(found->second.values.encoding) != encoding) {
    Malformed(std::string(name) + " has the wrong type");
  }
  return found->second.values;
}

ValueList Ensemble::Reals(const std::string& name) const {
  const ValueList plain = List(name, Encoding::kFloat);
  const ValueList tensor = List(name + "_as_tensor", Encoding::kFloat);
  if (ValueCursor(file_, tensor).AtEnd()) return plain;
  if (!ValueCursor(file_, plain).AtEnd()) Malformed(name + " is given twice");
  return tensor;
}

}  // namespace ot
