// A table's columns where they lie, and how some of their rows come into a tile.
#pragma once

#include <span>

#include "kernels/dense_kernels.h"
#include "ops/bounds.h"
#include "ops/features.h"

namespace ot {

struct Column {
  const std::byte* data = nullptr;
  NumberType type = {};
  ptrdiff_t stride = 0;  // in bytes
  // If it is set, its entry at `bound` has the numbers that the column may hold.
  const Bounds* bounds = nullptr;
  size_t bound = 0;
};

// Reads features, whose `column` is a position among the columns.
class ColumnReader {
 public:
  // Neighbours in a row-major table are transposed this many at a time.
  static constexpr size_t kTransposed = 32;
  static constexpr size_t kScratchColumns = kTransposed + 3;

  // `scratch` has kScratchColumns, each of which holds the padded rows of one call.
  ColumnReader(const DenseKernels& kernels, std::span<const Column> columns, Tile<double> scratch)
      : kernels_(kernels), columns_(columns), scratch_(scratch) {}

  // Returns false if a number is out of bounds. Throws std::out_of_range for a code that is.
  template <class T>
  bool Read(std::span<const Feature> features, size_t start, size_t rows, Tile<T> out) const;
  // The same, but it only keeps the sum of each feature times its weight.
  template <class T>
  bool Weigh(std::span<const Feature> features, size_t start, size_t rows, const T* weights,
             T* sums) const;

 private:
  size_t CountNeighbours(std::span<const Feature> features) const;
  template <class Use>
  bool ForEach(std::span<const Feature> features, size_t start, size_t rows, Use use) const;
  template <class T>
  bool ReadFeature(const Feature& feature, Column column, size_t rows, const void* next,
                   T* out) const;

  const DenseKernels& kernels_;
  std::span<const Column> columns_;
  Tile<double> scratch_;
};

inline Column From(Column column, size_t row) {
  column.data += static_cast<ptrdiff_t>(row) * column.stride;
  return column;
}

inline size_t Padded(size_t rows) { return rows + -rows % kPaddedRows; }

}  // namespace ot
