// The Python face of the core. `_native.pyi` documents it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

namespace ot {

namespace nb = nanobind;
using namespace nb::literals;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
template <class T, size_t Rank>
using Dense = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

void BindDicts(nb::module_& module);
void BindIo(nb::module_& module);
void BindOps(nb::module_& module);
void BindPack(nb::module_& module);

}  // namespace ot
