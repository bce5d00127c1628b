// The tests of an ensemble's branches, as masks over blocks of rows.
//
// A threshold is compared with a plane, which holds a column's values as they are. For the sets, a
// block has a mask of the rows that equal each member, and a set's mask is the union of those.
#pragma once

#include "kernels/shap_kernels.h"
#include "shap/game_tree.h"

namespace ot {

// Hands out consecutive pieces of some scratch memory, each aligned to a cache line.
class Carver {
 public:
  explicit Carver(std::byte* scratch) : next_(scratch) {}

  template <class T>
  static size_t Bytes(size_t count) {
    return (count * sizeof(T) + 63) / 64 * 64;
  }
  template <class T>
  T* Take(size_t count) {
    next_ += Bytes<T>(count);
    return reinterpret_cast<T*>(next_ - Bytes<T>(count));
  }

 private:
  std::byte* next_;
};

// The rows of a block: those that `listed` has from `first` on, or without it consecutive ones.
struct BlockRows {
  size_t first, count;
  const size_t* listed = nullptr;

  size_t operator[](size_t i) const { return listed ? listed[first + i] : first + i; }
};

// Which planes and members the trees of an ensemble need.
class TestedColumns {
 public:
  explicit TestedColumns(const GameOptions& options);

  void Note(const Tree::Node& test);
  // After the last test has been noted.
  void Settle();

  size_t held_bytes() const;
  size_t block_bytes() const;
  // The planes are filled up to `lanes` rows.
  TestedRows ReadBlock(const std::vector<Matrix>& matrices, BlockRows rows, size_t lanes,
                       Carver& scratch) const;

 private:
  friend class RowTests;
  struct Column {
    bool has_plane = false, has_sets = false;
    uint32_t plane = 0, first_mask = 0;  // that of NaN, which the members' follow
    std::vector<double> members;
    size_t sorted = 0;
  };

  template <class T>
  void Read(const std::vector<Matrix>& matrices, BlockRows rows, size_t lanes,
            TestedRows& out) const;

  const GameOptions& options_;
  std::vector<Column> columns_;  // as Tree::Node numbers them
  std::vector<uint32_t> used_;
  size_t planes_ = 0, masks_ = 0;
};

// The compiled tests of some trees.
class RowTests {
 public:
  RowTests(const TestedColumns& columns, const ShapKernels& kernels);

  void Reserve(size_t tests, size_t members) { tests_.reserve(tests), members_.reserve(members); }
  size_t size() const { return tests_.size(); }
  // Its first edge gets the rows that go to the test's child 0, or with `by_passing` those that
  // pass.
  void Add(const Tree::Node& test, uint32_t before, bool by_passing = false);
  void Mark(size_t first, size_t count, const TestedRows& rows, RowMask* edges) const {
    mark_(tests_.data() + first, count, members_.data(), rows, edges);
  }

 private:
  const TestedColumns& columns_;
  ShapKernels::Mark mark_;
  std::vector<RowTest> tests_;
  std::vector<uint32_t> members_;
};

}  // namespace ot
