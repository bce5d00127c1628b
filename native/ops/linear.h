// What is done with features other than by trees: weigh them, or write them out as a matrix.
#pragma once

#include <span>

#include "ops/features.h"

namespace ot {

// Each row's category in one column, and something for each of its codes.
template <class Entries>
struct Coded {
  const int32_t* codes;
  size_t size;
  Entries entries;
};

// totals[target * rows + row] is the sum of each number times weights[number * targets + target],
// and of each category's entries[target * size + code].
template <class T>
void Weigh(const std::vector<Feature>& numbers, const std::vector<Matrix>& matrices,
           const T* weights, std::span<const Coded<const T*>> categories, size_t targets,
           size_t rows, T* totals);

// The nonzero features of code c are the entries from starts[c] up to starts[c + 1].
template <class T>
struct SparseRows {
  std::span<const int64_t> starts, places;
  const T* values;
};

// Fills out[rows, width], with each number at its place. Throws std::out_of_range for a place
// outside the row.
template <class T>
void Expand(const std::vector<Feature>& numbers, const std::vector<Matrix>& matrices,
            const int64_t* places, std::span<const Coded<SparseRows<T>>> categories, size_t width,
            size_t rows, T* out);

}  // namespace ot
