// An ensemble with its players and classes, and what one pass over its trees finds out.
#pragma once

#include "shap/row_tests.h"

namespace ot {

// A float is flushed once it has taken so many terms, so their roundings stay below 1e-6 of it.
constexpr size_t kMostRecentTerms = 128;
// A tree is read from memory, and its branches are learnt by the processor, once for so many
// blocks.
constexpr size_t kMostChunkBlocks = 4;

class Game {
 public:
  // Consecutive trees, after which all floats are flushed. So a range of parts sums as the whole
  // does.
  struct Part {
    size_t first_tree = 0, trees = 0, first_node = 0, nodes = 0;
    ValueList::Place first_cover;
    size_t forks = 0, members = 0;  // of all its trees
    // The lengths of TreeShap's lists, at most.
    size_t tests = 0, test_members = 0, branches = 0, values = 0, means = 0, slots = 0, poisons = 0;
    size_t compiling_bytes = 0, flops = 0;

    size_t held_bytes() const;
  };

  // Throws std::invalid_argument if the options do not fit the ensemble.
  Game(const Ensemble& ensemble, GameOptions options);
  Game(const Game&) = delete;

  const Ensemble& ensemble() const { return ensemble_; }
  const GameOptions& options() const { return options_; }
  const TestedColumns& columns() const { return columns_; }
  const std::vector<Part>& parts() const { return parts_; }
  // Throws std::invalid_argument unless there are such parts.
  std::span<const Part> Range(size_t first, size_t stop) const;

  size_t nodes() const { return nodes_; }
  bool has_covers() const { return has_covers_; }
  size_t classes() const { return classes_; }
  // The result columns that any tree adds to have slots.
  const std::vector<uint32_t>& slot_places() const { return slot_places_; }
  uint32_t SlotOf(uint32_t player) const { return slots_.at(options_.places[player]); }
  // The leaves are held as multiples of this power of two, so that any scale fits a float.
  double unit() const { return unit_; }
  size_t most_forks() const { return most_forks_; }
  size_t most_depth() const { return most_depth_; }

  // So many blocks go through one tree after the other.
  size_t chunk_blocks() const;
  size_t ScratchBytes(size_t blocks) const;
  size_t held_bytes() const;
  // What a compiled range holds beside its parts.
  size_t fixed_bytes() const;

 private:
  void CheckOptions() const;
  void Note(const GameTree& tree, const Survey::Size& size, Part& part);
  size_t block_bytes() const;

  const Ensemble& ensemble_;
  const GameOptions options_;
  TestedColumns columns_;
  std::vector<Part> parts_;
  std::vector<uint32_t> slots_, slot_places_;
  size_t nodes_ = 0, classes_ = 0, most_forks_ = 0, most_depth_ = 0, most_points_ = 0;
  double unit_ = 1;
  bool has_covers_ = false;
};

// The different slots of a tree's forks, sorted.
std::vector<uint32_t> SlotsOf(const GameTree& tree, const Game& game);

}  // namespace ot
