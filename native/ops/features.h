// The columns of a model's feature matrix, read from where they lie. The matrix is never built.
#pragma once

#include <cstddef>
#include <vector>

#include "ops/number.h"

namespace ot {

struct Matrix {
  const std::byte* data;
  NumberType type;
  size_t rows, columns;
  ptrdiff_t row_stride, column_stride;  // in bytes
};

// What a model does to each value of a column.
struct Operation {
  enum Kind {
    kAdd,
    kMultiply,
    kDivide,
    kReplace,
    kIndicate,
    kRound,
    kLog,
    kLogOfNext,
    kKinds
  } kind;
  double operand;    // for kReplace, the new value
  double low, high;  // the values to replace or indicate. A `low` of NaN stands for NaN alone
};

// A column of one of several matrices, and the operations that the model does on it. They are
// computed in the type of the result. If one of them rounds to float32, they are computed in
// double.
struct Feature {
  size_t matrix = 0, column = 0;
  std::vector<Operation> operations;
  // If it is not empty, the column holds int32 positions in this.
  std::vector<double> table;
};

// Throws std::invalid_argument unless each matrix has these rows, and each feature is inside one.
void CheckFeatures(const std::vector<Feature>& features, const std::vector<Matrix>& matrices,
                   size_t rows);

template <class T>
void LoadFeature(const Feature& feature, const std::vector<Matrix>& matrices, size_t start,
                 size_t rows, T* out);

}  // namespace ot
