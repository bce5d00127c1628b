// From each target's total to the scores and labels that ONNX Runtime gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ot {

// The logistic function of trees loses the digits of a tiny result, as it does in ONNX Runtime.
enum class Transform { kNone, kLogistic, kSoftmax, kSoftmaxZero, kProbit, kExactLogistic };

struct Scoring {
  enum class Labels {
    kNone,
    kBest,
    kBinary,  // a tree ensemble's two classes, whose many special cases are in scores.cpp
  };
  Labels labels = Labels::kNone;
  Transform transform = Transform::kNone;
  std::vector<double> base;  // empty, or as the operator has it
  // A total is divided by this: the number of trees for an average, and -1 for a minimum.
  double divisor = 1;
  double no_vote = -0.0;  // the total of a target that got no vote
  // For kBinary: whether the weights are probabilities, so that the second class wins above 0.5.
  bool weights_are_probabilities = false;
};

// totals[target * rows + row] becomes scores[row * targets + target], and a position in `labels`.
template <class T, class Score>
void FinishScores(const Scoring& scoring, const T* totals, size_t targets, size_t rows,
                  Score* scores, int64_t* labels);

// Divides each row by its sum, unless that is 0. Both matrices are column-major.
template <class T>
void NormalizeRows(const T* scores, size_t rows, size_t columns, double* out);

}  // namespace ot
