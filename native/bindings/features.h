// Features, and the matrices and texts that they are read from, as Python passes them.
#pragma once

#include <algorithm>
#include <string_view>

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

template <class Enum>
Enum Named(const std::string& name, std::initializer_list<const char*> names) {
  const auto found = std::ranges::find(names, name);
  Require(found != names.end(), "unknown option");
  return static_cast<Enum>(found - names.begin());
}

// Calls `use` with the UTF-8 of a str. False if it has none, as with a lone surrogate.
template <class Use>
bool WithUtf8(PyObject* text, Use use) {
  if (IsAscii(text)) {
    Py_ssize_t length = 0;
    const char* bytes = PyUnicode_AsUTF8AndSize(text, &length);
    return use(std::string_view(bytes, length)), true;
  }
  // A temporary copy: PyUnicode_AsUTF8 would leave one in the user's string for good.
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsUTF8String(text));
  if (!bytes.is_valid()) return PyErr_Clear(), false;
  return use(std::string_view(bytes.c_str(), bytes.size())), true;
}

}  // namespace ot
