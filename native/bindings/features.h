// Features, and the matrices that they are read from, as Python passes them.
#pragma once

#include "bindings/bindings.h"
#include "ops/features.h"

namespace ot {

using AnyMatrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;

struct Features {
  std::vector<Feature> features;
};

inline std::vector<Matrix> MatricesOf(const std::vector<AnyMatrix>& arrays) {
  std::vector<Matrix> matrices;
  for (const AnyMatrix& array : arrays) {
    const auto item = static_cast<ptrdiff_t>(array.itemsize());
    matrices.push_back({static_cast<const std::byte*>(array.data()), TypeOf(array.dtype()),
                        array.shape(0), array.shape(1), array.stride(0) * item,
                        array.stride(1) * item});
  }
  return matrices;
}

}  // namespace ot
