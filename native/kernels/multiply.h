// The register-blocked matrix multiplication.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

// Six rows of a (9 KiB) stay in L1 while a block of b (384 KiB) streams from L2.
constexpr size_t kBlockDepth = 384, kBlockColumns = 256;

template <size_t Rows>
void MultiplyTile(const float* a, size_t a_stride, const float* b, float* c, size_t c_stride,
                  size_t depth, bool accumulate) {
  Floats sums[Rows][kTileVectors] = {};
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    for (size_t column = 0; column < kPanelColumns; column += 16) {
      __builtin_prefetch(c + row * c_stride + column, 1);
    }
  }
#pragma GCC unroll 2
  for (size_t k = 0; k < depth; ++k, b += kPanelColumns) {
    Floats right[kTileVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) right[v] = Load<Floats>(b + v * kLanes);
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const Floats left = Splat(a[row * a_stride + k]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kTileVectors; ++v) sums[row][v] += left * right[v];
    }
  }
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) {
      float* to = c + row * c_stride + v * kLanes;
      Store(to, accumulate ? sums[row][v] + Load<Floats>(to) : sums[row][v]);
    }
  }
}

void MultiplyRows(const float* a, size_t a_stride, const float* b, float* c, size_t c_stride,
                  size_t rows, size_t depth, size_t columns, bool accumulate) {
  static constexpr decltype(&MultiplyTile<1>) kTiles[kTileRows] = {
      MultiplyTile<1>, MultiplyTile<2>, MultiplyTile<3>,
      MultiplyTile<4>, MultiplyTile<5>, MultiplyTile<6>};
  if (columns == kPanelColumns) {
    return kTiles[rows - 1](a, a_stride, b, c, c_stride, depth, accumulate);
  }
  float edge[kTileRows][kPanelColumns];
  kTiles[rows - 1](a, a_stride, b, edge[0], kPanelColumns, depth, false);
  for (size_t row = 0; row < rows; ++row, c += c_stride) {
    for (size_t i = 0; i < columns; ++i) c[i] = accumulate ? c[i] + edge[row][i] : edge[row][i];
  }
}

void Multiply(const float* a, size_t a_stride, Panels b, float* c, size_t c_stride, size_t rows,
              size_t depth, size_t columns, bool accumulate) {
  for (size_t first = 0; first < columns; first += kBlockColumns) {
    const size_t last = Min(columns, first + kBlockColumns);
    for (size_t k = 0; k < depth; k += kBlockDepth) {
      for (size_t row = 0; row < rows; row += kTileRows) {
        for (size_t column = first; column < last; column += kPanelColumns) {
          MultiplyRows(a + row * a_stride + k, a_stride,
                       b.data + column / kPanelColumns * b.stride + k * kPanelColumns,
                       c + row * c_stride + column, c_stride, Min(kTileRows, rows - row),
                       Min(kBlockDepth, depth - k), Min(kPanelColumns, last - column),
                       accumulate || k > 0);
        }
      }
    }
  }
}

}  // namespace
}  // namespace ot
