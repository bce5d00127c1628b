#include <nanobind/stl/variant.h>

#include "bindings/tree_sources.h"
#include "shap/cover_counter.h"
#include "shap/tree_shap.h"
#include "system/scratch.h"

namespace ot {
namespace {

void MakeGame(Game* self, const Ensemble& ensemble, bool doubles, const Features& columns,
              const Dense<const double, 2>& sources, std::vector<uint32_t> players,
              std::vector<uint32_t> places, size_t width, std::vector<int32_t> classes,
              std::vector<double> scales) {
  new (self)
      Game(ensemble, {doubles, columns.features, SourcesOf(sources, columns), std::move(players),
                      std::move(places), width, std::move(classes), std::move(scales)});
}

void MakeTreeShap(TreeShap* self, const Game& game, size_t first, size_t stop,
                  const std::optional<Dense<const double, 1>>& covers, const KernelName& kernels) {
  Require(!covers || covers->size() == game.nodes(), "the covers have the wrong length");
  new (self) TreeShap(game, first, stop, covers ? covers->data() : nullptr, KernelsNamed(kernels));
}

void Count(const CoverCounter& self, const std::vector<AnyMatrix>& inputs, size_t rows,
           const Dense<double, 1>& covers) {
  const std::vector<Matrix> matrices = MatricesOf(inputs);
  const Game& game = self.game();
  Require(covers.size() == game.nodes(), "the covers have the wrong length");
  CheckFeatures(game.options().columns, matrices, rows);
  const nb::gil_scoped_release released;
  const Scratch scratch(game.ScratchBytes(1));
  self.Add(matrices, rows, covers.data(), scratch.data());
}

void Add(const TreeShap& self, const std::vector<AnyMatrix>& inputs,
         const std::variant<Dense<const int64_t, 1>, int64_t>& classes,
         const Dense<double, 2>& totals, ThreadPool* pool) {
  const std::vector<Matrix> matrices = MatricesOf(inputs);
  const GameOptions& options = self.game().options();
  const size_t rows = totals.shape(1);
  const auto* each = std::get_if<0>(&classes);
  Require(totals.shape(0) == options.width + 1 && (!each || each->size() == rows),
          "the arrays' shapes do not match");
  CheckFeatures(options.columns, matrices, rows);
  const nb::gil_scoped_release released;
  AddContributions(self, matrices, rows,
                   each ? std::span(each->data(), rows) : std::span(&std::get<1>(classes), 1),
                   totals.data(), pool);
}

}  // namespace

void BindShap(nb::module_& module) {
  nb::class_<Game>(module, "TreeGame")
      .def("__init__", MakeGame, "ensemble"_a, "doubles"_a, "columns"_a, "sources"_a, "players"_a,
           "places"_a, "width"_a, "classes"_a, "scales"_a, nb::keep_alive<1, 2>(), WithoutGil())
      .def_prop_ro("parts", [](const Game& self) { return self.parts().size(); })
      .def_prop_ro("nodes", &Game::nodes)
      .def_prop_ro("has_covers", &Game::has_covers)
      .def_prop_ro("held_bytes", &Game::held_bytes)
      .def_prop_ro("fixed_bytes", &Game::fixed_bytes)
      .def_prop_ro("scratch_bytes",
                   [](const Game& self) { return self.ScratchBytes(self.chunk_blocks()); })
      .def("sizes", [](const Game& self) {
        std::vector<std::array<size_t, 4>> sizes;
        for (const Game::Part& part : self.parts()) {
          sizes.push_back({part.nodes, part.held_bytes(), part.compiling_bytes, part.flops});
        }
        return sizes;
      });

  nb::class_<CoverCounter>(module, "CoverCounter")
      .def(
          "__init__",
          [](CoverCounter* self, const Game& game, size_t first, size_t stop,
             const KernelName& kernels) {
            new (self) CoverCounter(game, first, stop, KernelsNamed(kernels));
          },
          "game"_a, "first"_a, "stop"_a, "kernels"_a = nb::none(), nb::keep_alive<1, 2>(),
          WithoutGil())
      .def("add", Count, "inputs"_a, "rows"_a, "covers"_a.noconvert());

  nb::class_<TreeShap>(module, "TreeShap")
      .def("__init__", MakeTreeShap, "game"_a, "first"_a, "stop"_a, "covers"_a.none(),
           "kernels"_a = nb::none(), nb::keep_alive<1, 2>(), WithoutGil())
      .def("add", Add, "inputs"_a, "classes"_a, "totals"_a.noconvert(), "pool"_a.none());
}

}  // namespace ot
