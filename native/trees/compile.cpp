// Lays trees out as forest.h describes.
#include <limits>
#include <unordered_map>

#include "trees/forest.h"

namespace ot {
namespace {

using Kind = Tree::Kind;

// A plane of bytes tells 255 thresholds apart, or 254 members from all that is below and above.
constexpr uint32_t kPlaneThresholds = 255, kPlaneMembers = 254;
constexpr uint32_t kEachByte = 0x01010101;

size_t Branches(const Survey::Size& size) { return size.nodes - size.leaves; }
// In a walk, each member of a set is two thresholds.
size_t WalkNodes(const Survey::Size& size) { return 1 + 2 * Branches(size) + 4 * size.members; }
// Chains of equalities shrink to sets, so it is the leaves that count.
bool MayBeSwept(const Survey::Size& size) { return size.leaves <= kMostSweptLeaves; }
size_t MostLeaves(const Survey::Size& size) {
  return MayBeSwept(size) ? std::min(Branches(size) + 1, kMostSweptLeaves) : size.distinct_leaves;
}
uint32_t DistanceBits(size_t columns) { return 32 - std::bit_width(3 * columns + 1); }

// Keeps the order of all floats but NaN, with one key for both zeros.
uint32_t OrderKey(float value) {
  const uint32_t size = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  return std::signbit(value) ? 0x80000000 - size : 0x80000000 + size;
}

template <class Values>
void SortAndDeduplicate(Values& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

template <class T>
class Compiler {
 public:
  Compiler(const Ensemble& ensemble, const ForestOptions& options, Forest<T>& forest)
      : options_(options),
        sizes_(ensemble.survey().sizes),
        reader_(ensemble.NewReader()),
        forest_(forest),
        thresholds_(2 * options.columns.size()),
        members_(2 * options.columns.size()) {}

  void Run(size_t first, size_t stop) {
    size_t nodes = 0, splits = 0, values = kTablePadding, small = 0;
    for (const Survey::Size& size : std::span(sizes_).subspan(first, stop - first)) {
      nodes += WalkNodes(size), values += MostLeaves(size) * size.width;
      if (MayBeSwept(size)) splits += MostLeaves(size), ++small;
    }
    // Ranking a column among the many thresholds of deep trees costs more than a few sweeps save.
    sweeps_ = 2 * small >= stop - first;
    forest_.ranked = sweeps_ || std::is_same_v<T, double>;
    forest_.nodes.reserve(nodes), forest_.values.reserve(values);
    forest_.splits.reserve(sweeps_ ? splits : 0);
    forest_.distance_bits = DistanceBits(options_.columns.size());
    forest_.columns.resize(thresholds_.size());
    for (size_t i = 0; i < thresholds_.size(); ++i) {
      forest_.columns[i].feature = options_.columns[i / 2],
      forest_.columns[i].drops_fractions = i % 2;
    }
    for (size_t i = first; forest_.ranked && i < stop; ++i) {
      CollectThresholds(Simplify<T>(reader_->Read(i), options_.sources));
    }
    for (size_t column = 0; column < thresholds_.size(); ++column) ArrangeThresholds(column);
    for (size_t i = first; i < stop; ++i)
      AddTree(reader_->Read(i), sweeps_ && MayBeSwept(sizes_[i]));
    forest_.values.resize(forest_.values.size() + kTablePadding);
    std::erase_if(forest_.columns, [](const Column& c) { return !c.low_plane && !c.high_plane; });
  }

 private:
  using Column = typename Forest<T>::Column;
  using BytePlane = typename Forest<T>::BytePlane;
  using Method = typename Forest<T>::Method;

  // With the value just below it as a threshold too, a member has a rank of its own.
  void CollectThresholds(const Tree& tree) {
    for (const Tree::Node& node : tree.nodes) {
      if (node.kind == Kind::kLeaf) continue;
      std::vector<T>& thresholds = thresholds_.at(node.column);
      if (node.kind == Kind::kThreshold) thresholds.push_back(static_cast<T>(node.threshold));
      for (const double wide : node.members) {
        const T member = static_cast<T>(wide);
        thresholds.insert(thresholds.end(), {member, std::nextafter(member, -T{INFINITY})});
        members_[node.column].push_back(member);
      }
    }
  }

  void ArrangeThresholds(size_t index) {
    std::vector<T>& sorted = thresholds_[index];
    SortAndDeduplicate(sorted), SortAndDeduplicate(members_[index]);
    if (!forest_.ranked || sorted.empty()) return;
    Column& column = forest_.columns[index];
    column.depth = std::bit_width(sorted.size());
    column.levels.assign((size_t{1} << column.depth) + kTablePadding, T{INFINITY});
    for (size_t place = 1; place <= sorted.size(); ++place) {
      const int height = std::countr_zero(place);
      column.levels[((place | size_t{1} << column.depth) >> (height + 1)) - 1] = sorted[place - 1];
    }
  }

  // Values up to this one have keys up to its key. NaN has 0.
  uint32_t KeyOf(uint32_t column, double value) const {
    if (!forest_.ranked) return OrderKey(static_cast<float>(value));
    const std::vector<T>& sorted = thresholds_[column];
    return 1 + (std::ranges::lower_bound(sorted, static_cast<T>(value)) - sorted.begin());
  }

  void AddTree(const OnnxTree& source, bool may_sweep) {
    const Tree tree = Simplify<T>(source, options_.sources);
    typename Forest<T>::CompiledTree compiled{};
    // For each leaf its number, and for each number a leaf that has it.
    std::vector<uint32_t> numbers(tree.nodes.size()), numbered;
    compiled.first_split = forest_.splits.size(), compiled.first_test = forest_.tests.size();
    if (!may_sweep || tree.shares_branches || tree.branches >= kMostSweptLeaves) {
      compiled.method = Method::kWalk, forest_.walks = true;
      NumberDistinctLeaves(source, tree, numbers, numbered);
    } else if (IsSymmetric(tree)) {
      compiled.method = Method::kSweepLevels;
      AddLevels(tree, numbers, numbered);
    } else {
      compiled.method = Method::kSweep;
      AddSplits(tree, numbers, numbered);
    }
    compiled.splits = forest_.splits.size() - compiled.first_split;
    compiled.tests = forest_.tests.size() - compiled.first_test;
    AddValues(source, tree, numbered, compiled);
    AddWalk(tree, numbers);
    forest_.trees.push_back(compiled);
  }

  // A leaf of a full-depth classifier is pure, so thousands of them have a few distinct values.
  static void NumberDistinctLeaves(const OnnxTree& source, const Tree& tree,
                                   std::vector<uint32_t>& numbers,
                                   std::vector<uint32_t>& numbered) {
    std::unordered_map<std::string, uint32_t> known;
    for (uint32_t i = 0; i < tree.nodes.size(); ++i) {
      if (tree.nodes[i].kind != Kind::kLeaf) continue;
      const auto [found, is_new] =
          known.try_emplace(source.Contents(tree.nodes[i].source), numbered.size());
      if (is_new) numbered.push_back(i);
      numbers[i] = found->second;
    }
  }

  void AddLevels(const Tree& tree, std::vector<uint32_t>& numbers,
                 std::vector<uint32_t>& numbered) {
    const uint32_t leaves = tree.branches + 1;
    for (uint32_t width = 1; width < leaves; width *= 2) {
      AddThreshold(tree.nodes[width - 1], 0, leaves / width / 2);
    }
    for (uint32_t leaf = 0; leaf < leaves; ++leaf) {
      numbers[tree.branches + leaf] = leaf;
      numbered.push_back(tree.branches + leaf);
    }
  }

  void AddSplits(const Tree& tree, std::vector<uint32_t>& numbers,
                 std::vector<uint32_t>& numbered) {
    numbered.assign(1, 0);
    size_t sets = 0;
    for (uint32_t i = 0; i < tree.nodes.size(); ++i) {
      const Tree::Node& node = tree.nodes[i];
      if (node.kind == Kind::kLeaf) continue;
      const uint32_t own = numbers[i], fresh = numbered.size();
      // The rows in a set are marked with -1, so it is the others that are above the threshold.
      const bool is_set = node.kind == Kind::kSet;
      const uint32_t stays = is_set ? node.right : node.left,
                     moves = is_set ? node.left : node.right;
      if (is_set) {
        forest_.splits.push_back({AddTests(node, sets++), ~0u, own * kEachByte, fresh * kEachByte});
      } else {
        AddThreshold(node, own, fresh);
      }
      numbers[stays] = own, numbered[own] = stays;
      numbers[moves] = fresh, numbered.push_back(moves);
    }
  }

  uint32_t NewBytePlane() { return forest_.byte_planes++ * kBlockRows; }

  uint32_t BytePlaneOf(std::vector<BytePlane>& planes, int32_t first_key, bool nan_is_high) {
    for (const BytePlane& plane : planes) {
      if (plane.first_key == first_key && plane.nan_is_high == nan_is_high) return plane.offset;
    }
    return planes.emplace_back(BytePlane{NewBytePlane(), first_key, nan_is_high}).offset;
  }

  void AddThreshold(const Tree::Node& node, uint32_t left, uint32_t right) {
    const uint32_t key = KeyOf(node.column, node.threshold), byte = (key - 1) % kPlaneThresholds;
    const uint32_t plane =
        BytePlaneOf(forest_.columns[node.column].bins, key - byte, node.nan_goes_right);
    forest_.splits.push_back(
        {plane, (byte ^ 0x80) * kEachByte, left * kEachByte, right * kEachByte});
  }

  // Returns the plane in which the set's rows are marked. All trees share those planes.
  uint32_t AddTests(const Tree::Node& node, size_t place_in_tree) {
    Column& column = forest_.columns[node.column];
    const std::vector<T>& all = members_[node.column];
    if (column.member_numbers.empty()) {
      column.member_numbers.resize(thresholds_[node.column].size() + 2);
      column.member_numbers[0] = 1;
      for (size_t i = 0; i < all.size(); ++i)
        column.member_numbers[KeyOf(node.column, all[i])] = i + 2;
    }
    if (place_in_tree == set_planes_.size()) set_planes_.push_back(NewBytePlane());
    const uint32_t result = set_planes_[place_in_tree];
    const size_t first_test = forest_.tests.size();
    for (const uint32_t key : MemberKeys(node)) {
      const uint32_t number = column.member_numbers[key], byte = (number - 1) % kPlaneMembers + 1;
      const uint32_t plane = BytePlaneOf(column.member_bins, number - byte, false),
                     bit = byte ^ 0x80;
      const bool adds = forest_.tests.size() > first_test;
      if (adds && forest_.tests.back().source == plane) {
        forest_.tests.back().only = -1;
      } else {
        forest_.tests.push_back({plane, result, {}, static_cast<int16_t>(bit), adds});
      }
      forest_.tests.back().bits[bit / 8] |= 1 << bit % 8;
    }
    return result;
  }

  std::vector<uint32_t> MemberKeys(const Tree::Node& node) const {
    std::vector<uint32_t> keys(node.nan_goes_right, 0);
    for (const double member : node.members) keys.push_back(KeyOf(node.column, member));
    SortAndDeduplicate(keys);
    return keys;
  }

  void AddValues(const OnnxTree& source, const Tree& tree, const std::vector<uint32_t>& numbered,
                 typename Forest<T>::CompiledTree& compiled) {
    uint32_t least = source.votes.empty() ? 0 : UINT32_MAX, most = 0;
    for (const Vote& vote : source.votes) {
      least = std::min(least, vote.target), most = std::max(most, vote.target);
    }
    if (most >= options_.targets) throw std::invalid_argument("a target is out of range");
    compiled.first_target = least, compiled.width = most - least + 1;
    compiled.leaves = numbered.size(), compiled.first_value = forest_.values.size();
    const Combine combine = options_.combine;
    forest_.values.resize(compiled.first_value + compiled.width * numbered.size(),
                          NoVote<T>(combine));
    for (size_t number = 0; number < numbered.size(); ++number) {
      const OnnxTree::Node& leaf = source.nodes[tree.nodes[numbered[number]].source];
      const Vote own_value{0, leaf.value};
      std::span votes = std::span(source.votes).subspan(leaf.first, leaf.count);
      // With one target, ONNX Runtime takes a leaf's first weight, or else the node's own value.
      if (options_.targets == 1) votes = votes.empty() ? std::span(&own_value, 1) : votes.first(1);
      for (const Vote& vote : votes) {
        T& value =
            forest_.values[compiled.first_value + (vote.target - least) * numbered.size() + number];
        const T weight =
            static_cast<T>(combine == Combine::kLeast ? -vote.weight : vote.weight) + 0;
        value = combine == Combine::kSum ? value + weight : std::max(value, weight);
      }
    }
    // In a binary classifier of CatBoost's, every leaf gives the first class zero. Once is enough.
    const auto first_table =
        std::span(forest_.values).subspan(compiled.first_value, numbered.size());
    const auto is_zero = [](T value) { return value == 0 && !std::signbit(value); };
    if (least == 0 && std::ranges::all_of(first_table, is_zero) &&
        std::exchange(has_zeros_, true)) {
      ++compiled.first_target, --compiled.width, compiled.first_value += numbered.size();
    }
  }

  // A node before its place is known. Where several parents share it, each gets a copy.
  struct Head {
    uint32_t threshold, plane;
    size_t children;  // 0 for a leaf
  };

  void Place(const Head& head, size_t place) {
    const size_t distance = head.children ? head.children - place : 0;
    if ((distance + 1) >> forest_.distance_bits) throw std::invalid_argument("a tree is too large");
    forest_.nodes[place] = (WalkNode{head.plane} << forest_.distance_bits | distance) << 32 |
                           (head.children ? ~head.threshold : head.threshold);
  }

  Head NewBranch(uint32_t column, bool nan_is_high, uint32_t threshold) {
    Column& of = forest_.columns.at(column);
    uint32_t& plane = nan_is_high ? of.high_plane : of.low_plane;
    if (!plane) plane = forest_.key_planes++;
    forest_.nodes.resize(forest_.nodes.size() + 2);
    return {threshold, plane, forest_.nodes.size() - 2};
  }

  // The keys up to `last` that are above those of the range before lead to `node`.
  struct KeyRange {
    uint32_t last, node;
  };
  using Waiting =
      std::vector<std::pair<size_t, uint32_t>>;  // a place, and the node that goes there

  // A binary search among at least two ranges.
  Head AddSearch(uint32_t column, std::span<const KeyRange> ranges, Waiting& waiting) {
    const size_t half = ranges.size() / 2;
    const Head head = NewBranch(column, false, ranges[half - 1].last);
    size_t place = head.children;
    for (const auto part : {ranges.first(half), ranges.subspan(half)}) {
      if (part.size() == 1) {
        waiting.emplace_back(place++, part[0].node);
      } else {
        Place(AddSearch(column, part, waiting), place++);
      }
    }
    return head;
  }

  void AddWalk(const Tree& tree, const std::vector<uint32_t>& numbers) {
    if (forest_.nodes.size() > INT32_MAX) throw std::invalid_argument("the forest is too large");
    Waiting waiting{{forest_.nodes.size(), 0}};
    forest_.roots.push_back(forest_.nodes.size());
    forest_.nodes.emplace_back();
    std::vector<Head> heads(tree.nodes.size());
    for (size_t i = 0; i < heads.size(); ++i) {
      const Tree::Node& node = tree.nodes[i];
      if (node.kind == Kind::kLeaf) {
        heads[i] = {numbers[i], 0, 0};
      } else if (node.kind == Kind::kThreshold) {
        heads[i] = NewBranch(node.column, node.nan_goes_right, KeyOf(node.column, node.threshold));
        waiting.insert(waiting.end(),
                       {{heads[i].children, node.left}, {heads[i].children + 1, node.right}});
      } else {
        std::vector<KeyRange> ranges;
        for (const uint32_t key : MemberKeys(node)) {
          if (key && (ranges.empty() || ranges.back().last < key - 1))
            ranges.push_back({key - 1, node.left});
          ranges.push_back({key, node.right});
        }
        ranges.push_back({UINT32_MAX, node.left});
        heads[i] = AddSearch(node.column, ranges, waiting);
      }
    }
    for (const auto& [place, node] : waiting) Place(heads[node], place);
  }

  const ForestOptions& options_;
  const std::vector<Survey::Size>& sizes_;
  std::unique_ptr<Ensemble::Reader> reader_;
  Forest<T>& forest_;
  bool sweeps_ = false, has_zeros_ = false;
  std::vector<std::vector<T>> thresholds_, members_;  // for each column
  std::vector<uint32_t> set_planes_;
};

}  // namespace

template <class T>
Forest<T> Compile(const Ensemble& ensemble, size_t first, size_t stop, const ForestOptions& options,
                  const Kernels& kernels) {
  if (first > stop || stop > ensemble.trees()) throw std::invalid_argument("no such trees");
  const File::Use use(ensemble.file());
  Forest<T> forest;
  forest.kernels = kernels.trees, forest.targets = options.targets,
  forest.combine = options.combine;
  Compiler<T>(ensemble, options, forest).Run(first, stop);
  ensemble.file().CheckUnchanged();
  // A sweep takes as long for one row as for a block, and the longer the narrower the vectors are.
  const double steps = std::log2(forest.nodes.size() / (forest.trees.size() + 1.0) + 2);
  const double per_tree = forest.splits.size() / (forest.trees.size() + 1.0) + 8;
  forest.fewest_swept_rows = std::clamp(per_tree * 128 / kernels.panel_columns / steps, 4.0, 64.0);
  return forest;
}

template Forest<float> Compile(const Ensemble&, size_t, size_t, const ForestOptions&,
                               const Kernels&);
template Forest<double> Compile(const Ensemble&, size_t, size_t, const ForestOptions&,
                                const Kernels&);

size_t CompiledBytes(const Survey::Size& size, size_t value_bytes) {
  // A threshold is collected in a growing vector, and then held in a search tree that is half full.
  const bool ranked = MayBeSwept(size) || value_bytes == sizeof(double);
  const size_t thresholds = ranked ? 3 * (Branches(size) + 2 * size.members) * value_bytes : 0;
  const size_t swept = MostLeaves(size) * sizeof(Split) + 2 * size.members * sizeof(SetTest);
  return 128 + WalkNodes(size) * sizeof(WalkNode) + MostLeaves(size) * size.width * value_bytes +
         thresholds + (MayBeSwept(size) ? swept : 0);
}

// The tree as it is read, twice as it is simplified, and the lists that number and place its nodes.
size_t CompilingBytes(const Survey::Size& size) {
  return size.nodes * 240 + size.members * 64 + size.votes * 96;
}

size_t MostScratchBytes(const Survey& survey, size_t columns, size_t targets) {
  size_t thresholds = 0;
  for (const Survey::Size& size : survey.sizes) {
    if (MayBeSwept(size)) thresholds += Branches(size) + 3 * size.members;
  }
  const size_t byte_planes = 4 * columns + 4 * thresholds / kPlaneMembers + kMostSweptLeaves;
  return kWalkedBlocks * kBlockRows * (4 * (3 * columns + 1) + 8 * targets + byte_planes);
}

bool CanCompile(const Survey& survey, size_t columns) {
  return columns < 1 << 20 && std::ranges::all_of(
                                  survey.sizes,
                                  [&](const Survey::Size& size) {
                                    return WalkNodes(size) >> DistanceBits(columns) == 0;
                                  });
}

}  // namespace ot
