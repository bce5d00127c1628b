// What is built on exp: the running softmax of tiled attention, and the activations.
#pragma once

#include "kernels/exp.h"
#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

float SoftmaxStep(float* scores, size_t count, float scale, float* largest, float* sum) {
  const size_t whole = count / kLanes * kLanes;
  Floats tail = Splat(kMinusInfinity);
  for (size_t i = whole; i < count; ++i) tail[i - whole] = scores[i] * scale;
  Floats tops = tail;
  for (size_t i = 0; i < whole; i += kLanes) {
    const Floats scaled = Load<Floats>(scores + i) * scale;
    Store(scores + i, scaled);
    tops = scaled > tops ? scaled : tops;
  }
  float top = *largest;
  for (size_t lane = 0; lane < kLanes; ++lane) top = tops[lane] > top ? tops[lane] : top;
  // While every score so far is masked out, they all weigh 0 rather than exp(-inf + inf).
  const float shift = top == kMinusInfinity ? 0 : top;

  Floats sums = Exp(tail - shift);
  for (size_t i = whole; i < count; ++i) scores[i] = sums[i - whole];
  for (size_t i = 0; i < whole; i += kLanes) {
    const Floats weights = Exp(Load<Floats>(scores + i) - shift);
    Store(scores + i, weights);
    sums += weights;
  }
  const float correction = Exp(Splat(*largest - shift))[0];
  float total = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) total += sums[lane];
  *sum = *sum * correction + total;
  *largest = top;
  return correction;
}

// x * P(Z < x), with the error function from Abramowitz and Stegun, 7.1.26 (within 1.5e-7).
inline Floats GeluOf(Floats x) {
  const Floats z = (x < 0 ? -x : x) * 0.70710678f, t = 1.0f / (1.0f + 0.3275911f * z);
  Floats series = Splat(1.061405429f);
  series = series * t - 1.453152027f;
  series = series * t + 1.421413741f;
  series = series * t - 0.284496736f;
  series = series * t + 0.254829592f;
  const Floats tail = 0.5f * series * t * Exp(-z * z);
  return x * (x < 0 ? tail : 1.0f - tail);
}

inline Floats SigmoidOf(Floats x) {
  const Floats power = Exp(x < 0 ? x : -x);
  return (x < 0 ? power : Splat(1)) / (1.0f + power);
}

inline Floats TanhOf(Floats x) {
  // Near zero, the difference from 1 would cancel.
  const Floats square = x * x, series = x + x * square * (-1.0f / 3 + square * (2.0f / 15));
  return square < 0.004f ? series : 2.0f * SigmoidOf(2.0f * x) - 1.0f;
}

template <class Function>
inline void MapEach(float* values, size_t count, Function function) {
#pragma GCC unroll 2
  for (size_t i = 0; i < count; i += kLanes) {
    StoreUpTo(values + i, count - i, function(LoadUpTo(values + i, count - i, 0)));
  }
}

void Activate(Activation activation, float* values, size_t count) {
  switch (activation) {
    case Activation::kRelu:
      return MapEach(values, count, [](Floats x) { return x < 0 ? Floats{} : x; });
    case Activation::kGelu:
      return MapEach(values, count, [](Floats x) { return GeluOf(x); });
    case Activation::kTanhGelu:
      return MapEach(values, count, [](Floats x) {
        return x * SigmoidOf(x * (1.5957691216f + 0.0713548163f * x * x));
      });
    case Activation::kSilu:
      return MapEach(values, count, [](Floats x) { return x * SigmoidOf(x); });
    case Activation::kSigmoid:
      return MapEach(values, count, [](Floats x) { return SigmoidOf(x); });
    case Activation::kTanh:
      return MapEach(values, count, [](Floats x) { return TanhOf(x); });
    case Activation::kQuickGelu:
      return MapEach(values, count, [](Floats x) { return x * SigmoidOf(1.702f * x); });
    default:
      return;
  }
}

}  // namespace
}  // namespace ot
