// A product with some columns of a weight, such as the tokens that a grammar allows.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

#include "ops/matmul.h"
#include "ops/sizes.h"

namespace ot {

// The memory for a range of the full product, unless that is less than one unit of columns.
constexpr size_t kChosenBytes = 1 << 20;

// out[rows, chosen.size()], with the bits of the full product, since it is picked from the ranges
// of that product that hold a chosen column. The bias is that of all columns.
template <class Weight>
void MultiplyChosen(const Weight& weight, const Operands& operands, std::span<const int64_t> chosen,
                    Epilogue epilogue, ThreadPool& pool) {
  const auto column = [&](size_t place) { return static_cast<size_t>(chosen[place]); };
  std::vector<size_t> places(chosen.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, column);
  if (!places.empty() && column(places.back()) >= weight.columns()) {
    throw std::invalid_argument("a chosen column is not one of the weight's");
  }
  if (operands.rows == 0) return;
  const size_t widest = kChosenBytes / sizeof(float) / operands.rows;
  std::vector<float> range;
  for (auto next = places.begin(); next != places.end();) {
    const size_t first = column(*next) / kColumnUnit * kColumnUnit;
    const auto start = next;
    size_t stop = first + kColumnUnit;
    for (; next != places.end(); ++next) {
      const size_t wanted = RoundUp(column(*next) + 1, kColumnUnit);
      const bool apart =
          wanted > stop + kColumnUnit + weight.cheap_gap() || wanted - first > widest;
      if (wanted > stop && apart) break;
      stop = wanted;
    }
    const size_t width = std::min(stop, weight.columns()) - first;
    if (range.size() < operands.rows * width) {
      range = std::vector<float>();  // so that the old and the new are not held at once
      range.resize(operands.rows * width);
    }
    weight.MultiplyRange({operands.in, range.data(), operands.rows}, first, width, epilogue, pool);
    for (size_t row = 0; row < operands.rows; ++row) {
      for (auto place = start; place != next; ++place) {
        operands.out[row * chosen.size() + *place] = range[row * width + column(*place) - first];
      }
    }
  }
}

}  // namespace ot
