// NumPy arrays through the buffer protocol, which takes a tenth of the time that DLPack does.
#pragma once

#include <span>

#include "bindings/bindings.h"
#include "bindings/rows/step.h"

namespace ot {

constexpr NumberType kObjects = {'O', sizeof(PyObject*)};

// Throws std::invalid_argument unless it is a dtype of objects, or of numbers that C++ has.
NumberType TypeOfDtype(nb::handle dtype);
bool IsExactArray(PyObject* object);

// An array as a matrix, with a row for each index of its first axis. It keeps the array alive.
class ArrayView {
 public:
  ArrayView() = default;
  ArrayView(const ArrayView&) = delete;
  ~ArrayView() { PyBuffer_Release(&buffer_); }

  // False for anything but an exact array that is such a matrix. Call it only once.
  bool Open(PyObject* array);
  const Matrix& matrix() const { return matrix_; }
  std::span<const Py_ssize_t> shape() const { return {buffer_.shape, size_t(buffer_.ndim)}; }

 private:
  Py_buffer buffer_ = {};
  Matrix matrix_ = {};
};

struct NewArray {
  // It is row-major, and its shape is (rows, *cell). Objects start as None.
  NewArray(size_t rows, std::span<const size_t> cell, nb::handle dtype);

  void SetObject(size_t index, nb::object value) const;

  nb::object array;
  std::byte* data;
};

// A cell of an array of objects. NumPy reads a null pointer as None.
PyObject* ObjectAt(const std::byte* cell);
// A cell of any matrix, as `item` gives it.
nb::object ToObject(NumberType type, const std::byte* cell);
// Doubles hold every integer below this.
constexpr double kExactIntegers = 0x1p53;
using LoadDouble = double (*)(const std::byte*);
LoadDouble DoubleLoader(NumberType type);

}  // namespace ot
