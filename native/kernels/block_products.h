// Products of activations and a weight that are quantized in the same blocks.
//
// A block's sum is exact. Each is scaled and added to the result in turn.
#pragma once

#include <type_traits>

#include "kernels/integer_panels.h"
#include "kernels/prefetch.h"
#include "kernels/token_kernels.h"
#include "platform/masks.h"
#include "platform/products.h"

namespace ot {
namespace {

// A block's integer sums and the running float sums each take two vectors for each row. With 16
// registers, the latter stay in memory.
constexpr size_t kBlockRows = kTileVectors == 4 ? 6 : 4;
// For more rows than this, 4-bit values are unpacked once, a stretch that stays in L1 at a time.
constexpr size_t kMostPackedRows = 3 * kBlockRows, kStretchDepth = 768;

enum class Form { kPacked, kUnpacked, kBytes };

// Some blocks of a panel, and all that their product needs.
struct Stretch {
  const IntegerLayout& layout;
  const IntegerTile& tile;
  PanelBlocks weight;
  size_t first, count;
  Floats (*carried)[2];  // each row's sums, from one stretch to the next
  Prefetcher prefetcher;
};

template <Form F>
[[gnu::always_inline]] inline Ints FourValues(const uint8_t* values, size_t four, size_t vector) {
  if (F != Form::kPacked) return NumberOf<Ints>(values, four, vector);
  return Ints(NumberOf<Unsigned>(values, four / 2, vector) >> four % 2 * 4 & 0x0f0f0f0f);
}

// Adds the products of a depth of 16.
template <Form F, int Four = 0, class Sums, size_t Rows>
[[gnu::always_inline]] inline void AddSixteen(Sums (&sums)[Rows][2], const uint8_t* a,
                                              size_t stride, const uint8_t* values) {
  const Ints weights[2] = {FourValues<F>(values, Four, 0), FourValues<F>(values, Four, 1)};
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    const uint8_t* const own = a + row * stride;
    const Ints left = kDotsByLane ? Load<Ints>(own) : SplatInt(Load<int32_t>(own + 4 * Four));
#pragma GCC unroll 2
    for (size_t v = 0; v < 2; ++v) {
      if constexpr (F != Form::kBytes && !kDotsByLane) {
        sums[row][v] = AddSmall(sums[row][v], weights[v], left);
      } else if constexpr (kDotsByLane && std::is_same_v<Sums, Ints>) {
        sums[row][v] = DotLane<Four>(sums[row][v], left, weights[v]);
      } else {
        sums[row][v] = AddLarge(sums[row][v], weights[v], left);
      }
    }
  }
  if constexpr (Four < 3) AddSixteen<F, Four + 1>(sums, a, stride, values);
}

// What the zero points add to a block's sums. A row stores it for a zero point of 8.
template <Form F, bool HasZeros>
[[gnu::always_inline]] inline Ints Correction(const uint8_t* numbers, Ints zeros) {
  const Ints for_eight = SplatInt(Load<int32_t>(numbers + offsetof(RowBlock, correction)));
  constexpr int32_t kShort = F == Form::kBytes ? kLargeShortBy : 0;
  const Ints for_one = for_eight >> 3;
  if (HasZeros) return kShort ? (zeros - kShort) * for_one : ShortProducts(zeros, for_one);
  return F == Form::kBytes ? for_eight * ((128 - kShort) / 8) : for_eight;
}

// `Step` divides the depth of a block.
template <size_t Rows, Form F, bool HasZeros, size_t Step>
[[gnu::noinline]] void MultiplyBlockRows(Stretch& stretch, size_t top) {
  using Sums = std::conditional_t<F == Form::kBytes, Ints, SmallSums>;
  constexpr bool kWidens = !std::is_same_v<Sums, Ints>;
  constexpr size_t kSixteenBytes = (F == Form::kPacked ? 2 : 4) * kGroupBytes;
  const size_t block = Step == 32 ? Step : stretch.layout.block, stride = stretch.tile.in_stride;
  const PanelBlocks weight = stretch.weight;
  const uint8_t *a = stretch.tile.in + top * stride, *values = weight.values;
  const uint8_t* numbers = a + stretch.layout.blocks * block + stretch.first * sizeof(RowBlock);
  a += stretch.first * block;
  Prefetcher prefetcher = stretch.prefetcher;
  PrefetchResults(stretch.tile, top, Rows);

  Floats results[Rows][2];
#pragma GCC unroll 12
  for (size_t i = 0; i < 2 * Rows; ++i) {
    results[i / 2][i % 2] = stretch.first ? stretch.carried[top + i / 2][i % 2] : Floats{};
  }
  for (size_t i = 0, count = stretch.count; i < count; ++i, numbers += sizeof(RowBlock)) {
    prefetcher.Step();
    Ints sums[Rows][2];
    const auto corrections = [&](size_t row, size_t v) __attribute__((always_inline)) {
      return Correction<F, HasZeros>(numbers + row * stride,
                                     HasZeros ? weight.Zeros(i, v) : Ints{});
    };
#pragma GCC unroll 12
    for (size_t j = 0; j < 2 * Rows; ++j) {
      sums[j / 2][j % 2] = kWidens ? Ints{} : corrections(j / 2, j % 2);
    }
    for (size_t k = 0; k < block; k += Step, a += Step, values += Step / 16 * kSixteenBytes) {
      if constexpr (kWidens) {
        Sums small[Rows][2] = {};
        AddSixteen<F>(small, a, stride, values);
        if (Step == 32) AddSixteen<F>(small, a + 16, stride, values + kSixteenBytes);
#pragma GCC unroll 12
        for (size_t j = 0; j < 2 * Rows; ++j) sums[j / 2][j % 2] += Widened(small[j / 2][j % 2]);
      } else {
        AddSixteen<F>(sums, a, stride, values);
        if (Step == 32) AddSixteen<F>(sums, a + 16, stride, values + kSixteenBytes);
      }
    }
    const Floats scales[2] = {weight.Scales(i, 0), weight.Scales(i, 1)};
#pragma GCC unroll 12
    for (size_t j = 0; j < 2 * Rows; ++j) {
      const size_t row = j / 2, v = j % 2;
      const Ints exact = kWidens ? sums[row][v] + corrections(row, v) : sums[row][v];
      const Floats scale = Load<float>(numbers + row * stride) * scales[v];
      results[row][v] = MultiplyAdd(ToFloats(exact), scale, results[row][v]);
    }
  }
  stretch.prefetcher = prefetcher;
  const IntegerTile tile = stretch.tile;
  const bool last = stretch.first + stretch.count == stretch.layout.blocks;
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    if (last) {
      StoreRow(tile, top + row, results[row][0], results[row][1]);
    } else {
      stretch.carried[top + row][0] = results[row][0];
      stretch.carried[top + row][1] = results[row][1];
    }
  }
}

