// A native step, as a program for a few rows runs it. It calls the same code as a batch does.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "ops/features.h"

namespace ot {

struct RowStep {
  // A row-major matrix without gaps.
  struct Output {
    NumberType type;
    size_t width;
  };
  using Inputs = std::vector<Matrix>;
  using Outputs = std::byte* const*;

  std::vector<Output> outputs;
  double row_nanoseconds;  // a rough figure, which decides whether it runs under the GIL
  // It touches no Python object. Each input has `rows` rows, of any type and width. It throws
  // std::logic_error for inputs that it does not take.
  std::function<void(const Inputs& inputs, size_t rows, Outputs outputs)> run;
};

constexpr size_t kMostFewRows = 64;

template <class T>
constexpr NumberType kTypeOf = {std::is_floating_point_v<T> ? 'f' : 'i', sizeof(T)};

inline bool operator==(NumberType a, NumberType b) {
  return a.kind == b.kind && a.bytes == b.bytes;
}

inline const std::byte* CellAt(const Matrix& matrix, size_t row, size_t column) {
  return matrix.data + static_cast<ptrdiff_t>(row) * matrix.row_stride +
         static_cast<ptrdiff_t>(column) * matrix.column_stride;
}

}  // namespace ot
