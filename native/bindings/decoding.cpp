#include "bindings/decoding.h"

namespace ot {
namespace {

using Integers = Dense<const int64_t, 1>;
// The pages, and the table.
using PythonCache = std::tuple<Dense<float, 2>, Dense<const int32_t, 2>>;

Cache CacheOf(const std::optional<PythonCache>& given) {
  if (!given) return {};
  const auto& [pages, table] = *given;
  return {pages.data(), pages.shape(0), pages.shape(1),
          table.data(), table.shape(0), table.shape(1)};
}

std::span<const int64_t> SpanOf(const Integers& values) { return {values.data(), values.size()}; }

}  // namespace

void BindDecoding(nb::module_& module) {
  module.attr("PAGE_TOKENS") = kPageTokens;
  nb::class_<HeldPass>(module, "Pass")
      .def(
          "__init__",
          [](HeldPass* self, const PythonCache& own, const std::optional<PythonCache>& source,
             const Integers& slots, const Integers& positions, const Integers& selected,
             const Integers& source_lengths, const std::vector<Dense<const float, 2>>& biases) {
            Pass pass{CacheOf(own),
                      CacheOf(source),
                      SpanOf(slots),
                      SpanOf(positions),
                      SpanOf(selected),
                      SpanOf(source_lengths),
                      {}};
            for (const auto& each : biases) {
              pass.biases.push_back({each.data(), each.shape(0), each.shape(1)});
            }
            new (self) HeldPass{std::move(pass), std::tuple(own, source, slots, positions, selected,
                                                            source_lengths, biases)};
          },
          "own"_a.noconvert(), "source"_a.none().noconvert(), "slots"_a, "positions"_a,
          "selected"_a, "source_lengths"_a, "biases"_a);
}

}  // namespace ot
