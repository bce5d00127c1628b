// The trees of an ONNX tree ensemble, read from the model's file one at a time.
#pragma once

#include <memory>
#include <vector>

#include "io/attributes.h"

namespace ot {

// The first seven are in the order in which TreeEnsemble numbers them. kWholeMember drops the
// value's fraction before it looks it up.
enum class Mode : uint8_t { kLeq, kLt, kGte, kGt, kEq, kNeq, kMember, kWholeMember, kLeaf };

struct Vote {
  uint32_t target;
  double weight;
};

// A tree as ONNX describes it. Nodes may share children, but there is no cycle.
struct OnnxTree {
  struct Node {
    double value;
    uint32_t feature, yes, no;
    uint32_t first, count;  // a leaf's votes, or the members of a set
    Mode mode;
    bool missing_is_yes;
  };
  std::vector<Node> nodes;
  std::vector<uint32_t> order;  // of all nodes, parents first; the root is node 0
  std::vector<Vote> votes;
  std::vector<double> members;

  // Equal for leaves that have the same effect.
  std::string Contents(uint32_t leaf) const;
};

// What one pass over an ensemble finds out.
struct Survey {
  struct Size {
    size_t nodes = 0, leaves = 0, distinct_leaves = 0, members = 0, votes = 0;
    size_t width = 0;  // spans the targets that the tree votes for
  };
  std::vector<Size> sizes;
  std::vector<uint32_t> features;  // those that a branch tests, sorted
  size_t votes = 0, targets = 0;   // the latter is one more than the largest
  bool one_voted_target = true, has_negative_weight = false, weights_are_finite = true;
  bool always_votes_for_second = false;  // as all leaves of some tree vote for target 1
  bool sends_missing_to_yes = false, tests_less_than = false;  // in any branch
  // False if ONNX Runtime refuses it, or departs from the specification in a way not copied here.
  bool is_regular = true;
  bool has_float_tensor = false, has_double_tensor = false;
  bool has_misread_equalities = false;  // two in a row that ONNX Runtime may wrongly merge
};

class Ensemble {
 public:
  // The range holds a NodeProto. Throws std::invalid_argument if the ensemble is malformed.
  Ensemble(const File& file, size_t offset, size_t length);

  const Survey& survey() const { return survey_; }
  size_t trees() const { return survey_.sizes.size(); }
  // What a Reader holds beside the tree that it has read.
  size_t reader_bytes() const { return reader_bytes_; }

  class Reader {
   public:
    virtual ~Reader() = default;
    // The result is valid until the next call.
    virtual const OnnxTree& Read(size_t tree) = 0;
  };
  std::unique_ptr<Reader> NewReader() const;
  const File& file() const { return file_; }
  // Its nodes_hitrates, in the order of the trees' nodes. Empty if they cannot be read as such.
  ValueList Covers() const;

 private:
  class ListReader;
  class TableReader;
  // Consecutive entries of some parallel lists that belong to one tree.
  template <size_t Lists>
  struct Run {
    std::array<ValueList::Place, Lists> places;
    size_t count;
  };
  struct TreeRuns {
    int64_t id;
    Run<7> nodes;
    std::vector<Run<3>> votes;
  };

  ValueList List(std::string_view name, ValueList::Encoding encoding) const;
  ValueList Reals(const std::string& name) const;
  void Note(const OnnxTree& tree);

  const File& file_;
  NodeFields node_;
  std::vector<TreeRuns> runs_;
  Survey survey_;
  size_t reader_bytes_ = 0;
  uint32_t first_target_ = 0;
};

}  // namespace ot
