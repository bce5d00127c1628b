// Scaled dot-product attention, tiled with a running softmax: the score matrix never exists.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/kernels.h"
#include "system/thread_pool.h"

namespace ot {

// A matrix in memory. Strides count elements, and are 0 along a broadcast axis.
template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t row_stride = 0, column_stride = 0;
};

// out = softmax(score) * value, where score = (keep ? scale * query * key : 0) + add.
// Query, value and out have a column stride of 1; key has one of its two strides 1.
struct AttentionHead {
  MatrixView<const float> query;  // [queries, depth]
  MatrixView<const float> key;    // [depth, keys]
  MatrixView<const float> value;  // [keys, width]
  MatrixView<const float> add;    // [queries, keys], or null
  MatrixView<const bool> keep;    // [queries, keys], or null
  MatrixView<float> out;          // [queries, width]
};

struct Attention {
  size_t queries, keys, depth, width;
  float scale;
  // Softmax gives NaN for a query that may see no key, and for one with a NaN score.
  bool masked_to_zero, nan_to_zero;
  std::vector<AttentionHead> heads;
};

void Attend(const Attention& attention, const Kernels& kernels, ThreadPool& pool);

}  // namespace ot
