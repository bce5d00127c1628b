#include "bindings/trees.h"

#include "bindings/tree_sources.h"
#include "ops/scores.h"
#include "system/scratch.h"
#include "system/thread_pool.h"

namespace ot {
namespace {

using Totals = nb::ndarray<nb::ndim<2>, nb::c_contig, nb::device::cpu>;

template <class T>
void AddVotes(const Forest<T>& forest, const std::vector<Matrix>& matrices, const Totals& totals,
              ThreadPool* pool) {
  Require(totals.dtype() == nb::dtype<T>() && totals.shape(0) == forest.targets,
          "the totals have the wrong type or shape");
  const size_t rows = totals.shape(1), chunk = forest.chunk_rows();
  const auto add = [&](size_t index, std::byte* scratch) {
    const size_t start = index * chunk;
    forest.AddVotes(matrices, start, std::min(chunk, rows - start), static_cast<T*>(totals.data()),
                    rows, scratch);
  };
  const size_t chunks = (rows + chunk - 1) / chunk;
  if (pool) {
    return pool->ForEach(chunks, [&](size_t index, size_t thread) {
      pool->scratch(thread).Reserve(forest.scratch_bytes());
      add(index, pool->scratch(thread).as<std::byte>());
    });
  }
  const Scratch scratch(forest.scratch_bytes());
  for (size_t index = 0; index < chunks; ++index) add(index, scratch.data());
}

void MakeForest(AnyForest* self, const Ensemble& ensemble, size_t first, size_t stop, bool doubles,
                const Features& columns, const Dense<const double, 2>& sources, size_t targets,
                const std::string& combine, const KernelName& kernels) {
  Require(targets < 1 << 24, "there are too many targets");
  const ForestOptions options{columns.features, SourcesOf(sources, columns), targets,
                              Named<Combine>(combine, {"sum", "largest", "least"})};
  const Kernels& chosen = KernelsNamed(kernels);
  if (doubles) {
    new (self) AnyForest{Compile<double>(ensemble, first, stop, options, chosen), options.columns};
  } else {
    new (self) AnyForest{Compile<float>(ensemble, first, stop, options, chosen), options.columns};
  }
}

void Finish(const Scoring& scoring, const Totals& totals, const Totals& scores,
            const std::optional<Dense<int64_t, 1>>& labels) {
  const size_t targets = totals.shape(0), rows = totals.shape(1);
  Require(scores.shape(0) == rows && scores.shape(1) == targets &&
              (labels ? labels->size() == rows : scoring.labels == Scoring::Labels::kNone),
          "the arrays' shapes do not match");
  const auto finish = [&]<class T, class Score>(T, Score) {
    const bool fits = totals.dtype() == nb::dtype<T>() && scores.dtype() == nb::dtype<Score>();
    if (fits) {
      FinishScores(scoring, static_cast<const T*>(totals.data()), targets, rows,
                   static_cast<Score*>(scores.data()), labels ? labels->data() : nullptr);
    }
    return fits;
  };
  Require(finish(0.f, 0.f) || finish(0., 0.f) || finish(0., 0.), "the arrays have the wrong types");
}

void BindEnsemble(nb::module_& module) {
  const auto flag = [](bool Survey::* member) {
    return [member](const Ensemble& self) { return self.survey().*member; };
  };
  nb::class_<Ensemble>(module, "Ensemble")
      .def(nb::init<const File&, size_t, size_t>(), "file"_a, "offset"_a, "length"_a,
           nb::keep_alive<1, 2>(), WithoutGil())
      .def_prop_ro("trees", &Ensemble::trees)
      .def_prop_ro("features", [](const Ensemble& self) { return self.survey().features; })
      .def_prop_ro("targets", [](const Ensemble& self) { return self.survey().targets; })
      .def_prop_ro("votes", [](const Ensemble& self) { return self.survey().votes; })
      .def_prop_ro("one_voted_target", flag(&Survey::one_voted_target))
      .def_prop_ro("always_votes_for_second", flag(&Survey::always_votes_for_second))
      .def_prop_ro("has_negative_weight", flag(&Survey::has_negative_weight))
      .def_prop_ro("weights_are_finite", flag(&Survey::weights_are_finite))
      .def_prop_ro("sends_missing_to_yes", flag(&Survey::sends_missing_to_yes))
      .def_prop_ro("tests_less_than", flag(&Survey::tests_less_than))
      .def_prop_ro("is_regular", flag(&Survey::is_regular))
      .def_prop_ro("has_misread_equalities", flag(&Survey::has_misread_equalities))
      .def_prop_ro("has_float_tensor", flag(&Survey::has_float_tensor))
      .def_prop_ro("has_double_tensor", flag(&Survey::has_double_tensor))
      .def(
          "sizes",
          [](const Ensemble& self, size_t value_bytes) {
            std::vector<std::array<size_t, 4>> sizes;
            for (const Survey::Size& size : self.survey().sizes) {
              sizes.push_back({size.leaves, size.width, CompiledBytes(size, value_bytes),
                               CompilingBytes(size) + self.reader_bytes()});
            }
            return sizes;
          },
          "value_bytes"_a)
      .def(
          "scratch_bytes",
          [](const Ensemble& self, size_t columns, size_t targets) {
            return MostScratchBytes(self.survey(), columns, targets);
          },
          "columns"_a, "targets"_a)
      .def(
          "can_compile",
          [](const Ensemble& self, size_t columns) { return CanCompile(self.survey(), columns); },
          "columns"_a);
}

}  // namespace

void BindTrees(nb::module_& module) {
  BindEnsemble(module);
  nb::class_<AnyForest>(module, "Forest")
      .def("__init__", MakeForest, "ensemble"_a, "first"_a, "stop"_a, "doubles"_a, "columns"_a,
           "sources"_a, "targets"_a, "combine"_a, "kernels"_a = nb::none(), WithoutGil())
      .def(
          "add_votes",
          [](const AnyForest& self, const std::vector<AnyMatrix>& inputs, const Totals& totals,
             ThreadPool* pool) {
            const std::vector<Matrix> matrices = MatricesOf(inputs);
            CheckFeatures(self.columns, matrices, totals.shape(1));
            const nb::gil_scoped_release released;
            std::visit([&](const auto& typed) { AddVotes(typed, matrices, totals, pool); },
                       self.forest);
          },
          "inputs"_a, "totals"_a.noconvert(), "pool"_a.none());

  nb::class_<Scoring>(module, "Scoring")
      .def(
          "__init__",
          [](Scoring* self, const std::string& labels, const std::string& transform,
             std::vector<double> base, double divisor, double no_vote, bool probabilities) {
            new (self)
                Scoring{Named<Scoring::Labels>(labels, {"none", "best", "binary"}),
                        Named<Transform>(transform, {"NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO",
                                                     "PROBIT", "EXACT_LOGISTIC"}),
                        std::move(base),
                        divisor,
                        no_vote,
                        probabilities};
          },
          "labels"_a, "transform"_a, "base"_a, "divisor"_a, "no_vote"_a,
          "weights_are_probabilities"_a)
      .def("finish", Finish, "totals"_a.noconvert(), "scores"_a.noconvert(),
           "labels"_a.noconvert().none(), WithoutGil());
}

}  // namespace ot
