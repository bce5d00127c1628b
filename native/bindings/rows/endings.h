// From the outputs of a model for a few rows to what an estimator's method returns.
#pragma once

#include "bindings/rows/slots.h"

namespace ot {

struct RowEnding {
  // It gives a new array, or None to leave these rows to the general path. It may also decline by
  // throwing std::logic_error.
  std::function<nb::object(std::span<const Matrix> outputs, size_t rows)> finish;
};

// The matrices side by side, in a new array. None if its type would not hold an integer exactly.
nb::object Join(std::span<const Matrix> matrices, size_t rows, nb::handle dtype, NumberType type,
                bool as_vector);

void BindRowEndings(nb::module_& module);

}  // namespace ot
