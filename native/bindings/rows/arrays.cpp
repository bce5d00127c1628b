#include "bindings/rows/arrays.h"

#include <cstring>

#include "ops/cast.h"

namespace ot {
namespace {

struct Numpy {
  PyObject *ndarray, *empty, *dtype;
};

// The import may release the GIL, so no guard of a static variable may be held meanwhile.
const Numpy& TheNumpy() {
  static Numpy numpy = {};
  if (!numpy.dtype) {
    const nb::object module = nb::module_::import_("numpy");
    const auto kept = [&](const char* name) { return nb::getattr(module, name).release().ptr(); };
    numpy = {kept("ndarray"), kept("empty"), kept("dtype")};
  }
  return numpy;
}

// Of a format with no prefix, which is aligned and has this machine's byte order. 0 for any other.
char KindOf(const char* format) {
  if (!format || !format[0] || format[1]) return 0;
  const char code = format[0];
  if (code == 'f' || code == 'd') return 'f';
  if (code == 'O') return 'O';
  if (code == '?') return 'b';
  return std::strchr("bhilq", code) ? 'i' : std::strchr("BHILQ", code) ? 'u' : 0;
}

}  // namespace

NumberType TypeOfDtype(nb::handle dtype) {
  Require(nb::isinstance(dtype, TheNumpy().dtype), "that is no dtype");
  const size_t one = 1;
  const NewArray sample(0, {&one, 1}, dtype);
  ArrayView view;
  Require(view.Open(sample.array.ptr()) && view.shape().size() == 2, "unsupported element type");
  return view.matrix().type;
}

bool IsExactArray(PyObject* object) {
  return reinterpret_cast<PyObject*>(Py_TYPE(object)) == TheNumpy().ndarray;
}

bool ArrayView::Open(PyObject* array) {
  if (!IsExactArray(array)) return false;
  if (PyObject_GetBuffer(array, &buffer_, PyBUF_RECORDS_RO)) return PyErr_Clear(), false;
  const char kind = KindOf(buffer_.format);
  const int rank = buffer_.ndim;
  if (!kind || rank < 1 || (rank > 2 && !PyBuffer_IsContiguous(&buffer_, 'C'))) return false;
  size_t columns = 1;
  for (const Py_ssize_t size : shape().subspan(1)) columns *= size;
  matrix_ = {static_cast<const std::byte*>(buffer_.buf),
             {kind, static_cast<size_t>(buffer_.itemsize)},
             static_cast<size_t>(buffer_.shape[0]),
             columns,
             buffer_.strides[0],
             rank == 2 ? buffer_.strides[1] : buffer_.itemsize};
  return true;
}

NewArray::NewArray(size_t rows, std::span<const size_t> cell, nb::handle dtype) {
  const nb::object shape = nb::steal(PyTuple_New(1 + cell.size()));
  if (!shape.is_valid()) throw nb::python_error();
  for (size_t axis = 0; axis <= cell.size(); ++axis) {
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(axis ? cell[axis - 1] : rows).release().ptr());
  }
  PyObject* const arguments[] = {shape.ptr(), dtype.ptr()};
  array = nb::steal(PyObject_Vectorcall(TheNumpy().empty, arguments, 2, nullptr));
  Py_buffer buffer;
  if (!array.is_valid() || PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE)) {
    throw nb::python_error();
  }
  data = static_cast<std::byte*>(buffer.buf);
  PyBuffer_Release(&buffer);
}

void NewArray::SetObject(size_t index, nb::object value) const {
  Py_XDECREF(std::exchange(reinterpret_cast<PyObject**>(data)[index], value.release().ptr()));
}

PyObject* ObjectAt(const std::byte* cell) {
  PyObject* const object = LoadNumber<PyObject*>(cell);
  return object ? object : Py_None;
}

nb::object ToObject(NumberType type, const std::byte* cell) {
  if (type == kObjects) return nb::borrow(ObjectAt(cell));
  return WithType(type, [&]<class T>(T) -> nb::object {
    const T value = LoadNumber<T>(cell);
    if constexpr (std::is_same_v<T, bool>) {
      return nb::bool_(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      return nb::float_(static_cast<double>(value));
    } else {
      return nb::int_(+value);
    }
  });
}

LoadDouble DoubleLoader(NumberType type) {
  return WithType(type, []<class T>(T) -> LoadDouble {
    return [](const std::byte* cell) { return static_cast<double>(LoadNumber<T>(cell)); };
  });
}

}  // namespace ot
