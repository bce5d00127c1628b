// Lays trees out as tree_shap.h describes.
#include <map>

#include "platform/underflow.h"
#include "shap/quadrature.h"
#include "shap/tree_shap.h"
#include "system/scratch.h"

namespace ot {
namespace {

using Fork = GameTree::Fork;
constexpr uint32_t kNone = GameTree::kNone;

// No constant is subnormal, since that would slow down all that reads it.
float Normal(double value) { return std::abs(value) < 0x1p-100 ? 0 : static_cast<float>(value); }

// Each edge's share of its fork's cover.
std::vector<double> SharesOf(const GameTree& tree, std::span<const double> covers) {
  std::vector<double> shares(2 * tree.forks.size() + 1, 1);
  for (uint32_t i = 0; i < tree.forks.size(); ++i) {
    const double first = covers[tree.forks[i].children[0].node],
                 second = covers[tree.forks[i].children[1].node];
    if (!(first >= 0 && second >= 0 && std::isfinite(first + second))) {
      throw std::invalid_argument("a cover is negative or not finite");
    }
    shares[EdgeOf(i, false)] = first + second ? first / (first + second) : 0.5;
    shares[EdgeOf(i, true)] = first + second ? second / (first + second) : 0.5;
  }
  return shares;
}

// For each edge, the product of its share and those of the edges that `earlier` leads back to.
std::vector<double> Products(const GameTree& tree, std::vector<double> shares,
                             uint32_t Fork::* earlier) {
  for (size_t edge = 1; edge < shares.size(); ++edge)
    shares[edge] *= shares[tree.forks[(edge - 1) / 2].*earlier];
  return shares;
}

template <class Visit>
void ForEachLeaf(const GameTree& tree, Visit visit) {
  if (tree.forks.empty()) visit(0, 0);
  for (uint32_t i = 0; i < tree.forks.size(); ++i) {
    for (const bool second : {false, true}) {
      const uint32_t leaf = tree.forks[i].children[second].leaf;
      if (leaf != kNone) visit(EdgeOf(i, second), leaf);
    }
  }
}

// Appends the leaves' values for each class, after a 0.
//
// A constant changes no contribution. So if all leaves lie on one side of zero, they are moved
// until the nearest is there, and a float's digits go to their differences.
void AppendValues(const GameTree& tree, double unit, std::vector<float>& out) {
  const size_t first = out.size(), each = tree.leaves.size() + 1;
  out.resize(first + each * tree.classes);
  std::vector<std::pair<uint32_t, const GameTree::Value*>> listed;
  listed.reserve(tree.values.size());
  for (uint32_t leaf = 0; leaf < tree.leaves.size(); ++leaf) {
    for (const GameTree::Value& value : tree.ValuesOf(leaf)) listed.emplace_back(leaf, &value);
  }
  std::ranges::stable_sort(listed, {}, [](const auto& one) { return one.second->of_class; });
  std::vector<double> sums(tree.leaves.size());
  for (auto at = listed.begin(); at != listed.end();) {
    const uint32_t own = at->second->of_class;
    std::ranges::fill(sums, 0);
    for (; at != listed.end() && at->second->of_class == own; ++at) {
      if (std::isfinite(at->second->value)) sums[at->first] += at->second->value / unit;
    }
    const auto [least, most] = std::ranges::minmax(sums);
    const double offset = std::clamp(0.0, least, most);
    std::ranges::transform(sums, &out[first + (own - tree.first_class) * each + 1],
                           [&](double sum) { return Normal(sum - offset); });
  }
}

// `slots` are those of the tree. With `numbers_slots`, a branch gets its slot's place among them.
void AppendBranches(const GameTree& tree, const Game& game, const std::vector<double>& shares,
                    const std::vector<uint32_t>& slots, bool numbers_slots,
                    std::vector<ShapBranch>& out) {
  const std::vector<double> before = Products(tree, shares, &Fork::player_edge);
  out.resize(out.size() + tree.forks.size());
  const std::span branches = std::span(out).last(tree.forks.size());
  std::vector<uint32_t> terms(slots.size());
  for (uint32_t i = 0; i < branches.size(); ++i) {
    const Fork& fork = tree.forks[i];
    const auto& [first, second] = fork.children;
    ShapBranch& branch = branches[i];
    branch.share = Normal(shares[EdgeOf(i, false)]),
    branch.before = Normal(before[fork.player_edge]);
    const uint32_t slot = game.SlotOf(fork.player),
                   number = std::ranges::lower_bound(slots, slot) - slots.begin();
    branch.slot = numbers_slots ? number : slot;
    branch.flushes = ++terms[number] % kMostRecentTerms == 0;
    branch.leaves = (first.leaf != kNone) + (second.leaf != kNone);
    branch.first_leaf = first.leaf + 1, branch.second_leaf = second.leaf + 1;
    if (branch.leaves < 2) branch.branches = fork.forks;
    // Below a branch with one leaf, means are taken less that leaf, and so are the gap already.
    for (const GameTree::Child& child : fork.children) {
      if (child.fork != kNone)
        branches[child.fork].reference = branch.leaves ? branch.second_leaf : branch.reference;
    }
  }
  ForEachLeaf(tree, [&](uint32_t edge, uint32_t leaf) {
    for (const GameTree::Value& value : tree.ValuesOf(leaf))
      branches[(edge - 1) / 2].classes |= 1u << value.of_class % 32;
  });
  for (size_t i = branches.size(); --i;)
    branches[(tree.forks[i].edge - 1) / 2].classes |= branches[i].classes;
}

// The rows, of a block from `first` on, whose numbers have this bit.
RowMask RowsWithBit(size_t first, size_t bit) {
  if (size_t{1} << bit >= kMaskRows) return -RowMask{first >> bit & 1};
  return ~(~RowMask{0} / ((RowMask{1} << (1 << bit)) + 1));
}

}  // namespace

class TreeShap::Compiler {
 public:
  explicit Compiler(TreeShap& out)
      : out_(out), game_(out.game_), reader_(game_.ensemble(), game_.options()) {}

