// Gauss-Legendre rules on [0, 1].
#pragma once

#include <vector>

#include "kernels/shap_kernels.h"

namespace ot {

// How many points integrate the contributions of a tree with so many players on a path.
size_t PointsFor(size_t players);

inline size_t PassesFor(size_t points) { return (points + kPassPoints - 1) / kPassPoints; }

// Appends the rule with so many points, spread evenly over its passes.
void AppendRule(size_t points, std::vector<ShapPass>& passes);

}  // namespace ot
