// The columns of a model's feature matrix, read from where they lie. The matrix is never built.
#pragma once

#include <cmath>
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

// A column of one of several matrices, and the float32 arithmetic that the model does on it.
struct Feature {
  size_t matrix = 0, column = 0;
  float fill = NAN;  // replaces NaN
  float offset = 0, scale = 1;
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
