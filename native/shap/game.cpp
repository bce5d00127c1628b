#include "shap/game.h"

#include <utility>

#include "kernels/tree_kernels.h"
#include "shap/quadrature.h"

namespace ot {
namespace {

constexpr size_t kPartBytes = 256 << 10;
// A chunk's blocks should stay in the second level of the cache.
constexpr size_t kChunkBytes = 512 << 10;
// What TreeShap and CoverCounter hold for each tree, and TreeShap for each part.
constexpr size_t kTreeBytes = 96;
// The largest leaf is about 2 to the power of this in a float, which leaves room on both sides.
constexpr int kLargestExponent = 64;

// Reads a file's covers, to tell whether they are real.
class CoverCheck {
 public:
  explicit CoverCheck(const Ensemble& ensemble) : cursor_(ensemble.file(), ensemble.Covers()) {}

  ValueList::Place place() const { return cursor_.place; }
  void Skip(size_t nodes) {
    for (size_t i = 0; are_valid_ && i < nodes; ++i) {
      const double cover = cursor_.AtEnd() ? NAN : cursor_.Real();
      are_valid_ = cover >= 0 && std::isfinite(cover);
      are_ones_ &= cover == 1;
    }
  }
  bool AreReal(bool has_forks) {
    return are_valid_ && cursor_.AtEnd() && !(are_ones_ && has_forks);
  }

