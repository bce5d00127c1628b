// The methods that both kinds of matrix multiplication have.
#pragma once

#include "bindings/bindings.h"
#include "ops/chosen_columns.h"

namespace ot {

template <class Kernel>
void BindWeight(nb::class_<Kernel>& kernel) {
  kernel.def_prop_ro("held_bytes", &Kernel::held_bytes)
      .def_prop_ro("slab_bytes", &Kernel::slab_bytes)
      .def_prop_ro("thread_bytes", &Kernel::thread_bytes)
      .def(
          "hold",
          [](Kernel& self, const Dense<float, 1>& buffer, ThreadPool& pool) {
            Require(buffer.nbytes() >= self.held_bytes(), "the buffer is too small");
            self.Hold({std::make_shared<Dense<float, 1>>(buffer), buffer.data()}, pool);
          },
          "buffer"_a.noconvert(), "pool"_a, WithoutGil())
      .def(
          "multiply_chosen",
          [](const Kernel& self, const Dense<const float, 2>& rows, const Dense<float, 2>& out,
             const Dense<const int64_t, 1>& columns,
             const std::optional<Dense<const float, 1>>& bias, ThreadPool& pool) {
            Require(rows.shape(1) == self.in_floats() && out.shape(0) == rows.shape(0) &&
                        out.shape(1) == columns.size(),
                    "the matrices' shapes do not match");
            Require(!bias || bias->size() == self.columns(), "the bias does not match the weight");
            MultiplyChosen(self, {rows.data(), out.data(), rows.shape(0)},
                           {columns.data(), columns.size()},
                           {bias ? bias->data() : nullptr, Activation::kNone, false}, pool);
          },
          "rows"_a, "out"_a.noconvert(), "columns"_a, "bias"_a.none(), "pool"_a, WithoutGil());
}

}  // namespace ot
