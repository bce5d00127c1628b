#include "ops/columns.h"

#include <algorithm>
#include <cmath>

#include "ops/cast.h"

namespace ot {
namespace {

// Each column starts a new stream of memory, which the processor would be late to prefetch.
constexpr size_t kPrefetchedColumns = 2;

template <class T>
bool Holds(const Column& column) {
  return column.type.kind == 'f' && column.type.bytes == sizeof(T) && column.stride == sizeof(T);
}

template <class T>
Interval<T> IntervalOf(const Column& column) {
  return column.bounds ? column.bounds->At<T>(column.bound)
                       : Interval<T>{-INFINITY, INFINITY, true};
}

void Widen(const DenseKernels& kernels, const Column& column, size_t rows, double* __restrict out) {
  if (Holds<float>(column)) return kernels.floats.convert(column.data, rows, out);
  WithType(column.type, [&]<class Number>(Number) {
    const std::byte* from = column.data;
    const ptrdiff_t stride = column.stride;
    for (size_t i = 0; i < rows; ++i) {
      out[i] = static_cast<double>(LoadNumber<Number>(from + static_cast<ptrdiff_t>(i) * stride));
    }
  });
}

bool Rounds(const Feature& feature) {
  return std::ranges::any_of(feature.operations,
                             [](const Operation& each) { return each.kind == Operation::kRound; });
}

}  // namespace

// How many of the first features are floats that lie side by side in each row.
size_t ColumnReader::CountNeighbours(std::span<const Feature> features) const {
  const Column& first = columns_[features[0].column];
  if (first.type.kind != 'f' || first.stride == static_cast<ptrdiff_t>(first.type.bytes)) return 0;
  size_t count = 1;
  for (; count < std::min(features.size(), kTransposed); ++count) {
    const Column& next = columns_[features[count].column];
    const auto gap =
        reinterpret_cast<uintptr_t>(next.data) - reinterpret_cast<uintptr_t>(first.data);
    if (next.type.kind != 'f' || next.type.bytes != first.type.bytes ||
        next.stride != first.stride || gap != count * first.type.bytes) {
      break;
    }
  }
  return count;
}

template <class T>
bool ColumnReader::ReadFeature(const Feature& feature, Column column, size_t rows, const void* next,
                               T* out) const {
  if (!feature.table.empty()) {
    for (size_t i = 0; i < rows; ++i) {
      out[i] = static_cast<T>(feature.table.at(LoadNumber<uint32_t>(From(column, i).data)));
    }
    std::fill(out + rows, out + Padded(rows), T{0});
    return true;
  }
  if (!Holds<T>(column)) {
    double* wide = scratch_[kTransposed];
    Widen(kernels_, column, rows, wide);
    column.data = reinterpret_cast<const std::byte*>(wide);
    if constexpr (std::is_same_v<T, float>) {
      if (!kernels_.doubles.inside(wide, rows, IntervalOf<double>(column))) return false;
      kernels_.doubles.convert(wide, rows, out);
      column = {reinterpret_cast<const std::byte*>(out)};
    }
  }
  const TileKernels<T>& kernels = KernelsFor<T>(kernels_);
  std::span<const Operation> operations = feature.operations;
  const bool adds = !operations.empty() && operations[0].kind == Operation::kAdd;
  const T offset = adds ? static_cast<T>(operations[0].operand) : T{-0.0};
  if (!kernels.read(column.data, rows, IntervalOf<T>(column), offset, next, out)) return false;
  for (const auto& [kind, operand, low, high] : operations.subspan(adds)) {
    kernels.map(static_cast<Function>(kind), operand, low, high, out, Padded(rows), out);
  }
  return true;
}

template <class T>
bool ColumnReader::Read(std::span<const Feature> features, size_t start, size_t rows,
                        Tile<T> out) const {
  size_t first_transposed = 0, transposed = 0;
  for (size_t j = 0; j < features.size(); ++j) {
    const Feature& feature = features[j];
    Column column = From(columns_[feature.column], start);
    if (j >= first_transposed + transposed) {
      first_transposed = j, transposed = CountNeighbours(features.subspan(j));
      if (transposed && column.type.bytes == sizeof(float)) {
        const Tile<float> floats{reinterpret_cast<float*>(scratch_.data), 2 * scratch_.stride};
        kernels_.floats.transpose(column.data, column.stride, rows, transposed, floats);
      } else if (transposed) {
        kernels_.doubles.transpose(column.data, column.stride, rows, transposed, scratch_);
      }
    }
    const size_t ahead = std::min(j + kPrefetchedColumns, features.size() - 1);
    const void* next = From(columns_[features[ahead].column], start).data;
    if (transposed) {
      next = column.data = reinterpret_cast<const std::byte*>(scratch_[j - first_transposed]);
      column.stride = static_cast<ptrdiff_t>(column.type.bytes);
    }
    if constexpr (std::is_same_v<T, float>) {
      if (Rounds(feature)) {
        double* wide = scratch_[kTransposed + 1];
        if (!ReadFeature(feature, column, rows, next, wide)) return false;
        kernels_.doubles.convert(wide, Padded(rows), out[j]);
        continue;
      }
    }
    if (!ReadFeature(feature, column, rows, next, out[j])) return false;
  }
  return true;
}

template bool ColumnReader::Read(std::span<const Feature>, size_t, size_t, Tile<float>) const;
template bool ColumnReader::Read(std::span<const Feature>, size_t, size_t, Tile<double>) const;

}  // namespace ot
