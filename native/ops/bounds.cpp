#include "ops/bounds.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/kernels.h"

namespace ot {
namespace {

// The least float that is not below `bound`.
float RoundedUp(double bound) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (std::isinf(bound)) return static_cast<float>(bound);
  const auto nearest = static_cast<float>(std::clamp<double>(bound, -kLargest, kLargest));
  return nearest < bound ? std::nextafter(nearest, INFINITY) : nearest;
}

template <class Real>
bool IsOutside(Real value, Real least, Real greatest, Real refuses_nan) {
  return (value < least) | (value > greatest) | ((value != value) & (refuses_nan != 0));
}

// An integer of the width of `Real`, which a vector of comparisons fills without a conversion.
template <class Real>
using Mask = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;

}  // namespace

Bounds::Bounds(std::vector<double> least, std::vector<double> greatest,
               const std::vector<bool>& takes_nan, std::vector<double> markers)
    : doubles_{std::move(least), std::move(greatest), {}}, markers_(std::move(markers)) {
  if (doubles_.greatest.size() != columns() || takes_nan.size() != columns()) {
    throw std::invalid_argument("the lists differ in length");
  }
  for (size_t column = 0; column < columns(); ++column) {
    if (std::isnan(doubles_.least[column]) || std::isnan(doubles_.greatest[column])) {
      throw std::invalid_argument("a bound is NaN");
    }
    doubles_.refuses_nan.push_back(!takes_nan[column]);
    floats_.refuses_nan.push_back(!takes_nan[column]);
    floats_.least.push_back(RoundedUp(doubles_.least[column]));
    floats_.greatest.push_back(-RoundedUp(-doubles_.greatest[column]));
  }
}

template <class Real>
bool Bounds::SurelyInside(const NumberMatrix& matrix) const {
  const auto inside = KernelsFor<Real>(*BestKernels().dense).inside;
  const Real* values = static_cast<const Real*>(matrix.data);
  Interval<Real> common{-INFINITY, INFINITY, true};
  for (size_t column = 0; column < columns(); ++column) {
    const Interval<Real> own = At<Real>(column);
    if (matrix.by_column && !inside(values + column * matrix.rows, matrix.rows, own)) return false;
    common = {std::max(common.least, own.least), std::min(common.greatest, own.greatest),
              common.takes_nan && own.takes_nan};
  }
  return matrix.by_column || inside(values, matrix.rows * columns(), common);
}

template <class T, class Real>
std::optional<std::pair<size_t, size_t>> Bounds::Search(const NumberMatrix& matrix,
                                                        const Lists<Real>& lists) const {
  if constexpr (std::is_floating_point_v<T>) {
    if (SurelyInside<T>(matrix)) return std::nullopt;
  }
  const T* const values = static_cast<const T*>(matrix.data);
  const size_t rows = matrix.rows, columns = matrix.columns;
  const Real *least = lists.least.data(), *greatest = lists.greatest.data(),
             *refuses_nan = lists.refuses_nan.data();
  const bool by_column = matrix.by_column || columns == 1;
  const auto is_outside = [&](size_t index, size_t column) {
    return IsOutside<Real>(values[index], least[column], greatest[column], refuses_nan[column]);
  };
  // Nearly every batch passes, so the first look has no branches.
  Mask<Real> any = 0;
  if (by_column) {
    for (size_t column = 0; column < columns; ++column) {
      for (size_t row = 0; row < rows; ++row) any |= is_outside(column * rows + row, column);
    }
  } else {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        any |= is_outside(row * columns + column, column);
      }
    }
  }
  for (size_t row = 0; any && row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      const size_t index = by_column ? column * rows + row : row * columns + column;
      if (is_outside(index, column) &&
          !std::ranges::count(markers_, static_cast<double>(values[index]))) {
        return std::pair(row, column);
      }
    }
  }
  return std::nullopt;
}

std::optional<std::pair<size_t, size_t>> Bounds::FirstOutside(const NumberMatrix& matrix) const {
  if (matrix.columns != columns()) throw std::invalid_argument("the matrix has the wrong width");
  return WithType(matrix.type, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, float>) {
      return Search<T>(matrix, floats_);
    } else {
      // A byte that is neither 0 nor 1 must not be read as a bool.
      return Search<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>>(matrix, doubles_);
    }
  });
}

}  // namespace ot
