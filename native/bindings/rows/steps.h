// The native steps that a program for a few rows can run.
#pragma once

#include "bindings/bindings.h"

namespace ot {

void BindRowSteps(nb::module_& module);

}  // namespace ot