  void Run(std::span<const Game::Part> parts, const double* given) {
    Reserve(parts);
    const Ensemble& ensemble = game_.ensemble();
    ValueCursor stored(ensemble.file(), ensemble.Covers());
    std::vector<double> read;
    for (const Game::Part& part : parts) {
      stored.place = part.first_cover;
      size_t first_node = part.first_node;
      const size_t first_slot = out_.slots_.size();
      for (size_t index = part.first_tree; index < part.first_tree + part.trees; ++index) {
        const size_t nodes = ensemble.survey().sizes[index].nodes;
        read.resize(given ? 0 : nodes);
        for (double& cover : read) cover = stored.Real();
        const GameTree tree = reader_.Read(index);
        if (tree.classes) AddTree(tree, {given ? given + first_node : read.data(), nodes});
        first_node += nodes;
      }
      std::vector<uint32_t> slots(out_.slots_.begin() + first_slot, out_.slots_.end());
      std::ranges::sort(slots);
      slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
      out_.parts_.push_back({out_.trees_.size(), out_.slots_.size(), slots.size()});
      out_.slots_.insert(out_.slots_.end(), slots.begin(), slots.end());
    }
    out_.values_.resize(out_.values_.size() + kTablePadding);
  }

 private:
  void Reserve(std::span<const Game::Part> parts) {
    const auto sum = [&](size_t Game::Part::* count) {
      size_t total = 0;
      for (const Game::Part& part : parts) total += part.*count;
      return total;
    };
    using Part = Game::Part;
    out_.parts_.reserve(parts.size()), out_.trees_.reserve(sum(&Part::trees));
    out_.tests_.Reserve(sum(&Part::tests), sum(&Part::test_members));
    out_.branches_.reserve(sum(&Part::branches)),
        out_.values_.reserve(sum(&Part::values) + kTablePadding);
    out_.means_.reserve(sum(&Part::means)), out_.slots_.reserve(sum(&Part::slots));
    out_.poisons_.reserve(sum(&Part::poisons));
  }

  void AddTree(const GameTree& tree, std::span<const double> covers) {
    const std::vector<double> shares = SharesOf(tree, covers);
    const std::vector<uint32_t> slots = SlotsOf(tree, game_);
    CompiledTree compiled{};
    compiled.first_class = tree.first_class, compiled.classes = tree.classes;
    compiled.forks = tree.forks.size(), compiled.slots = slots.size(),
    compiled.poisons = tree.poisons;
    compiled.first_test = out_.tests_.size(), compiled.first_branch = out_.branches_.size();
    compiled.first_value = out_.values_.size(), compiled.first_mean = out_.means_.size();
    compiled.first_slot = out_.slots_.size(), compiled.first_poison = out_.poisons_.size();
    out_.slots_.insert(out_.slots_.end(), slots.begin(), slots.end());
    AddMeans(tree, shares);
    if (!tree.table_tests.empty()) {
      AddTables(tree, shares, slots);
    } else if (!tree.forks.empty()) {
      const size_t points = PointsFor(tree.most_players);
      compiled.first_pass = RuleWith(points), compiled.passes = PassesFor(points);
      for (const Fork& fork : tree.forks) out_.tests_.Add(fork.test, fork.player_edge);
      AppendBranches(tree, game_, shares, slots, false, out_.branches_);
      AppendValues(tree, game_.unit(), out_.values_);
    }
    compiled.tests = out_.tests_.size() - compiled.first_test;
    compiled.class_values = (out_.values_.size() - compiled.first_value) / tree.classes;
    if (tree.poisons) AddPoisons(tree);
    out_.trees_.push_back(compiled);
  }

