// Quantizing rows of activations, for products with a quantized weight.
#pragma once

#include "kernels/integers.h"
#include "kernels/token_kernels.h"
#include "platform/products.h"

namespace ot {
namespace {

// To the nearest integer, and to the even one at a tie. The values are below 2^22.
inline Ints Nearest(Floats values) {
  constexpr float kRound = 0x1.8p23f;
  // A product must not be fused with the addition, which would round it only once.
  return Ints(Unsigned(Settled(values) + kRound) - Unsigned(Splat(kRound)));
}

inline int32_t SumOf(Ints values) {
  return Fold(values, [](Ints a, Ints b) { return a + b; });
}

// Of each eight bytes, the even ones and then the odd ones. That is how masking eight stored 4-bit
// values gives them, so a weight needs no shuffling.
inline void PutEvensFirst(uint8_t* bytes, size_t count) {
  for (size_t i = 0; i < count; i += 8) {
    auto eight = Load<uint64_t>(bytes + i);
    uint64_t change = (eight ^ eight >> 8) & 0x0000ff000000ff00;
    eight ^= change ^ change << 8;
    change = (eight ^ eight >> 16) & 0x00000000ffff0000;
    Store(bytes + i, eight ^ change ^ change << 16);
  }
}

template <size_t First, size_t... Lane>
inline Ints EveryOther(Ints a, Ints b, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(a, b, (First + 2 * Lane)...);
}

// Lane i of the result combines all lanes of vector i. The vectors are used up.
template <class Combine>
[[gnu::always_inline]] inline Ints FoldEach(Ints (&vectors)[kLanes], Combine combine) {
  constexpr auto kAll = std::make_index_sequence<kLanes>();
#pragma GCC unroll 4
  for (size_t count = kLanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < count; ++i) {
      const Ints a = vectors[2 * i], b = vectors[2 * i + 1];
      vectors[i] = combine(EveryOther<0>(a, b, kAll), EveryOther<1>(a, b, kAll));
    }
  }
  return vectors[0];
}

// Quantizes up to kLanes blocks, whose scales are then computed side by side.
[[gnu::always_inline]] inline void QuantizeSomeBlocks(const float* in, size_t count, size_t block,
                                                      size_t blocks, uint8_t* bytes,
                                                      uint8_t* numbers) {
  const auto values = [&](size_t k) __attribute__((always_inline)) {
    return k < count ? LoadUpTo(in + k, count - k, 0) : Floats{};
  };
  Ints each[kLanes];
  for (size_t i = 0; i < kLanes; ++i) {
    // As integers, magnitudes keep their order, and NaN is the largest.
    Ints tops = {};
    for (size_t k = 0; i < blocks && k < block; k += kLanes) {
      tops = Larger(tops, Ints(values(i * block + k)) & 0x7fffffff);
    }
    each[i] = tops;
  }
  const auto tops = Floats(FoldEach(each, Larger<Ints>));
  const Floats scales = tops / 127, factors = tops == 0 ? Floats{} : 127 / tops;
  for (size_t i = 0; i < blocks; ++i) {
    Ints sums = {};
    for (size_t k = 0; k < block; k += kLanes) {
      const Ints whole = Ints(Unsigned(Nearest(values(i * block + k) * factors[i])) << 24) >> 24;
      Store(bytes + i * block + k, LowBytes(whole));
      sums += whole;
    }
    each[i] = sums;
  }
  const Ints sums = FoldEach(each, [](Ints a, Ints b) { return Ints(Unsigned(a) + Unsigned(b)); });
  for (size_t i = 0; i < blocks; ++i) {
    Store(numbers + i * sizeof(RowBlock), RowBlock{scales[i], -8 * sums[i]});
  }
}

void QuantizeBlocks(const float* in, size_t count, size_t block, uint8_t* out) {
  const size_t blocks = (count + block - 1) / block;
  for (size_t i = 0; i < blocks; i += kLanes) {
    const size_t first = i * block, own = Min(kLanes, blocks - i);
    uint8_t* const numbers = out + blocks * block + i * sizeof(RowBlock);
    if (block == 32 && count % 32 == 0) {  // the usual form, with no checks in its loops
      QuantizeSomeBlocks(in + first, SIZE_MAX, 32, own, out + first, numbers);
    } else {
      QuantizeSomeBlocks(in + first, count - first, block, own, out + first, numbers);
    }
  }
  PutEvensFirst(out, blocks * block);
}

void QuantizeWhole(const float* in, size_t count, float scale, int32_t zero, uint8_t* out) {
  const Floats low = Splat(static_cast<float>(-zero)), high = low + 255;
  const size_t padded = (count + 3) / 4 * 4;
  Ints sums = {};
  for (size_t k = 0; k < count; k += kLanes) {
    Floats values = LoadUpTo(in + k, count - k, 0) / scale;
    values = values > low ? values : low;
    const Ints whole = Nearest(values < high ? values : high);
    const auto bytes = LowBytes(whole + (zero - kShortBy));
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
