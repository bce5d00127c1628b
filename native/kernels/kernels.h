// The inner loops, as one table of functions per instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/token_kernels.h"
#include "kernels/tree_kernels.h"

namespace ot {

struct DenseKernels;
struct PagedKernels;
struct ProductKernels;
struct ShapKernels;

// How a weight's elements are stored. The values are ONNX's TensorProto.DataType.
enum class Storage { kFloat32 = 1, kUint8 = 2, kInt8 = 3, kFloat16 = 10, kBfloat16 = 16 };

enum class Activation {
  kNone,
  kRelu,
  kGelu,
  kTanhGelu,
  kSilu,
  kSigmoid,
  kTanh,
  kQuickGelu,
  kCount
};

// The right-hand side of a multiplication is laid out in panels: each holds `panel_columns`
// columns, row after row, so that the innermost loop reads memory in order. The last one is padded
// with zeros.
struct Panels {
  float* data;
  size_t stride;  // floats from one panel to the next
};

struct Kernels {
  const char* name;
  size_t panel_columns;

  // c[rows, columns] = a[rows, depth] * b, plus c's old value if `accumulate`.
  void (*multiply)(const float* a, size_t a_stride, Panels b, float* c, size_t c_stride,
                   size_t rows, size_t depth, size_t columns, bool accumulate);
  // Lay out b[depth, columns], or its transpose b[columns, depth], as panels.
  void (*pack)(const float* b, size_t stride, size_t depth, size_t columns, Panels out);
  void (*pack_transposed)(const float* b, size_t stride, size_t depth, size_t columns, Panels out);
  // out[column, row] = in[row, column], for any 4-byte elements.
  void (*transpose)(const float* in, size_t in_stride, size_t rows, size_t columns, float* out,
                    size_t out_stride);
  void (*to_float32)(const void* in, Storage storage, size_t count, float* out);
  // Rounds to float32, and tells whether no magnitude reaches `bound`. NaN passes.
  bool (*round_doubles)(const void* doubles, size_t count, float bound, float* out);
  // out[row, column] = (in[row, column] - offsets[column]) * scales[column], both contiguous.
  void (*scale_columns)(const float* in, size_t rows, size_t columns, const float* offsets,
                        const float* scales, float* out);
  // One step of a running softmax: turns scale * scores into exp(scale * scores - largest), updates
  // the row's `largest` and `sum`, and returns the factor that corrects what was summed before.
  float (*softmax_step)(float* scores, size_t count, float scale, float* largest, float* sum);
  void (*activate)(Activation activation, float* values, size_t count);
  const TreeKernels* trees;
  const TokenKernels* tokens;
  const DenseKernels* dense;
  const ShapKernels* shap;
  const ProductKernels* products;
  const PagedKernels* paged;
};

// The kernel sets that this processor can run, fastest first; null past the last.
const Kernels* AvailableKernels(size_t rank);
inline const Kernels& BestKernels() { return *AvailableKernels(0); }

}  // namespace ot
