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

using Operations = std::span<const Operation>;

size_t StartsWithAdd(Operations operations) {
  return !operations.empty() && operations[0].kind == Operation::kAdd;
}

// A first addition is done as the column is read. Adding -0.0 changes nothing.
template <class T>
T OffsetOf(Operations operations) {
  return static_cast<T>(StartsWithAdd(operations) ? operations[0].operand : -0.0);
}

// The column must hold its rows side by side, in the type T.
template <class T>
bool Compute(const TileKernels<T>& kernels, Operations operations, const Column& column,
             size_t rows, const void* next, T* out) {
  const T offset = OffsetOf<T>(operations);
  if (!kernels.read(column.data, rows, IntervalOf<T>(column), offset, next, out)) return false;
  for (const auto& [kind, operand, low, high] : operations.subspan(StartsWithAdd(operations))) {
    if (std::is_same_v<T, float> && kind == Operation::kRound) continue;
    kernels.map(static_cast<Function>(kind), operand, low, high, out, Padded(rows), out);
  }
  return true;
}

// Whether they round after each step, with constants that are floats, and so may compute in floats.
bool StayNarrow(Operations operations) {
  const auto is_float = [](double x) { return !(std::abs(x - static_cast<float>(x)) > 0); };
  for (size_t i = 0; i < operations.size(); ++i) {
    const auto& [kind, operand, low, high] = operations[i];
    const bool fits =
        i % 2 ? kind < Operation::kRound && is_float(operand) && is_float(low) && is_float(high)
              : kind == Operation::kRound;
    if (!fits) return false;
  }
  return operations.size() % 2;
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
  if constexpr (std::is_same_v<T, float>) {
    if (Rounds(feature)) {
      double* wide = scratch_[kTransposed + 1];
      if (!ReadFeature(feature, column, rows, next, wide)) return false;
      kernels_.doubles.convert(wide, Padded(rows), out);
      return true;
    }
  } else if (Holds<float>(column) && StayNarrow(feature.operations)) {
    auto* narrow = reinterpret_cast<float*>(scratch_[kTransposed]);
    const Operations operations = Operations(feature.operations).subspan(1);
    if (!Compute(kernels_.floats, operations, column, rows, next, narrow)) return false;
    kernels_.floats.convert(narrow, Padded(rows), out);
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
  return Compute(KernelsFor<T>(kernels_), feature.operations, column, rows, next, out);
}

// Calls use(position, column, next) with each feature's column, from the row `start` on.
template <class Use>
bool ColumnReader::ForEach(std::span<const Feature> features, size_t start, size_t rows,
                           Use use) const {
  size_t first_transposed = 0, transposed = 0;
  for (size_t j = 0; j < features.size(); ++j) {
    Column column = From(columns_[features[j].column], start);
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
    if (!use(j, column, next)) return false;
  }
  return true;
}

template <class T>
bool ColumnReader::Read(std::span<const Feature> features, size_t start, size_t rows,
                        Tile<T> out) const {
  return ForEach(features, start, rows, [&](size_t j, const Column& column, const void* next) {
    return ReadFeature(features[j], column, rows, next, out[j]);
  });
}

template <class T>
bool ColumnReader::Weigh(std::span<const Feature> features, size_t start, size_t rows,
                         const T* weights, T* sums) const {
  const auto weigh = KernelsFor<T>(kernels_).weigh;
  std::fill_n(sums, Padded(rows), T{0});
  return ForEach(features, start, rows, [&](size_t j, const Column& column, const void* next) {
    const Feature& feature = features[j];
    if (Holds<T>(column) && feature.operations.size() == StartsWithAdd(feature.operations)) {
      return weigh(column.data, rows, IntervalOf<T>(column), OffsetOf<T>(feature.operations), next,
                   weights[j], sums);
    }
    T* values = reinterpret_cast<T*>(scratch_[kTransposed + 2]);
    return ReadFeature(feature, column, rows, next, values) &&
           weigh(values, rows, IntervalOf<T>({}), -0.0, values, weights[j], sums);
  });
}

#define INSTANTIATE(T)                                                                       \
  template bool ColumnReader::Read(std::span<const Feature>, size_t, size_t, Tile<T>) const; \
  template bool ColumnReader::Weigh(std::span<const Feature>, size_t, size_t, const T*, T*) const
INSTANTIATE(float);
INSTANTIATE(double);

}  // namespace ot