  size_t RuleWith(size_t points) {
    const auto [found, is_new] = rules_.try_emplace(points, out_.passes_.size());
    if (is_new) AppendRule(points, out_.passes_);
    return found->second;
  }

  void AddMeans(const GameTree& tree, const std::vector<double>& shares) {
    const std::vector<double> chances = Products(tree, shares, &Fork::edge);
    out_.means_.resize(out_.means_.size() + tree.classes);
    const std::span means = std::span(out_.means_).last(tree.classes);
    ForEachLeaf(tree, [&](uint32_t edge, uint32_t leaf) {
      if (!chances[edge]) return;
      for (const auto& [own, value] : tree.ValuesOf(leaf)) {
        means[own - tree.first_class] += std::isfinite(value) ? chances[edge] * value : NAN;
      }
    });
  }

  void AddPoisons(const GameTree& tree) {
    for (const Fork& fork : tree.forks) out_.tests_.Add(fork.test, fork.edge);
    ForEachLeaf(tree, [&](uint32_t edge, uint32_t leaf) {
      for (const auto& [own, value] : tree.ValuesOf(leaf)) {
        if (!std::isfinite(value)) out_.poisons_.push_back({edge, own});
      }
    });
  }

  // Each entry is the result for a made-up row, which passes the tests whose bits its number has.
  void AddTables(const GameTree& tree, const std::vector<double>& shares,
                 const std::vector<uint32_t>& slots) {
    const std::vector<uint32_t>& tests = tree.table_tests;
    for (const uint32_t fork : tests) out_.tests_.Add(tree.forks[fork].test, 0, true);
    std::vector<uint8_t> bits(tree.forks.size());
    for (size_t i = 0; i < bits.size(); ++i) {
      while (!IsSameTest(tree.forks[i].test, tree.forks[tests[bits[i]]].test)) ++bits[i];
    }
    std::vector<ShapBranch> branches;
    std::vector<float> values, recent(slots.size() * kMaskRows);
    AppendBranches(tree, game_, shares, slots, true, branches);
    AppendValues(tree, game_.unit(), values);
    const size_t points = PointsFor(tree.most_players), rule = RuleWith(points);
    const size_t entries = size_t{1} << tests.size(), rows = std::min(entries, kMaskRows);
    const size_t first_value = out_.values_.size();
    out_.values_.resize(first_value + tree.classes * slots.size() * entries);
    std::vector<double> totals(recent.size());
    std::vector<RowMask> edges(2 * tree.forks.size() + 1, ~RowMask{0});
    const Scratch stack((tree.depth + 1) * kLevelBytes);
    const platform::FlushToZero no_subnormals;
    for (size_t first = 0; first < entries; first += kMaskRows) {
      for (uint32_t i = 0; i < tree.forks.size(); ++i) {
        const Fork& fork = tree.forks[i];
        const RowMask passes = RowsWithBit(first, bits[i]), tested = edges[fork.player_edge];
        edges[EdgeOf(i, fork.test.right)] = tested & passes,
                        edges[EdgeOf(i, fork.test.left)] = tested & ~passes;
      }
      for (size_t k = 0; k < tree.classes; ++k) {
        const ShapTree own{branches.data(), &values[k * (tree.leaves.size() + 1)],
                           1u << (tree.first_class + k) % 32};
        for (const ShapPass& pass : std::span(out_.passes_).subspan(rule, PassesFor(points))) {
          out_.kernels_.integrate(own, pass, edges.data(), {recent.data(), totals.data(), 1, rows},
                                  stack.data());
        }
        for (size_t slot = 0; slot < slots.size(); ++slot) {
          float* table = &out_.values_[first_value + (k * slots.size() + slot) * entries + first];
          for (size_t row = 0, at = slot * kMaskRows; row < rows; ++row, ++at)
            table[row] = Normal(totals[at] + recent[at]);
        }
        std::ranges::fill(recent, 0), std::ranges::fill(totals, 0);
      }
    }
  }

  TreeShap& out_;
  const Game& game_;
  GameReader reader_;
  std::map<size_t, size_t> rules_;  // the first pass for each number of points
};

TreeShap::TreeShap(const Game& game, size_t first, size_t stop, const double* covers,
                   const Kernels& kernels)
    : game_(game), kernels_(*kernels.shap), tests_(game.columns(), kernels_) {
  if (!covers && !game.has_covers()) throw std::invalid_argument("the ensemble has no covers");
  const File::Use use(game.ensemble().file());
  Compiler(*this).Run(game.Range(first, stop), covers);
  game.ensemble().file().CheckUnchanged();
}

}  // namespace ot
