// Where an ensemble's features come from, as Python passes it.
#pragma once

#include "bindings/features.h"
#include "trees/tree.h"

namespace ot {

inline std::vector<FeatureSource> SourcesOf(const Dense<const double, 2>& sources,
                                            const Features& columns) {
  Require(sources.shape(1) == 4, "the sources are malformed");
  std::vector<FeatureSource> found;
  found.reserve(sources.shape(0));
  for (size_t i = 0; i < sources.shape(0); ++i) {
    Require(sources(i, 0) >= 0 && sources(i, 0) <= columns.features.size(), "no such column");
    found.push_back(
        {static_cast<uint32_t>(sources(i, 0)), sources(i, 1), sources(i, 2), sources(i, 3)});
  }
  return found;
}

}  // namespace ot