// Tiles of 6, 4, 2 and 1 rows.
template <Form F, bool HasZeros, size_t Step, size_t Rows = kBlockRows>
void MultiplyTiles(Stretch& stretch, size_t top = 0) {
  for (; top + Rows <= stretch.tile.rows; top += Rows) {
    MultiplyBlockRows<Rows, F, HasZeros, Step>(stretch, top);
  }
  if constexpr (Rows > 1) MultiplyTiles<F, HasZeros, Step, (Rows > 2 ? Rows - 2 : 1)>(stretch, top);
}

template <Form F>
void MultiplyStretch(Stretch& stretch) {
  const bool has_zeros = stretch.layout.has_zeros;
  if (F != Form::kBytes && stretch.layout.block == 32) {
    constexpr size_t kStep = F == Form::kBytes ? 16 : 32;
    return has_zeros ? MultiplyTiles<F, true, kStep>(stretch)
                     : MultiplyTiles<F, false, kStep>(stretch);
  }
  has_zeros ? MultiplyTiles<F, true, 16>(stretch) : MultiplyTiles<F, false, 16>(stretch);
}

void MultiplyBlocks(const IntegerLayout& layout, const IntegerTile& tile) {
  const size_t blocks = layout.blocks, tiles = (tile.rows + kBlockRows - 1) / kBlockRows;
  Floats carried[kMostIntegerRows][2];
  Stretch stretch{layout, tile,    {layout, tile.panel, tile.narrow, 0}, 0,
                  blocks, carried, {tile.upcoming, tiles * blocks}};
  if (layout.bits == 8) return MultiplyStretch<Form::kBytes>(stretch);
  if (tile.rows <= kMostPackedRows) return MultiplyStretch<Form::kPacked>(stretch);

  Ints unpacked[kStretchDepth / 4][2];
  for (; stretch.first < blocks; stretch.first += stretch.count) {
    stretch.count = Min(kStretchDepth / layout.block, blocks - stretch.first);
    stretch.weight = {layout, tile.panel, tile.narrow, stretch.first};
    const uint8_t* const packed = stretch.weight.values;
    for (size_t eight = 0, stop = stretch.count * layout.block / 8; eight < stop; ++eight) {
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        unpacked[2 * eight + i / 2][i % 2] =
            FourValues<Form::kPacked>(packed + eight * kGroupBytes, i / 2, i % 2);
      }
    }
    stretch.weight.values = reinterpret_cast<const uint8_t*>(unpacked);
    MultiplyStretch<Form::kUnpacked>(stretch);
  }
}

}  // namespace
}  // namespace ot
