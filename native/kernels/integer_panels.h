// The panels of a quantized weight, which product_kernels.h describes: making and reading them.
#pragma once

#include "kernels/integers.h"
#include "kernels/layout.h"
#include "kernels/product_kernels.h"
#include "platform/products.h"

namespace ot {
namespace {

constexpr size_t kWholeHeader = 3 * kGroupBytes;

template <class T>
inline T NumberOf(const uint8_t* numbers, size_t which, size_t vector) {
  return Load<T>(numbers + which * kGroupBytes + vector * sizeof(T));
}

inline size_t ValueBytes(const IntegerLayout& layout) { return layout.block * layout.bits / 8; }

// A panel of blocks, from one of its blocks on.
struct PanelBlocks {
  PanelBlocks(const IntegerLayout& layout, const uint8_t* panel, bool narrow, size_t first)
      : narrow(narrow),
        scales(panel + (narrow ? (layout.blocks + first) * sizeof(Ints) : first * kGroupBytes)),
        values(panel + layout.blocks * kGroupBytes + first * ValueBytes(layout) * kIntegerColumns),
        zeros(values + ((layout.blocks - first) * ValueBytes(layout) + first) * kIntegerColumns) {}

  [[gnu::always_inline]] Floats Scales(size_t block, size_t vector) const {
    if (!narrow) return NumberOf<Floats>(scales, block, vector);
    const auto both = Load<Unsigned>(scales + block * sizeof(Ints));
    return Floats(vector ? both & 0xffff0000 : both << 16);
  }

  [[gnu::always_inline]] Ints Zeros(size_t block, size_t vector) const {
    return Widen(zeros + block * kIntegerColumns + vector * kLanes, float{});
  }

