// The inner loops of dense layers. They work on tiles, which hold each column's rows side by side.
//
// A lane is a row. All lanes compute alike, so a row has the same bits wherever it lies in a tile.
#pragma once

#include <cstddef>
#include <type_traits>

namespace ot {

// A tile's rows are padded to a multiple of this, which is whole vectors in any instruction set.
constexpr size_t kPaddedRows = 16;

// The first eight are the kinds of `Operation`.
enum class Function {
  kAdd,
  kMultiply,
  kDivide,
  kReplace,
  kIndicate,
  kRound,
  kLog,
  kLogOfNext,
  kSubtractFrom,
  kGreater,
  kReciprocal,
  kExp,
  kTanh,
  kRelu,
  kCount
};

// The numbers that pass. Both ends are included.
template <class T>
struct Interval {
  T least, greatest;
  bool takes_nan;
};

template <class T>
struct Tile {
  T* data;
  size_t stride;  // elements from one column to the next

  T* operator[](size_t column) const { return data + column * stride; }
};

// out[j] = the sum over k of weights[j * weight_stride + k] * in[k], plus biases[j]. Without biases
// it is added to out[j].
template <class T>
struct Product {
  const T *weights, *biases;
  size_t weight_stride, depth, width;
  bool relu;
};

// Only `inside`, `read`, `weigh`, `convert` and `transpose` take rows that are not padded.
template <class T>
struct TileKernels {
  using Other = std::conditional_t<std::is_same_v<T, float>, double, float>;

  bool (*inside)(const void* values, size_t count, Interval<T> interval);
  // As `inside`, and out = values + offset, with padding. As many bytes at `next` are prefetched.
  bool (*read)(const void* values, size_t rows, Interval<T> interval, T offset, const void* next,
               T* out);
  // As `read`, but it adds weight * (values + offset) to the sums.
  bool (*weigh)(const void* values, size_t rows, Interval<T> interval, T offset, const void* next,
                T weight, T* sums);
  void (*convert)(const void* values, size_t rows, Other* out);
  // From rows whose columns lie side by side. What is likely to come next is prefetched.
  void (*transpose)(const std::byte* values, ptrdiff_t row_bytes, size_t rows, size_t columns,
                    Tile<T> out);
  void (*map)(Function function, T operand, T low, T high, const T* in, size_t rows, T* out);
  void (*multiply)(const Product<T>& product, Tile<T> in, size_t rows, Tile<T> out);
  void (*softmax)(Tile<T> in, size_t columns, size_t rows, Tile<T> out);
  // The position of each row's first largest column.
  void (*find_best)(Tile<T> in, size_t columns, size_t rows, T* out);
};

struct DenseKernels {
  TileKernels<float> floats;
  TileKernels<double> doubles;
};

template <class T>
const TileKernels<T>& KernelsFor(const DenseKernels& kernels) {
  if constexpr (std::is_same_v<T, float>) {
    return kernels.floats;
  } else {
    return kernels.doubles;
  }
}

}  // namespace ot
