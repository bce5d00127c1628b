#include "ops/features.h"

#include <algorithm>
#include <cmath>

#include "ops/cast.h"

namespace ot {
namespace {

constexpr size_t kWideRows = 256;

template <class T>
void Read(NumberType type, const std::byte* from, ptrdiff_t stride, size_t rows,
          T* __restrict out) {
  WithType(type, [&]<class From>(From) {
    if (std::is_same_v<From, T> && stride == sizeof(T)) {
      std::memcpy(out, from, rows * sizeof(T));
      return;
    }
    for (size_t i = 0; i < rows; ++i, from += stride)
      out[i] = static_cast<T>(LoadNumber<From>(from));
  });
}

template <class T>
void Apply(const Operation& operation, size_t rows, T* __restrict values) {
  const T operand = static_cast<T>(operation.operand);
  const T low = static_cast<T>(operation.low), high = static_cast<T>(operation.high);
  const auto each = [&](auto function) {
    for (size_t i = 0; i < rows; ++i) values[i] = function(values[i]);
  };
  const auto tested = [&](auto choose) {
    if (std::isnan(low)) return each([&](T x) { return choose(std::isnan(x), x); });
    each([&](T x) { return choose((low <= x) & (x <= high), x); });
  };
  switch (operation.kind) {
    case Operation::kAdd:
      return each([&](T x) { return x + operand; });
    case Operation::kMultiply:
      return each([&](T x) { return x * operand; });
    case Operation::kDivide:
      return each([&](T x) { return x / operand; });
    case Operation::kReplace:
      return tested([&](bool found, T x) { return found ? operand : x; });
    case Operation::kIndicate:
      return tested([](bool found, T) { return found ? T{1} : T{0}; });
    case Operation::kLog:
      return each([](T x) { return std::log(x); });
    case Operation::kLogOfNext:
      return each([](T x) { return std::log1p(x); });
    default:
      return each([](T x) { return static_cast<T>(static_cast<float>(x)); });
  }
}

}  // namespace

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
  const auto load = [&](size_t first, size_t count, auto* values) {
    Read(matrix.type, from + static_cast<ptrdiff_t>(first) * stride, stride, count, values);
    for (const Operation& operation : feature.operations) Apply(operation, count, values);
  };
  const bool rounds = std::ranges::any_of(
      feature.operations, [](const Operation& each) { return each.kind == Operation::kRound; });
  if (std::is_same_v<T, double> || !rounds) return load(0, rows, out);
  for (size_t first = 0; first < rows; first += kWideRows) {
    double wide[kWideRows];
    const size_t count = std::min(kWideRows, rows - first);
    load(first, count, wide);
    for (size_t i = 0; i < count; ++i) out[first + i] = static_cast<T>(wide[i]);
  }
}

template void LoadFeature(const Feature&, const std::vector<Matrix>&, size_t, size_t, float*);
template void LoadFeature(const Feature&, const std::vector<Matrix>&, size_t, size_t, double*);

}  // namespace ot
