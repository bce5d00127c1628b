// The Python face of the core. `_native.pyi` documents it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <stdexcept>

#include "kernels/kernels.h"
#include "ops/number.h"
#include "system/thread_pool.h"

namespace ot {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
template <class T, size_t Rank>
using Dense = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// The stable ABI has no function for this, and the method takes constant time.
inline bool IsAscii(PyObject* text) {
  static PyObject* const method =
      PyObject_GetAttrString(reinterpret_cast<PyObject*>(&PyUnicode_Type), "isascii");
  return nb::steal(PyObject_Vectorcall(method, &text, 1, nullptr)).ptr() == Py_True;
}

inline NumberType TypeOf(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(dtype.code);
  const char kind = code == Code::Float  ? 'f'
                    : code == Code::Int  ? 'i'
                    : code == Code::UInt ? 'u'
                    : code == Code::Bool ? 'b'
                                         : '?';
  return {kind, dtype.bits / 8u};
}

using KernelName = std::optional<std::string>;

inline const Kernels& KernelsNamed(const KernelName& name) {
  for (size_t rank = 0; const Kernels* kernels = AvailableKernels(rank); ++rank) {
    if (!name || *name == kernels->name) return *kernels;
  }
  throw std::invalid_argument("this processor has no such kernel set");
}

inline std::vector<float> Copy(const std::optional<Dense<const float, 1>>& values) {
  if (!values) return {};
  return {values->data(), values->data() + values->size()};
}

void BindDense(nb::module_& module);
void BindDicts(nb::module_& module);
void BindFeatures(nb::module_& module);
void BindIo(nb::module_& module);
void BindOps(nb::module_& module);
void BindPack(nb::module_& module);
void BindRows(nb::module_& module);
void BindShap(nb::module_& module);
void BindTokens(nb::module_& module);
void BindTrees(nb::module_& module);

}  // namespace ot
