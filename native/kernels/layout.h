// Moving elements about: transposition, and the panel layout.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

using Four = float __attribute__((vector_size(16)));

inline void TransposeFourByFour(const float* in, size_t in_stride, float* out, size_t out_stride) {
  const Four a = Load<Four>(in), b = Load<Four>(in + in_stride);
  const Four c = Load<Four>(in + 2 * in_stride), d = Load<Four>(in + 3 * in_stride);
  const Four ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  const Four ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  const Four cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  const Four cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  Store(out, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
  Store(out + out_stride, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
  Store(out + 2 * out_stride, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
  Store(out + 3 * out_stride, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
}

void Transpose(const float* in, size_t in_stride, size_t rows, size_t columns, float* out,
               size_t out_stride) {
  const size_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (size_t column = 0; column < whole_columns; column += 4) {
    for (size_t row = 0; row < whole_rows; row += 4) {
      TransposeFourByFour(in + row * in_stride + column, in_stride, out + column * out_stride + row,
                          out_stride);
    }
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      Store(out + column * out_stride + row, Load<uint32_t>(in + row * in_stride + column));
    }
  }
}

void Pack(const float* b, size_t stride, size_t depth, size_t columns, Panels out) {
  for (size_t first = 0; first < columns; first += kPanelColumns, out.data += out.stride) {
    const size_t width = Min(kPanelColumns, columns - first);
    for (size_t k = 0; k < depth; ++k) {
      const float* from = b + k * stride + first;
      float* to = out.data + k * kPanelColumns;
      if (width == kPanelColumns) {
        for (size_t i = 0; i < kPanelColumns; i += kLanes) Store(to + i, Load<Floats>(from + i));
      } else {
        for (size_t i = 0; i < kPanelColumns; ++i) to[i] = i < width ? from[i] : 0;
      }
    }
  }
}

void PackTransposed(const float* b, size_t stride, size_t depth, size_t columns, Panels out) {
  for (size_t first = 0; first < columns; first += kPanelColumns, out.data += out.stride) {
    const size_t width = Min(kPanelColumns, columns - first);
    if (width < kPanelColumns) __builtin_memset(out.data, 0, depth * kPanelColumns * sizeof(float));
    // Sixteen rows at a time fill whole cache lines without keeping many of b's in flight.
    for (size_t i = 0; i < width; i += 16) {
      Transpose(b + (first + i) * stride, stride, Min(16, width - i), depth, out.data + i,
                kPanelColumns);
    }
  }
}

}  // namespace
}  // namespace ot
