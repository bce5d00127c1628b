// Moving elements about: transposition, and the panel layout.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

constexpr size_t kSquare = kLanes < 8 ? 4 : 8;
using SquareLine = float __attribute__((vector_size(4 * kSquare)));

// The lanes of `a` and `b` in turn, from `First` on.
template <size_t First, class Line, size_t... Lane>
inline Line Zipped(Line a, Line b, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * sizeof...(Lane))...);
}

// Each round interleaves line i with line i + half. After log2(kSide) rounds that is a transpose.
template <class Line = SquareLine, size_t kSide = sizeof(Line) / sizeof(float)>
inline void TransposeSquare(const float* in, size_t in_stride, float* out, size_t out_stride) {
  Line lines[kSide], next[kSide];
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) lines[i] = Load<Line>(in + i * in_stride);
#pragma GCC unroll 4
  for (size_t round = 1; round < kSide; round *= 2) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kSide / 2; ++i) {
      const Line a = lines[i], b = lines[i + kSide / 2];
      next[2 * i] = Zipped<0>(a, b, std::make_index_sequence<kSide>());
      next[2 * i + 1] = Zipped<kSide / 2>(a, b, std::make_index_sequence<kSide>());
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) lines[i] = next[i];
  }
#pragma GCC unroll 16
  for (size_t i = 0; i < kSide; ++i) Store(out + i * out_stride, lines[i]);
}

void Transpose(const float* in, size_t in_stride, size_t rows, size_t columns, float* out,
               size_t out_stride) {
  const size_t whole_rows = rows / kSquare * kSquare, whole_columns = columns / kSquare * kSquare;
  for (size_t column = 0; column < whole_columns; column += kSquare) {
    for (size_t row = 0; row < whole_rows; row += kSquare) {
      TransposeSquare(in + row * in_stride + column, in_stride, out + column * out_stride + row,
                      out_stride);
    }
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      Store(out + column * out_stride + row, Load<uint32_t>(in + row * in_stride + column));
    }
  }
}

inline void Pack(const float* b, size_t stride, size_t depth, size_t columns, Panels out) {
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

inline void PackTransposed(const float* b, size_t stride, size_t depth, size_t columns,
                           Panels out) {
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
