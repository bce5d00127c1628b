// A compiled forest of either precision, as Python holds it.
#pragma once

#include <variant>

#include "bindings/features.h"
#include "trees/forest.h"

namespace ot {

struct AnyForest {
  std::variant<Forest<float>, Forest<double>> forest;
  std::vector<Feature> columns;
};

}  // namespace ot