 private:
  ValueCursor cursor_;
  bool are_valid_ = true, are_ones_ = true;
};

}  // namespace

size_t Game::Part::held_bytes() const {
  const size_t counting =
      forks * (sizeof(RowTest) + 2 * sizeof(uint32_t)) + members * sizeof(uint32_t);
  const size_t explaining = tests * sizeof(RowTest) + branches * sizeof(ShapBranch) +
                            (test_members + values + slots + 2 * poisons) * 4 +
                            means * sizeof(double);
  return (trees + 1) * kTreeBytes + std::max(counting, explaining);
}

Game::Game(const Ensemble& ensemble, GameOptions options)
    : ensemble_(ensemble), options_(std::move(options)), columns_(options_) {
  CheckOptions();
  for (const int32_t each : options_.classes)
    classes_ = std::max<size_t>(classes_, each + size_t{1});
  slots_.assign(options_.width, GameTree::kNone);
  const File::Use use(ensemble.file());
  GameReader reader(ensemble, options_);
  CoverCheck covers(ensemble);
  double largest = 0;
  // For each slot, the last part that adds to it, and how many terms that adds.
  std::vector<std::pair<size_t, size_t>> terms;
  bool is_full = true;
  for (size_t index = 0; index < ensemble.trees(); ++index) {
    const GameTree tree = reader.Read(index);
    for (const GameTree::Fork& fork : tree.forks) {
      columns_.Note(fork.test);
      const uint32_t place = options_.places[fork.player];
      if (slots_[place] == GameTree::kNone)
        slots_[place] = slot_places_.size(), slot_places_.push_back(place);
    }
    for (const GameTree::Value& each : tree.values) {
      if (std::isfinite(each.value)) largest = std::max(largest, std::abs(each.value));
    }
    const Survey::Size& size = ensemble.survey().sizes[index];
    Part grown = is_full ? Part{} : parts_.back();
    Note(tree, size, grown);
    if (is_full || grown.held_bytes() > kPartBytes) {
      grown = {.first_tree = index, .first_node = nodes_, .first_cover = covers.place()};
      Note(tree, size, grown);
      parts_.emplace_back();
    }
    parts_.back() = grown;
    covers.Skip(size.nodes), nodes_ += size.nodes;

    is_full = false;
    terms.resize(slot_places_.size());
    const auto count = [&](uint32_t slot, size_t more) {
      auto& [part, own] = terms[slot];
      own = (std::exchange(part, parts_.size()) == parts_.size() ? own : 0) + more;
      is_full |= own >= kMostRecentTerms;
    };
    if (!tree.classes) continue;
    if (tree.table_tests.empty()) {
      const size_t passes = PassesFor(PointsFor(tree.most_players));
      for (const GameTree::Fork& fork : tree.forks) count(SlotOf(fork.player), passes);
    } else {
      for (const uint32_t slot : SlotsOf(tree, *this)) count(slot, 1);
    }
  }
  columns_.Settle();
  has_covers_ = covers.AreReal(most_forks_ > 0);
  if (largest) unit_ = std::ldexp(1, std::max(std::ilogb(largest), -900) - kLargestExponent);
  ensemble.file().CheckUnchanged();
}

void Game::CheckOptions() const {
  const GameOptions& o = options_;
  if (o.players.size() != o.sources.size() || o.scales.size() != o.classes.size() ||
      o.classes.empty() || o.width >> 24 ||
      std::ranges::any_of(o.players, [&](uint32_t each) { return each >= o.places.size(); }) ||
      std::ranges::any_of(o.places, [&](uint32_t each) { return each >= o.width; }) ||
      std::ranges::any_of(o.classes, [](int32_t each) { return each < -1 || each >= 1 << 24; }) ||
      std::ranges::any_of(o.scales, [](double each) { return !std::isfinite(each); })) {
    throw std::invalid_argument("the players, the places or the classes are malformed");
  }
}

void Game::Note(const GameTree& tree, const Survey::Size& size, Part& part) {
  const size_t forks = tree.forks.size(), points = PointsFor(tree.most_players);
  if (forks >> 30) throw std::invalid_argument("a tree is too large");
  most_forks_ = std::max(most_forks_, forks), most_depth_ = std::max(most_depth_, tree.depth);
  most_points_ = std::max(most_points_, points);
  ++part.trees, part.nodes += size.nodes, part.forks += forks, part.members += tree.members;
  // The tree as it is read and as a GameTree, the map of its leaves, and lists over its edges.
  size_t compiling = size.nodes * 320 + size.members * 48 + size.votes * 160;
  if (tree.classes) {
    const size_t slots = SlotsOf(tree, *this).size(), tests = tree.table_tests.size();
    const size_t values = (tree.leaves.size() + 1) * tree.classes;
    part.means += tree.classes, part.poisons += tree.poisons, part.slots += 2 * slots;
    part.tests += (tests ? tests : forks) + (tree.poisons ? forks : 0);
    part.test_members += tree.members * (tree.poisons ? 2 : 1);
    part.branches += tests ? 0 : forks;
    part.values += tests ? tree.classes * (slots << tests) : values;
    part.flops += tests ? 16 * (tests + slots) : forks * (12 * points + 16);
    compiling += tree.leaves.size() * 16 + size.votes * 16;
    if (tests)
      compiling += values * sizeof(float) + slots * kMaskRows * 12 + (tree.depth + 1) * kLevelBytes;
  }
  // A reader has a window on the file for each list, and the last edge of each player.
  compiling += ensemble_.reader_bytes() + (128 << 10) + 4 * options_.places.size();
  part.compiling_bytes = std::max(part.compiling_bytes, compiling);
}

std::span<const Game::Part> Game::Range(size_t first, size_t stop) const {
  if (first > stop || stop > parts_.size()) throw std::invalid_argument("no such parts");
  return std::span(parts_).subspan(first, stop - first);
}

// The last slot has the trees' means.
size_t Game::block_bytes() const {
  return columns_.block_bytes() +
         (slot_places_.size() + 1) * kMaskRows * (sizeof(float) + sizeof(double));
}

size_t Game::chunk_blocks() const {
  return std::clamp<size_t>(kChunkBytes / block_bytes(), 1, kMostChunkBlocks);
}

size_t Game::ScratchBytes(size_t blocks) const {
  return blocks * block_bytes() + Carver::Bytes<RowMask>(2 * most_forks_ + 1) +
         (most_depth_ + 1) * kLevelBytes;
}

size_t Game::held_bytes() const {
  size_t bytes = sizeof *this + columns_.held_bytes() + parts_.capacity() * sizeof(Part) +
                 options_.sources.capacity() * sizeof(FeatureSource) +
                 options_.classes.size() * 12 +
                 4 * (options_.players.size() + options_.places.size() + slots_.size() +
                      slot_places_.capacity());
  for (const Feature& each : options_.columns) {
    bytes += sizeof each + 64 + each.operations.size() * sizeof(Operation) +
             each.table.size() * sizeof(double);
  }
  return bytes;
}

// There may be a rule for each number of points, in a list that grows.
size_t Game::fixed_bytes() const {
  return 1024 + kTablePadding * sizeof(float) +
         3 * most_points_ * PassesFor(most_points_) * sizeof(ShapPass);
}

std::vector<uint32_t> SlotsOf(const GameTree& tree, const Game& game) {
  std::vector<uint32_t> slots;
  slots.reserve(tree.forks.size());
  for (const GameTree::Fork& fork : tree.forks) slots.push_back(game.SlotOf(fork.player));
  std::ranges::sort(slots);
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
  return slots;
}

}  // namespace ot
