// The register-blocked matrix multiplication.
#pragma once

#include "kernels/kernels.h"
#include "kernels/prefetch.h"
#include "kernels/vector.h"
#include "platform/masks.h"

namespace ot {
namespace {

// Six rows of a (9 KiB) stay in L1 while a block of b (384 KiB) streams from L2.
constexpr size_t kBlockDepth = 384, kBlockColumns = 256;

// The depth from one prefetch to the next.
constexpr size_t kPrefetchDepth = 8;

// Only with `FewRows` does it heed `b_stride`, `prefetcher` and Earlier::kContinued.
template <size_t Rows, bool FewRows>
void MultiplyTile(const float* a, size_t a_stride, const float* b, size_t b_stride, float* c,
                  size_t c_stride, size_t depth, Earlier earlier, Prefetcher* prefetcher) {
  Floats sums[Rows][kTileVectors] = {};
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
    for (size_t column = 0; column < kPanelColumns; column += 16) {
      __builtin_prefetch(c + row * c_stride + column, 1);
    }
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) {
      if (FewRows && earlier == Earlier::kContinued) {
        sums[row][v] = Load<Floats>(c + row * c_stride + v * kLanes);
      }
    }
  }
#pragma GCC unroll 2
  for (size_t k = 0; k < depth; ++k, b += FewRows ? b_stride : kPanelColumns) {
    if (FewRows && k % kPrefetchDepth == 0) prefetcher->Step();
    Floats right[kTileVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) right[v] = Load<Floats>(b + v * kLanes);
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const Floats left = Splat(a[row * a_stride + k]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kTileVectors; ++v) {
        sums[row][v] = MultiplyAdd(left, right[v], sums[row][v]);
      }
    }
  }
#pragma GCC unroll 6
  for (size_t row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (size_t v = 0; v < kTileVectors; ++v) {
      float* to = c + row * c_stride + v * kLanes;
      Store(to, earlier == Earlier::kAdded ? sums[row][v] + Load<Floats>(to) : sums[row][v]);
    }
  }
}

template <bool FewRows>
void MultiplyRows(const float* a, size_t a_stride, const float* b, size_t b_stride, float* c,
                  size_t c_stride, size_t rows, size_t depth, size_t columns, Earlier earlier,
                  Prefetcher* prefetcher = nullptr) {
  static constexpr decltype(&MultiplyTile<1, FewRows>) kTiles[kTileRows] = {
      MultiplyTile<1, FewRows>, MultiplyTile<2, FewRows>, MultiplyTile<3, FewRows>,
      MultiplyTile<4, FewRows>, MultiplyTile<5, FewRows>, MultiplyTile<6, FewRows>};
  if (columns == kPanelColumns) {
    return kTiles[rows - 1](a, a_stride, b, b_stride, c, c_stride, depth, earlier, prefetcher);
  }
  float edge[kTileRows][kPanelColumns];
  const bool adds = earlier == Earlier::kAdded;
  for (size_t row = 0; earlier == Earlier::kContinued && row < rows; ++row) {
    for (size_t i = 0; i < kPanelColumns; ++i)
      edge[row][i] = i < columns ? c[row * c_stride + i] : 0;
  }
  kTiles[rows - 1](a, a_stride, b, b_stride, edge[0], kPanelColumns, depth,
                   adds ? Earlier::kReplaced : earlier, prefetcher);
  for (size_t row = 0; row < rows; ++row, c += c_stride) {
    for (size_t i = 0; i < columns; ++i) c[i] = adds ? c[i] + edge[row][i] : edge[row][i];
  }
}

inline void Multiply(const float* a, size_t a_stride, Panels b, float* c, size_t c_stride,
                     size_t rows, size_t depth, size_t columns, bool accumulate) {
  for (size_t first = 0; first < columns; first += kBlockColumns) {
    const size_t last = Min(columns, first + kBlockColumns);
    for (size_t k = 0; k < depth; k += kBlockDepth) {
      for (size_t row = 0; row < rows; row += kTileRows) {
        for (size_t column = first; column < last; column += kPanelColumns) {
          MultiplyRows<false>(a + row * a_stride + k, a_stride,
                              b.data + column / kPanelColumns * b.stride + k * kPanelColumns,
                              kPanelColumns, c + row * c_stride + column, c_stride,
                              Min(kTileRows, rows - row), Min(kBlockDepth, depth - k),
                              Min(kPanelColumns, last - column),
                              accumulate || k > 0 ? Earlier::kAdded : Earlier::kReplaced);
        }
      }
    }
  }
}

}  // namespace
}  // namespace ot
