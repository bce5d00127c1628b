#include "ops/features.h"

#include "ops/cast.h"

namespace ot {

void CheckFeatures(const std::vector<Feature>& features, const std::vector<Matrix>& matrices,
                   size_t rows) {
  for (const Matrix& matrix : matrices) {
    if (matrix.rows != rows) throw std::invalid_argument("its inputs differ in their rows");
  }
  for (const Feature& feature : features) {
    if (feature.matrix >= matrices.size() || feature.column >= matrices[feature.matrix].columns) {
      throw std::invalid_argument("it reads a column that its input does not have");
    }
    const NumberType type = matrices[feature.matrix].type;
    if (!feature.table.empty() && (type.kind != 'i' || type.bytes != 4)) {
      throw std::invalid_argument("codes must be int32");
    }
  }
}

template <class T>
void LoadFeature(const Feature& feature, const std::vector<Matrix>& matrices, size_t start,
                 size_t rows, T* __restrict out) {
  const Matrix& matrix = matrices[feature.matrix];
  const ptrdiff_t stride = matrix.row_stride;
  const std::byte* from = matrix.data + static_cast<ptrdiff_t>(start) * stride +
                          static_cast<ptrdiff_t>(feature.column) * matrix.column_stride;
  if (!feature.table.empty()) {
    for (size_t i = 0; i < rows; ++i, from += stride) {
      out[i] = static_cast<T>(feature.table.at(LoadNumber<uint32_t>(from)));
    }
    return;
  }
  WithType(matrix.type, [&]<class From>(From) {
    if (std::is_same_v<From, T> && stride == sizeof(T)) {
      std::memcpy(out, from, rows * sizeof(T));
      return;
    }
    for (size_t i = 0; i < rows; ++i, from += stride)
      out[i] = static_cast<T>(LoadNumber<From>(from));
  });
  const T fill = feature.fill, offset = feature.offset, scale = feature.scale;
  if (!std::isnan(fill)) {
    for (size_t i = 0; i < rows; ++i) out[i] = std::isnan(out[i]) ? fill : out[i];
  }
  if (offset != 0 || scale != 1) {
    for (size_t i = 0; i < rows; ++i) out[i] = (out[i] - offset) * scale;
  }
}

template void LoadFeature(const Feature&, const std::vector<Matrix>&, size_t, size_t, float*);
template void LoadFeature(const Feature&, const std::vector<Matrix>&, size_t, size_t, double*);

}  // namespace ot
