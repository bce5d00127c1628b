// The panels of a quantized weight, which product_kernels.h describes: making and reading them.
#pragma once

#include "kernels/integers.h"
#include "kernels/layout.h"
#include "kernels/prefetch.h"
#include "kernels/product_kernels.h"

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

[[gnu::always_inline]] inline void StoreRow(const IntegerTile& tile, size_t row, Floats first,
                                            Floats second) {
  float* const out = tile.out + row * tile.out_stride;
  if (__builtin_expect(tile.columns == kIntegerColumns, true)) {
    if (tile.bias) {
      // A product must not be fused with this addition, which the edge below rounds on its own.
      Floats rounded[2] = {first, second};
      asm("" : "+m"(rounded));
      first = rounded[0] + Load<Floats>(tile.bias);
      second = rounded[1] + Load<Floats>(tile.bias + kLanes);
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
  uint8_t *const values = panel + blocks * kGroupBytes, *const zeros =
                                                            values + groups * kGroupBytes;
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

// The values of one group, as rows that lie `step` apart in a float32 panel.
template <size_t Bits>
[[gnu::always_inline]] inline void ExpandGroup(Unsigned group, Ints zeros, Floats scales,
                                               float* out, size_t step) {
  // With these bits set, a small whole number reads as a float of 2^23 more.
  constexpr uint32_t kLarge = 0x4b000000;
  const Floats offsets = ToFloats(zeros) + 0x1p23f;
#pragma GCC unroll 8
  for (size_t i = 0; i < 32 / Bits; ++i) {
    const Floats values = Floats((group >> Bits * i & ((1 << Bits) - 1)) | kLarge);
    Store(out + i * step * kPanelColumns, (values - offsets) * scales);
  }
}

void Expand(const IntegerLayout& layout, const uint8_t* panel, bool narrow, size_t first,
            size_t depth, float* out, Upcoming upcoming) {
  if (layout.whole) {
    Prefetcher prefetcher(upcoming, (depth + 3) / 4);
    for (size_t k = 0; k < depth; k += 4, out += 4 * kPanelColumns) {
      prefetcher.Step();
      for (size_t v = 0; v < 2; ++v) {
        const auto group = NumberOf<Unsigned>(panel + kWholeHeader, (first + k) / 4, v);
        ExpandGroup<8>(group ^ 0x80808080, NumberOf<Ints>(panel, 2, v) + 128,
                       NumberOf<Floats>(panel, 1, v), out + v * kLanes, 1);
      }
    }
    return;
  }
  const PanelBlocks blocks(layout, panel, narrow, 0);
  const size_t shift = __builtin_ctzll(layout.block), bits = layout.bits;
  const bool has_zeros = layout.has_zeros;
  Prefetcher prefetcher(upcoming, (depth + 7) / 8);
  for (size_t k = first; k < first + depth; k += 8, out += 8 * kPanelColumns) {
    prefetcher.Step();
#pragma GCC unroll 2
    for (size_t v = 0; v < 2; ++v) {
      const Floats scales = blocks.Scales(k >> shift, v);
      const Ints zeros = has_zeros ? blocks.Zeros(k >> shift, v) : SplatInt(1 << (bits - 1));
      float* const to = out + v * kLanes;
      if (bits == 4) {
        ExpandGroup<4>(NumberOf<Unsigned>(blocks.values, k / 8, v), zeros, scales, to, 1);
        continue;
      }
      for (size_t odd = 0; odd < 2; ++odd) {
        const auto group = NumberOf<Unsigned>(blocks.values, k / 4 + odd, v);
        ExpandGroup<8>(group ^ kShortBy * 0x01010101u, zeros, scales, to + odd * kPanelColumns, 2);
      }
    }
  }
}

}  // namespace
}  // namespace ot
