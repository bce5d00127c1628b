// Quantizing rows of activations, for products with a quantized weight.
#pragma once

#include "kernels/integers.h"
#include "kernels/token_kernels.h"

namespace ot {
namespace {

// To the nearest integer, and to the even one at a tie. The values are below 2^22.
inline Ints Nearest(Floats values) {
  constexpr float kRound = 0x1.8p23f;
  // A product must not be fused with the addition, which would round it only once.
  asm("" : "+m"(values));
  return Ints(Unsigned(values + kRound) - Unsigned(Splat(kRound)));
}

inline int32_t SumOf(Ints values) {
  return Fold(values, [](Ints a, Ints b) { return a + b; });
}

void QuantizeBlocks(const float* in, size_t count, size_t block, uint8_t* out) {
  const size_t blocks = (count + block - 1) / block;
  uint8_t *const bytes = out, *const numbers = out + blocks * block;
  for (size_t i = 0; i < blocks; ++i, in += block, out += block) {
    const size_t own = Min(block, count - i * block);
    // As integers, magnitudes keep their order, and NaN is the largest.
    Ints tops = {};
    for (size_t k = 0; k < own; k += kLanes) {
      tops = Larger(tops, Ints(LoadUpTo(in + k, own - k, 0)) & 0x7fffffff);
    }
    const auto top = __builtin_bit_cast(float, Fold(tops, Larger<Ints>));
    const float scale = top / 127, factor = top == 0 ? 0 : 127 / top;
    Ints sums = {};
    for (size_t k = 0; k < block; k += kLanes) {
      const Floats values = k < own ? LoadUpTo(in + k, own - k, 0) : Floats{};
      const Ints whole = Ints(Unsigned(Nearest(values * factor)) << 24) >> 24;
      Store(out + k, __builtin_convertvector(whole, LaneBytes));
      sums += whole;
    }
    Store(numbers + i * sizeof(RowBlock), RowBlock{scale, -8 * SumOf(sums)});
  }
  PutEvensFirst(bytes, blocks * block);
}

void QuantizeWhole(const float* in, size_t count, float scale, int32_t zero, uint8_t* out) {
  const Floats low = Splat(static_cast<float>(-zero)), high = low + 255;
  const size_t padded = (count + 3) / 4 * 4;
  Ints sums = {};
  for (size_t k = 0; k < count; k += kLanes) {
    Floats values = LoadUpTo(in + k, count - k, 0) / scale;
    values = values > low ? values : low;
    const Ints whole = Nearest(values < high ? values : high);
    const auto bytes = __builtin_convertvector(whole + (zero - kShortBy), LaneBytes);
    if (k + kLanes <= padded) {
      Store(out + k, bytes);
    } else {
      for (size_t i = k; i < padded; ++i) out[i] = bytes[i - k];
    }
    sums += whole;
  }
  Store(out + padded, WholeRow{scale, zero, SumOf(sums)});
}

void ExtendRange(const float* in, size_t count, float* low, float* high) {
  Floats lows = Splat(*low), highs = Splat(*high);
  for (size_t k = 0; k < count; k += kLanes) {
    const Floats values = LoadUpTo(in + k, count - k, *low);
    lows = values < lows ? values : lows;
    highs = Larger(highs, values);
  }
  *low = -Fold(-lows, Larger<Floats>);
  *high = Fold(highs, Larger<Floats>);
}

}  // namespace
}  // namespace ot
