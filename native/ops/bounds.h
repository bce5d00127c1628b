// Finds the first number of a batch that a model does not take.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/dense_kernels.h"
#include "ops/number.h"

namespace ot {

// A row-major or column-major matrix without gaps.
struct NumberMatrix {
  const void* data;
  NumberType type;
  size_t rows, columns;
  bool by_column;
};

class Bounds {
 public:
  // Each list has an entry for each column. Both bounds are inclusive, and `markers` always pass.
  Bounds(std::vector<double> least, std::vector<double> greatest,
         const std::vector<bool>& takes_nan, std::vector<double> markers);

  size_t columns() const { return doubles_.least.size(); }
  template <class Real>
  Interval<Real> At(size_t column) const {
    const Lists<Real>& lists = ListsFor<Real>();
    return {lists.least[column], lists.greatest[column], lists.refuses_nan[column] == 0};
  }
  // The row and the column, for the first row that has such a number.
  std::optional<std::pair<size_t, size_t>> FirstOutside(const NumberMatrix& matrix) const;

 private:
  // All three lists have the type of the numbers, so that the compiler vectorizes over them.
  template <class Real>
  struct Lists {
    std::vector<Real> least, greatest, refuses_nan;
  };

  template <class Real>
  const Lists<Real>& ListsFor() const {
    if constexpr (std::is_same_v<Real, float>) {
      return floats_;
    } else {
      return doubles_;
    }
  }
  // Whether all numbers pass, as far as the widest vectors tell at once.
  template <class Real>
  bool SurelyInside(const NumberMatrix& matrix) const;
  template <class T, class Real>
  std::optional<std::pair<size_t, size_t>> Search(const NumberMatrix& matrix,
                                                  const Lists<Real>& lists) const;

  Lists<double> doubles_;
  Lists<float> floats_;
  std::vector<double> markers_;
};

}  // namespace ot
