#include "ops/linear.h"

#include <algorithm>

namespace ot {
namespace {

// So many rows of a column are loaded at a time, and their results stay in cache meanwhile.
constexpr size_t kRows = 256, kCachedBytes = 1 << 18;

size_t Checked(int64_t index, size_t size) {
  if (static_cast<size_t>(index) >= size) throw std::out_of_range("an index is out of range");
  return index;
}

}  // namespace

template <class T>
void Weigh(const std::vector<Feature>& numbers, const std::vector<Matrix>& matrices,
           const T* weights, std::span<const Coded<const T*>> categories, size_t targets,
           size_t rows, T* totals) {
  T values[kRows];
  for (size_t start = 0; start < rows; start += kRows) {
    const size_t count = std::min(kRows, rows - start);
    for (size_t k = 0; k < targets; ++k) std::fill_n(totals + k * rows + start, count, 0);
    for (size_t j = 0; j < numbers.size(); ++j) {
      LoadFeature(numbers[j], matrices, start, count, values);
      for (size_t k = 0; k < targets; ++k) {
        T* __restrict sums = totals + k * rows + start;
        const T weight = weights[j * targets + k];
        for (size_t i = 0; i < count; ++i) sums[i] += values[i] * weight;
      }
    }
    for (const auto& [codes, size, entries] : categories) {
      for (size_t k = 0; k < targets; ++k) {
        T* __restrict sums = totals + k * rows + start;
        for (size_t i = 0; i < count; ++i)
          sums[i] += entries[k * size + Checked(codes[start + i], size)];
      }
    }
  }
}

template <class T>
void Expand(const std::vector<Feature>& numbers, const std::vector<Matrix>& matrices,
            const int64_t* places, std::span<const Coded<SparseRows<T>>> categories, size_t width,
            size_t rows, T* out) {
  T values[kRows];
  const size_t step = std::clamp<size_t>(kCachedBytes / sizeof(T) / (width + 1), 1, kRows);
  for (size_t start = 0; start < rows; start += step, out += step * width) {
    const size_t count = std::min(step, rows - start);
    std::fill_n(out, count * width, 0);
    for (size_t j = 0; j < numbers.size(); ++j) {
      LoadFeature(numbers[j], matrices, start, count, values);
      T* column = out + Checked(places[j], width);
      for (size_t i = 0; i < count; ++i) column[i * width] = values[i];
    }
    for (const auto& [codes, size, entries] : categories) {
      for (size_t i = 0; i < count; ++i) {
        const size_t code = Checked(codes[start + i], size);
        for (int64_t at = entries.starts[code]; at < entries.starts[code + 1]; ++at) {
          const int64_t place = entries.places[Checked(at, entries.places.size())];
          out[i * width + Checked(place, width)] = entries.values[at];
        }
      }
    }
  }
}

#define INSTANTIATE(T)                                                                          \
  template void Weigh(const std::vector<Feature>&, const std::vector<Matrix>&, const T*,        \
                      std::span<const Coded<const T*>>, size_t, size_t, T*);                    \
  template void Expand(const std::vector<Feature>&, const std::vector<Matrix>&, const int64_t*, \
                       std::span<const Coded<SparseRows<T>>>, size_t, size_t, T*)
INSTANTIATE(float);
INSTANTIATE(double);

}  // namespace ot
