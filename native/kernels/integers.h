// Quantizing activations, and multiplying them with a quantized weight.
#pragma once

#include "kernels/token_kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

constexpr size_t kIntegerColumns = 2 * kLanes;
// A block's integer sums and the running float sums each take two vectors for each row.
constexpr size_t kIntegerRows = kTileVectors == 4 ? 6 : 3;

// What a stored activation is short by, and so its zero too.
constexpr int32_t kShortBy = kSignedBytes ? 128 : 0;

inline Ints SplatInt(int32_t value) { return value + Ints{}; }
inline Floats ToFloats(Ints values) { return __builtin_convertvector(values, Floats); }

template <int Lane, size_t Rows>
[[gnu::always_inline]] inline void DotLanes(Ints (&sums)[Rows][2], const Ints (&left)[Rows],
                                            const int8_t* b) {
  const Ints first = Load<Ints>(b), second = Load<Ints>(b + sizeof(Ints));
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    sums[row][0] = DotLane<Lane>(sums[row][0], left[row], first);
    sums[row][1] = DotLane<Lane>(sums[row][1], left[row], second);
  }
  if constexpr (Lane + 1 < kLanes) DotLanes<Lane + 1>(sums, left, b + 4 * kIntegerColumns);
}

template <size_t Rows, bool Short>
[[gnu::always_inline]] inline void DotBlock(Ints (&sums)[Rows][2], const uint8_t* a, size_t stride,
                                            const int8_t* b, size_t depth) {
  size_t k = 0;
  if constexpr (kDotsByLane) {
    for (; k + sizeof(Ints) <= depth; k += sizeof(Ints), b += sizeof(Ints) * kIntegerColumns) {
      Ints left[Rows];
#pragma GCC unroll 6
      for (size_t row = 0; row < Rows; ++row) left[row] = Load<Ints>(a + row * stride + k);
      DotLanes<0>(sums, left, b);
    }
  }
#pragma GCC unroll 4
  for (; k < depth; k += 4, b += 4 * kIntegerColumns) {
    const Ints first = Load<Ints>(b), second = Load<Ints>(b + sizeof(Ints));
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const Ints left = SplatInt(Load<int32_t>(a + row * stride + k));
      sums[row][0] = Dot<Short>(sums[row][0], left, first);
      sums[row][1] = Dot<Short>(sums[row][1], left, second);
    }
  }
}

template <size_t Rows>
[[gnu::always_inline]] inline void StoreTile(const Floats (&results)[Rows][2],
                                             const IntegerTile& tile, float* out) {
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row, out += tile.out_stride) {
    if (tile.columns == kIntegerColumns) {
      const Floats first = results[row][0], second = results[row][1];
      Store(out, tile.bias ? first + Load<Floats>(tile.bias) : first);
      Store(out + kLanes, tile.bias ? second + Load<Floats>(tile.bias + kLanes) : second);
      continue;
    }
    float edge[kIntegerColumns];
    Store(edge, results[row][0]);
    Store(edge + kLanes, results[row][1]);
    for (size_t i = 0; i < tile.columns; ++i) out[i] = tile.bias ? edge[i] + tile.bias[i] : edge[i];
  }
}

template <class T>
inline T NumberOf(const int8_t* block, size_t which, size_t vector) {
  return Load<T>(block + (2 * which + vector) * sizeof(T));
}

template <size_t Rows, bool Short>
void MultiplyWhole(const IntegerLayout& layout, const IntegerTile& tile, const uint8_t* a,
                   float* out) {
  const int8_t* b = tile.panel;
  Ints sums[Rows][2] = {};
  DotBlock<Rows, Short>(sums, a, tile.in_stride, b + 6 * sizeof(Ints), layout.block);
  Floats results[Rows][2];
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    const auto own = Load<WholeRow>(a + row * tile.in_stride + layout.block);
#pragma GCC unroll 2
    for (size_t v = 0; v < 2; ++v) {
      // Unsigned, since a term may overflow where the sum does not.
      const Unsigned exact =
          Unsigned(sums[row][v]) +
          Unsigned(NumberOf<Ints>(b, 0, v) >> 7) * uint32_t(own.zero - kShortBy) -
          NumberOf<Unsigned>(b, 2, v) * uint32_t(own.sum);
      results[row][v] = ToFloats(Ints(exact)) * (own.scale * NumberOf<Floats>(b, 1, v));
    }
  }
  StoreTile(results, tile, out);
}