  bool narrow;
  const uint8_t *scales, *values, *zeros;
};

// The results of many rows do not stay in cache, so their lines are fetched during the arithmetic.
[[gnu::always_inline]] inline void PrefetchResults(const IntegerTile& tile, size_t top,
                                                   size_t rows) {
#pragma GCC unroll 6
  for (size_t row = 0; row < rows; ++row) {
    const float* const out = tile.out + (top + row) * tile.out_stride;
    for (size_t column = 0; column < kIntegerColumns; column += 16)
      __builtin_prefetch(out + column, 1);
  }
}

[[gnu::always_inline]] inline void StoreRow(const IntegerTile& tile, size_t row, Floats first,
                                            Floats second) {
  float* const out = tile.out + row * tile.out_stride;
  if (__builtin_expect(tile.columns == kIntegerColumns, true)) {
    if (tile.bias) {
      // A product must not be fused with this addition, which the edge below rounds on its own.
      first = Settled(first) + Load<Floats>(tile.bias);
      second = Settled(second) + Load<Floats>(tile.bias + kLanes);
    }
    Store(out, first);
    return Store(out + kLanes, second);
  }
  float edge[kIntegerColumns];
  Store(edge, first);
  Store(edge + kLanes, second);
#pragma GCC unroll 1
  for (size_t i = 0; i < tile.columns; ++i) out[i] = tile.bias ? edge[i] + tile.bias[i] : edge[i];
}

// From `groups` groups of each column in one piece, to those of all columns side by side.
void TransposeGroups(const void* columns, size_t groups, uint8_t* out) {
  const auto* const in = static_cast<const float*>(columns);
  auto* const to = reinterpret_cast<float*>(out);
  if (groups < kLanes) return Transpose(in, groups, kIntegerColumns, groups, to, kIntegerColumns);
  for (size_t column = 0; column < kIntegerColumns; column += kLanes) {
    for (size_t next = 0; next < groups; next += kLanes) {
      const size_t group = Min(next, groups - kLanes);  // the last square overlaps its neighbour
      TransposeSquare<Floats>(in + column * groups + group, groups,
                              to + group * kIntegerColumns + column, kIntegerColumns);
    }
  }
}

void LayOutBlocks(const IntegerLayout& layout, const StoredBlocks& stored, uint8_t* panel) {
  const size_t blocks = layout.blocks, groups = blocks * ValueBytes(layout) / 4;
  uint8_t* const values = panel + blocks * kGroupBytes;
  uint8_t* const zeros = values + groups * kGroupBytes;
  TransposeGroups(stored.scales, blocks, panel);
  TransposeGroups(stored.values, groups, values);
  for (size_t group = 0; layout.bits == 8 && group < groups; group += 2) {
    for (size_t v = 0; v < 2; ++v) {
      const Unsigned first = NumberOf<Unsigned>(values, group, v) ^ kShortBy * 0x01010101u,
                     second = NumberOf<Unsigned>(values, group + 1, v) ^ kShortBy * 0x01010101u;
      const auto evens = [](Unsigned low, Unsigned high) {
        low &= 0x00ff00ff, high &= 0x00ff00ff;
        return ((low | low >> 8) & 0xffff) | (high | high >> 8) << 16;
      };
      uint8_t* const to = values + group * kGroupBytes + v * sizeof(Ints);
      Store(to, evens(first, second));
      Store(to + kGroupBytes, evens(first >> 8, second >> 8));
    }
  }
  const size_t each = (blocks * layout.bits + 7) / 8;
  for (size_t i = 0; layout.has_zeros && i < each; ++i) {
    uint8_t bytes[kIntegerColumns];
    for (size_t j = 0; j < kIntegerColumns; ++j) bytes[j] = stored.zeros[j * each + i];
    uint8_t* const to = zeros + i * (8 / layout.bits) * kIntegerColumns;
    for (size_t j = 0; j < kIntegerColumns; ++j)
      to[j] = layout.bits == 8 ? bytes[j] : bytes[j] & 15;
    if (layout.bits == 8 || 2 * i + 1 == blocks) continue;
    for (size_t j = 0; j < kIntegerColumns; ++j) to[kIntegerColumns + j] = bytes[j] >> 4;
  }
}

inline bool IsZero(Ints values) {
  return !Fold(values, [](Ints a, Ints b) { return a | b; });
}

// A symmetric scale is a weight over a power of two, and many models are trained in bfloat16.
bool NarrowScales(const IntegerLayout& layout, uint8_t* panel) {
  Ints bits = {};
  for (size_t i = 0; i < 2 * layout.blocks; ++i) bits |= Load<Ints>(panel + i * sizeof(Ints));
  if (!IsZero(bits & 0xffff)) return false;
  for (size_t i = layout.blocks; i-- > 0;) {
    Store(panel + (layout.blocks + i) * sizeof(Ints),
          NumberOf<Unsigned>(panel, i, 0) >> 16 | NumberOf<Unsigned>(panel, i, 1));
  }
  return true;
}

bool FinishWhole(const IntegerLayout& layout, uint8_t* panel) {
  Bytes large = {};
  Ints sums[2] = {};
  for (size_t group = 0; group < layout.block / 4; ++group) {
#pragma GCC unroll 2
    for (size_t v = 0; v < 2; ++v) {
      const auto bytes = NumberOf<Bytes>(panel + kWholeHeader, group, v);
      large |= (bytes < -64) | (bytes > 64);
      sums[v] = Dot<true>(sums[v], SplatInt(0x01010101), Ints(bytes));
    }
  }
  Store(panel, sums[0] * -128);
  Store(panel + sizeof(Ints), sums[1] * -128);
  return IsZero(Ints(large));
}

void Interleave(const uint8_t* const rows[4], size_t columns, uint8_t flip, uint8_t* out) {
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

void LayOutColumns(const IntegerLayout& layout, const uint8_t* columns, uint8_t flip,
                   uint8_t* out) {
  TransposeGroups(columns, layout.block / 4, out);
  for (size_t i = 0; flip && i < layout.block * kIntegerColumns; i += sizeof(Ints)) {
    Store(out + i, Load<Unsigned>(out + i) ^ flip * 0x01010101u);
  }
}

}  // namespace
}  // namespace ot
