// Products of float32 rows and a quantized weight, which is widened to (value - zero) * scale.
#pragma once

#include "kernels/integer_panels.h"
#include "kernels/prefetch.h"
#include "platform/masks.h"
#include "platform/products.h"

namespace ot {
namespace {

enum class Stored { kWhole, kNibbles, kBytes };

// The most rows whose sums fit the registers beside the weight.
constexpr size_t kWidenedRows = kTileVectors == 4 ? 8 : 4;

// The depth that is widened in one step.
template <Stored S>
constexpr size_t kWidenedStep = S == Stored::kWhole ? 4 : 8;

// Calls use(k, left, right) with the halves of each row k of a panel, in order.
template <Stored S, class Use>
[[gnu::always_inline]] inline void ForEachWidened(const IntegerLayout& layout, const uint8_t* panel,
                                                  bool narrow, size_t first, size_t depth,
                                                  Prefetcher& prefetcher, Use use) {
  // With these bits set, a small whole number reads as a float of 2^23 more.
  constexpr uint32_t kLarge = 0x4b000000, kBits = S == Stored::kNibbles ? 4 : 8;
  constexpr bool kWhole = S == Stored::kWhole;
  constexpr uint32_t kFlip = kBits == 4 ? 0 : kWhole ? 0x80 : kShortBy;
  const PanelBlocks blocks(layout, panel, narrow, 0);
  const uint8_t* const values = kWhole ? panel + kWholeHeader : blocks.values;
  const size_t shift = kWhole ? 32 : __builtin_ctzll(layout.block), stop = first + depth;
  for (size_t k = first; k < stop;) {
    const size_t block = k >> shift;
    Floats scales[2], offsets[2];
#pragma GCC unroll 2
    for (size_t v = 0; v < 2; ++v) {
      scales[v] = kWhole ? NumberOf<Floats>(panel, 1, v) : blocks.Scales(block, v);
      const Ints zeros = kWhole             ? NumberOf<Ints>(panel, 2, v) + 128
                         : layout.has_zeros ? blocks.Zeros(block, v)
                                            : SplatInt(1 << (kBits - 1));
      offsets[v] = ToFloats(zeros) + 0x1p23f;
    }
    for (const size_t end = Min((block + 1) << shift, stop); k < end; k += kWidenedStep<S>) {
      prefetcher.Step();
      const uint8_t* const groups = values + k / (32 / kBits) * kGroupBytes;
#pragma GCC unroll 8
      for (size_t i = 0; i < kWidenedStep<S>; ++i) {
        const size_t group = S == Stored::kBytes ? i % 2 : 0,
                     place = S == Stored::kBytes ? i / 2 : i;
        const auto widened = [&](size_t v) __attribute__((always_inline)) {
          const Unsigned bits = NumberOf<Unsigned>(groups, group, v) >> kBits * place;
          return (Floats((bits & ((1 << kBits) - 1)) ^ (kLarge | kFlip)) - offsets[v]) * scales[v];
        };
        use(k + i, widened(0), widened(1));
      }
    }
  }
}

template <Stored S>
void ExpandAs(const IntegerLayout& layout, const uint8_t* panel, bool narrow, size_t first,
              size_t depth, float* out, Upcoming upcoming) {
  Prefetcher prefetcher(upcoming, (depth - 1) / kWidenedStep<S> + 1);
  ForEachWidened<S>(layout, panel, narrow, first, depth, prefetcher,
                    [&](size_t, Floats left, Floats right) __attribute__((always_inline)) {
                      Store(out, left);
                      Store(out + kLanes, right);
                      out += kPanelColumns;
                    });
}

void Expand(const IntegerLayout& layout, const uint8_t* panel, bool narrow, size_t first,
            size_t depth, float* out, Upcoming upcoming) {
  const auto expand = layout.whole       ? ExpandAs<Stored::kWhole>
                      : layout.bits == 4 ? ExpandAs<Stored::kNibbles>
                                         : ExpandAs<Stored::kBytes>;
  expand(layout, panel, narrow, first, depth, out, upcoming);
}

template <Stored S, size_t Rows = kWidenedRows>
void MultiplyWidenedAs(const IntegerLayout& layout, const IntegerTile& tile, size_t run) {
  if constexpr (Rows > 1) {
    if (tile.rows < Rows) return MultiplyWidenedAs<S, Rows - 1>(layout, tile, run);
  }
  const size_t depth = tile.in_stride / sizeof(float);
  const auto* const in = reinterpret_cast<const float*>(tile.in);
  float results[Rows][kIntegerColumns];
  float bias[kIntegerColumns] = {};
  for (size_t column = 0; tile.bias && column < tile.columns; column += kLanes) {
    Store(bias + column, LoadUpTo(tile.bias + column, tile.columns - column, 0));
  }
  Prefetcher prefetcher(tile.upcoming, depth / kWidenedStep<S>);
  for (size_t first = 0; first < depth; first += run) {
    Floats sums[Rows][2] = {};
    ForEachWidened<S>(layout, tile.panel, tile.narrow, first, Min(run, depth - first), prefetcher,
                      [&](size_t k, Floats left, Floats right) __attribute__((always_inline)) {
#pragma GCC unroll 8
                        for (size_t row = 0; row < Rows; ++row) {
                          const Floats value = Splat(in[row * depth + k]);
                          sums[row][0] = Settled(MultiplyAdd(value, left, sums[row][0]));
                          sums[row][1] = Settled(MultiplyAdd(value, right, sums[row][1]));
                        }
                      });
#pragma GCC unroll 16
    for (size_t i = 0; i < 2 * Rows; ++i) {
      const size_t row = i / 2, column = i % 2 * kLanes;
      const Floats own = sums[row][i % 2];
      const float* const earlier = first ? results[row] : bias;
      Store(results[row] + column, first || tile.bias ? own + Load<Floats>(earlier + column) : own);
    }
  }
#pragma GCC unroll 1
  for (size_t row = 0; row < Rows; ++row) {
    float* const out = tile.out + row * tile.out_stride;
    for (size_t column = 0; column < tile.columns; column += kLanes) {
      StoreUpTo(out + column, tile.columns - column, Load<Floats>(results[row] + column));
    }
  }
}

void MultiplyWidened(const IntegerLayout& layout, const IntegerTile& tile, size_t run) {
  const auto multiply = layout.whole       ? MultiplyWidenedAs<Stored::kWhole>
                        : layout.bits == 4 ? MultiplyWidenedAs<Stored::kNibbles>
                                           : MultiplyWidenedAs<Stored::kBytes>;
  multiply(layout, tile, run);
}

}  // namespace
}  // namespace ot