template <size_t Rows, bool Short, size_t KnownBlock>
void MultiplyBlocks(const IntegerLayout& layout, const IntegerTile& tile, const uint8_t* a,
                    float* out) {
  const size_t block = KnownBlock ? KnownBlock : layout.block, stride = tile.in_stride;
  const size_t header = (2 + layout.has_third) * 2 * sizeof(Ints), blocks = layout.blocks;
  const uint8_t* const scales = a + blocks * block;
  const int8_t* b = tile.panel;
  Floats results[Rows][2] = {};
  for (size_t i = 0; i < blocks; ++i, b += header + block * kIntegerColumns) {
    Ints sums[Rows][2];
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      sums[row][0] = kSignedBytes ? Ints{} : NumberOf<Ints>(b, 0, 0);
      sums[row][1] = kSignedBytes ? Ints{} : NumberOf<Ints>(b, 0, 1);
    }
    DotBlock<Rows, Short>(sums, a + i * block, stride, b + header, block);
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const float scale = Load<float>(scales + row * stride + 4 * i);
      results[row][0] += ToFloats(sums[row][0]) * (scale * NumberOf<Floats>(b, 1, 0));
      results[row][1] += ToFloats(sums[row][1]) * (scale * NumberOf<Floats>(b, 1, 1));
    }
  }
  b = tile.panel;
  for (size_t i = 0; layout.has_third && i < blocks; ++i, b += header + block * kIntegerColumns) {
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const float sum = Load<float>(scales + row * stride + 4 * (blocks + i));
      results[row][0] += sum * NumberOf<Floats>(b, 2, 0);
      results[row][1] += sum * NumberOf<Floats>(b, 2, 1);
    }
  }
  StoreTile(results, tile, out);
}

template <size_t Rows, bool Short>
void MultiplyIntegerRows(const IntegerLayout& layout, const IntegerTile& tile, size_t row) {
  for (; row + Rows <= tile.rows; row += Rows) {
    const uint8_t* a = tile.in + row * tile.in_stride;
    float* out = tile.out + row * tile.out_stride;
    if (layout.whole) {
      MultiplyWhole<Rows, Short>(layout, tile, a, out);
    } else if (Rows == kIntegerRows && layout.block == 32) {
      MultiplyBlocks<Rows, Short, Rows == kIntegerRows ? 32 : 0>(layout, tile, a, out);
    } else {
      MultiplyBlocks<Rows, Short, 0>(layout, tile, a, out);
    }
  }
  if constexpr (Rows > 1) MultiplyIntegerRows<Rows / 2, Short>(layout, tile, row);
}

void MultiplyIntegers(const IntegerLayout& layout, const IntegerTile& tile) {
  if constexpr (kShortSums) {
    // A block's signed activations stop at -127, so two products with any weights fit 16 bits.
    if (tile.seven_bits || (kSignedBytes && !layout.whole)) {
      return MultiplyIntegerRows<kIntegerRows, true>(layout, tile, 0);
    }
  }
  MultiplyIntegerRows<kIntegerRows, false>(layout, tile, 0);
}

bool FinishPanel(const IntegerLayout& layout, int8_t* panel) {
  const size_t header = (2 + layout.has_third) * 2 * sizeof(Ints);
  Bytes large = {};
  for (size_t i = 0; i < layout.blocks; ++i, panel += header + layout.block * kIntegerColumns) {
    Ints sums[2] = {};
    for (size_t k = 0; k < layout.block; k += 4) {
#pragma GCC unroll 2
      for (size_t v = 0; v < 2; ++v) {
        const auto bytes = Load<Bytes>(panel + header + k * kIntegerColumns + v * sizeof(Bytes));
        large |= (bytes < -64) | (bytes > 64);
        sums[v] = Dot<true>(sums[v], SplatInt(0x01010101), Ints(bytes));
      }
    }
    Store(panel, sums[0] * -128);
    Store(panel + sizeof(Ints), sums[1] * -128);
  }
  int32_t any = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) any |= Ints(large)[lane];
  return !any;
}

void Interleave(const uint8_t* const rows[4], size_t columns, uint8_t flip, int8_t* out) {
  for (size_t first = 0; first < kIntegerColumns; first += kLanes) {
    Unsigned groups = {};
    for (size_t k = 0; k < 4 && rows[k]; ++k) {
      LaneBytes bytes = flip + LaneBytes{};
      if (first + kLanes <= columns) {
        bytes = Load<LaneBytes>(rows[k] + first);
      } else {
        for (size_t i = first; i < columns; ++i) bytes[i - first] = rows[k][i];
      }
      bytes ^= flip;
      groups |= Unsigned(Widen(reinterpret_cast<const uint8_t*>(&bytes), float{})) << (8 * k);
    }
    Store(out + 4 * first, groups);
  }
}

void SplitNibbles(const uint8_t* in, size_t bytes, uint8_t* __restrict out) {
  for (size_t i = 0; i < bytes; ++i) {
    Store(out + 2 * i, static_cast<uint16_t>((in[i] | in[i] << 4) & 0x0f0f));
  }
}

void SubtractZeros(const uint8_t* zeros, size_t block, int8_t* bytes) {
  using Wrapping = uint8_t __attribute__((vector_size(4 * kLanes)));
  for (size_t v = 0; v < 2; ++v) {
    const auto each = __builtin_convertvector(Load<LaneBytes>(zeros + v * kLanes), Unsigned);
    const auto repeated = Wrapping(each * 0x01010101u);
    for (size_t k = 0; k < block; k += 4) {
      int8_t* at = bytes + k * kIntegerColumns + v * sizeof(Bytes);
      Store(at, Load<Wrapping>(at) - repeated);
    }
  }
}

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
  uint8_t* const scales = out + blocks * block;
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
      Store(out + k, __builtin_convertvector(whole + (128 - kShortBy), LaneBytes));
      sums += whole;
    }
    Store(scales + 4 * i, scale);
    Store(scales + 4 * (blocks + i), scale * static_cast<float>(SumOf(sums)));
  }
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
