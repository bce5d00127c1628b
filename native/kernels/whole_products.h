// Products of rows and columns of bytes that each have one scale.
#pragma once

#include "kernels/integer_panels.h"
#include "kernels/prefetch.h"
#include "kernels/token_kernels.h"

namespace ot {
namespace {

constexpr size_t kWholeRows = kTileVectors == 4 ? 6 : 3;
constexpr size_t kWholeStep = 64;  // the depth from one prefetch to the next

template <int Lane, size_t Rows>
[[gnu::always_inline]] inline void DotLanes(Ints (&sums)[Rows][2], const Ints (&left)[Rows],
                                            const uint8_t* b) {
  const Ints first = Load<Ints>(b), second = Load<Ints>(b + sizeof(Ints));
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    sums[row][0] = DotLane<Lane>(sums[row][0], left[row], first);
    sums[row][1] = DotLane<Lane>(sums[row][1], left[row], second);
  }
  if constexpr (Lane + 1 < kLanes) DotLanes<Lane + 1>(sums, left, b + kGroupBytes);
}

template <size_t Rows, bool Short>
[[gnu::always_inline]] inline void DotBlock(Ints (&sums)[Rows][2], const uint8_t* a, size_t stride,
                                            const uint8_t* b, size_t depth) {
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
  for (; k < depth; k += 4, b += kGroupBytes) {
    const Ints first = Load<Ints>(b), second = Load<Ints>(b + sizeof(Ints));
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const Ints left = SplatInt(Load<int32_t>(a + row * stride + k));
      sums[row][0] = Dot<Short>(sums[row][0], left, first);
      sums[row][1] = Dot<Short>(sums[row][1], left, second);
    }
  }
}

template <size_t Rows, bool Short>
void MultiplyWholeRows(const IntegerLayout& layout, const IntegerTile& tile, size_t first,
                       Prefetcher prefetcher) {
  const uint8_t* const b = tile.panel;
  for (; first + Rows <= tile.rows; first += Rows) {
    const uint8_t* const a = tile.in + first * tile.in_stride;
    PrefetchResults(tile, first, Rows);
    Ints sums[Rows][2] = {};
    for (size_t k = 0; k < layout.block; k += kWholeStep) {
      prefetcher.Step();
      DotBlock<Rows, Short>(sums, a + k, tile.in_stride, b + kWholeHeader + k * kIntegerColumns,
                            Min(kWholeStep, layout.block - k));
    }
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const auto own = Load<WholeRow>(a + row * tile.in_stride + layout.block);
      Floats results[2];
#pragma GCC unroll 2
      for (size_t v = 0; v < 2; ++v) {
        // Unsigned, since a term may overflow where the sum does not.
        const Unsigned exact =
            Unsigned(sums[row][v]) +
            Unsigned(NumberOf<Ints>(b, 0, v) >> 7) * uint32_t(own.zero - kShortBy) -
            NumberOf<Unsigned>(b, 2, v) * uint32_t(own.sum);
        results[v] = ToFloats(Ints(exact)) * (own.scale * NumberOf<Floats>(b, 1, v));
      }
      StoreRow(tile, first + row, results[0], results[1]);
    }
  }
  if constexpr (Rows > 1) MultiplyWholeRows<Rows / 2, Short>(layout, tile, first, prefetcher);
}

void MultiplyWhole(const IntegerLayout& layout, const IntegerTile& tile) {
  const size_t tiles = (tile.rows + kWholeRows - 1) / kWholeRows;
  const Prefetcher prefetcher(tile.upcoming, tiles * ((layout.block - 1) / kWholeStep + 1));
  if constexpr (kShortSums) {
    if (tile.narrow) return MultiplyWholeRows<kWholeRows, true>(layout, tile, 0, prefetcher);
  }
  MultiplyWholeRows<kWholeRows, false>(layout, tile, 0, prefetcher);
}

}  // namespace
}  // namespace ot
