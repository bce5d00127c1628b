// The common cases of dict and text cells, without a Python call per entry.
#include <cmath>

#include "bindings/bindings.h"

namespace ot {
namespace {

template <class T>
nb::ndarray<nb::numpy, T> ToArray(std::vector<T> values) {
  auto* kept = new std::vector<T>(std::move(values));
  const nb::capsule owner(kept, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  return {kept->data(), {kept->size()}, owner};
}

// False for anything but a float, None, or an integer that a double holds exactly.
bool ReadNumber(PyObject* value, double& number) {
  if (value == Py_None || PyFloat_Check(value)) {
    number = value == Py_None ? NAN : PyFloat_AsDouble(value);
    return true;
  }
  if (!PyLong_Check(value)) return false;
  int overflow;
  number = static_cast<double>(PyLong_AsLongLongAndOverflow(value, &overflow));
  return !overflow && std::abs(number) < 0x1p53;
}

nb::object LookUpDicts(const nb::list& cells, const nb::dict& vocabulary) {
  std::vector<int64_t> rows, places;
  std::vector<double> numbers;
  nb::set unknown_texts;
  for (size_t row = 0; row < cells.size(); ++row) {
    PyObject *cell = PyList_GetItem(cells.ptr(), row), *key, *value;
    if (!PyDict_CheckExact(cell)) return nb::none();
    for (Py_ssize_t at = 0; PyDict_Next(cell, &at, &key, &value);) {
      if (!PyUnicode_CheckExact(key)) return nb::none();
      nb::object name = nb::borrow(key);
      double number = 1;
      if (PyUnicode_CheckExact(value)) {
        name = nb::steal(PyUnicode_FromFormat("%U=%U", key, value));
        if (!name.is_valid()) throw nb::python_error();
      } else if (!ReadNumber(value, number)) {
        return nb::none();
      }
      if (PyObject* place = PyDict_GetItem(vocabulary.ptr(), name.ptr())) {
        rows.push_back(row);
        Require(nb::try_cast(nb::handle(place), places.emplace_back()), "a place is no integer");
        numbers.push_back(number);
      } else if (name.ptr() != key) {
        unknown_texts.add(nb::handle(key));
      }
    }
  }
  return nb::make_tuple(ToArray(std::move(rows)), ToArray(std::move(places)),
                        ToArray(std::move(numbers)), unknown_texts);
}

// Negative for a value that may hold text in a way that only Python can tell.
int64_t TextBytes(PyObject* value, bool nested) {
  if (PyUnicode_Check(value)) {
    return PyUnicode_GetLength(value) * (IsAscii(value) ? 1 : 4);
  }
  if (value == Py_None || PyFloat_Check(value) || PyLong_Check(value)) return 0;
  if (nested || !PyDict_CheckExact(value)) return -1;
  int64_t total = 0;
  PyObject* entry[2];
  for (Py_ssize_t at = 0; PyDict_Next(value, &at, &entry[0], &entry[1]);) {
    for (PyObject* each : entry) {
      const int64_t bytes = TextBytes(each, true);
      if (bytes < 0) return -1;
      total += bytes;
    }
  }
  return total;
}

auto MeasureTexts(const nb::list& cells) {
  std::vector<int64_t> sizes(cells.size());
  for (size_t row = 0; row < sizes.size(); ++row) {
    sizes[row] = TextBytes(PyList_GetItem(cells.ptr(), row), false);
  }
  return ToArray(std::move(sizes));
}

}  // namespace

void BindDicts(nb::module_& module) {
  module.def("look_up_dicts", LookUpDicts, "cells"_a, "vocabulary"_a);
  module.def("measure_texts", MeasureTexts, "cells"_a);
}

}  // namespace ot
