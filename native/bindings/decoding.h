// A Pass as Python makes it.
#pragma once

#include <any>

#include "bindings/bindings.h"
#include "tokens/cache.h"

namespace ot {

struct HeldPass {
  Pass pass;
  std::any arrays;  // into which it points
};

void BindDecoding(nb::module_& module);

}  // namespace ot
