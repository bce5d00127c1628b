#include "ops/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <stdexcept>
#include <tuple>

namespace ot {
namespace {

// ONNX Runtime computes all these in float32, whatever the operator's type.

// The logistic function of -x and of x.
std::pair<float, float> Logistics(float x) {
  const float larger = 1 / (1 + std::exp(-std::abs(x)));
  return {x > 0 ? 1 - larger : larger, x < 0 ? 1 - larger : larger};
}

// By Winitzki's approximation of the inverse error function, as in ONNX Runtime.
float Probit(float p) {
  constexpr float kA = 0.147f;
  const float x = p * 2 - 1, log = std::log((1 - x) * (1 + x));
  const float middle = 2 / (3.14159f * kA) + 0.5f * log;
  const float size = std::sqrt(std::sqrt(middle * middle - 1 / kA * log) - middle);
  return 1.41421356f * (x < 0 ? -size : size);
}

template <class Score>
void Apply(Transform transform, std::span<Score> scores) {
  if (transform == Transform::kNone) return;
  if (transform == Transform::kExactLogistic) {
    for (Score& score : scores) score = 1 / (1 + std::exp(-score));
    return;
  }
  if (transform == Transform::kLogistic || transform == Transform::kProbit) {
    for (Score& score : scores) {
      const auto x = static_cast<float>(score);
      score = transform == Transform::kProbit ? Probit(x) : Logistics(x).second;
    }
    return;
  }
  float largest = -std::numeric_limits<float>::max(), sum = 0;
  for (const Score score : scores) largest = std::max(largest, static_cast<float>(score));
  for (Score& score : scores) {
    const auto x = static_cast<float>(score);
    if (transform == Transform::kSoftmaxZero && !(std::abs(x) > 1e-7f)) {
      score = x * std::exp(-largest);
    } else {
      sum += static_cast<float>(score = std::exp(x - largest));
    }
  }
  for (Score& score : scores) score = static_cast<float>(score) / sum;
}

template <class T>
bool HasVote(T total, double no_vote) {
  return total != no_vote || !std::signbit(total);
}

// Returns whether the second class wins.
template <class T, class Score>
bool FinishBinary(const Scoring& scoring, T first, T second, Score* scores) {
  const bool has_first = HasVote(first, scoring.no_vote),
             has_second = HasVote(second, scoring.no_vote);
  const std::vector<double>& base = scoring.base;
  first += 0;
  if (base.size() == 2 && has_second) {
    second = static_cast<T>(base[1]) + first;
    first = -second;
  } else if (!base.empty()) {
    first += static_cast<T>(base[0]);
  }
  const T deciding = has_second ? second : has_first ? first : 0;
  if (has_second || base.size() == 2) {
    scores[0] = has_first ? first : 0, scores[1] = has_second ? second : 0;
    Apply(scoring.transform, std::span(scores, 2));
  } else if (scoring.transform == Transform::kLogistic) {
    std::tie(scores[0], scores[1]) = Logistics(static_cast<float>(first));
  } else {
    scores[0] = scoring.weights_are_probabilities ? 1 - first : -first, scores[1] = first;
  }
  return deciding > (scoring.weights_are_probabilities ? 0.5 : 0);
}

}  // namespace

template <class T, class Score>
void FinishScores(const Scoring& scoring, const T* totals, size_t targets, size_t rows,
                  Score* scores, int64_t* labels) {
  const std::vector<double>& base = scoring.base;
  if (scoring.labels == Scoring::Labels::kBinary) {
    if (targets != 2) throw std::invalid_argument("a binary classifier has two classes");
    for (size_t row = 0; row < rows; ++row) {
      labels[row] = FinishBinary(scoring, totals[row], totals[rows + row], scores + 2 * row);
    }
    return;
  }
  if (!base.empty() && base.size() != targets) throw std::invalid_argument("bad base values");
  const T divisor = static_cast<T>(scoring.divisor);
  for (size_t row = 0; row < rows; ++row, scores += targets) {
    int64_t best = -1;
    T best_score = 0;
    for (size_t k = 0; k < targets; ++k) {
      const T total = totals[k * rows + row];
      const bool voted = HasVote(total, scoring.no_vote);
      // A regressor's target that nothing voted for gets no base value.
      const bool has_base = !base.empty() && (voted || labels);
      const T score = (voted ? total / divisor : 0) + (has_base ? static_cast<T>(base[k]) : 0);
      const bool wins = (voted || has_base) & ((best < 0) | (score > best_score));
      best = wins ? static_cast<int64_t>(k) : best, best_score = wins ? score : best_score;
      scores[k] = static_cast<Score>(score);
    }
    if (labels) labels[row] = std::max<int64_t>(best, 0);
    Apply(scoring.transform, std::span(scores, targets));
  }
}

template <class T>
void NormalizeRows(const T* scores, size_t rows, size_t columns, double* out) {
  constexpr size_t kRows = 512;
  for (size_t start = 0; start < rows; start += kRows) {
    const size_t count = std::min(kRows, rows - start);
    double sums[kRows];
    std::fill_n(sums, count, 0.0);
    for (size_t at = start; at < rows * columns; at += rows) {
      for (size_t i = 0; i < count; ++i) sums[i] += scores[at + i];
    }
    for (size_t i = 0; i < count; ++i) sums[i] = sums[i] == 0 ? 1 : sums[i];
    for (size_t at = start; at < rows * columns; at += rows) {
      for (size_t i = 0; i < count; ++i) out[at + i] = scores[at + i] / sums[i];
    }
  }
}

template void NormalizeRows(const float*, size_t, size_t, double*);
template void NormalizeRows(const double*, size_t, size_t, double*);
template void FinishScores(const Scoring&, const float*, size_t, size_t, float*, int64_t*);
template void FinishScores(const Scoring&, const double*, size_t, size_t, float*, int64_t*);
template void FinishScores(const Scoring&, const double*, size_t, size_t, double*, int64_t*);

}  // namespace ot
