#include "bindings/rows/steps.h"

#include <nanobind/stl/pair.h>

#include "bindings/rows/arrays.h"
#include "bindings/rows/explaining.h"
#include "bindings/trees.h"
#include "ops/cast.h"
#include "ops/dense.h"
#include "ops/linear.h"
#include "ops/scores.h"
#include "ops/vocabulary.h"
#include "system/scratch.h"

namespace ot {
namespace {

using Inputs = RowStep::Inputs;
using Outputs = RowStep::Outputs;
using Places = Dense<const int64_t, 1>;

// For one row: a column that is read, a tree that is walked, and a term of a sum.
constexpr double kColumnNanoseconds = 30, kTreeNanoseconds = 30, kTermNanoseconds = 1;

template <class T>
T* As(std::byte* data) {
  return reinterpret_cast<T*>(data);
}

// The last inputs of a step that takes categories are their codes, as `Coding` gives them.
const int32_t* CodesAt(const Inputs& inputs, size_t category, size_t categories) {
  Require(categories <= inputs.size(), "each category needs its codes");
  const Matrix& own = inputs[inputs.size() - categories + category];
  Require(own.type == kTypeOf<int32_t> && own.row_stride == sizeof(int32_t) && own.columns == 1,
          "codes must be int32");
  return reinterpret_cast<const int32_t*>(own.data);
}

// Each category has its input, its column, its vocabulary and the codes that it refuses.
using GivenCategory = std::tuple<size_t, size_t, nb::object, Dense<const uint8_t, 1>>;

RowStep Coding(const std::vector<GivenCategory>& categories) {
  std::vector<const Vocabulary*> vocabularies;
  for (const auto& [input, column, vocabulary, refused] : categories) {
    Require(nb::isinstance<Vocabulary>(vocabulary), "that is no vocabulary");
    vocabularies.push_back(nb::cast<const Vocabulary*>(vocabulary));
  }
  const auto run = [=](const Inputs& inputs, size_t rows, Outputs outputs) {
    for (size_t i = 0; i < categories.size(); ++i) {
      const auto& [input, column, _, refused] = categories[i];
      const Matrix& own = inputs.at(input);
      const bool is_coded = own.type == kTypeOf<int32_t>;
      Require(column < own.columns && (is_coded || own.type == kTypeOf<int64_t>), "no category");
      for (size_t row = 0; row < rows; ++row) {
        const std::byte* const cell = CellAt(own, row, column);
        const int32_t code =
            is_coded
                ? LoadNumber<int32_t>(cell)
                : vocabularies[i]->Find({reinterpret_cast<const char*>(cell), sizeof(int64_t)});
        Require(static_cast<size_t>(code) < refused.size() && !refused(code), "a refused category");
        As<int32_t>(outputs[i])[row] = code;
      }
    }
  };
  const std::vector<RowStep::Output> outputs(categories.size(), {kTypeOf<int32_t>, 1});
  return {outputs, kColumnNanoseconds * categories.size(), run};
}

// `add` fills totals[target * rows + row]. The outputs are the scores, and each label's position.
template <class T, class Add>
RowStep Scored(const Scoring& scoring, size_t targets, bool double_scores, double nanoseconds,
               Add add) {
  Require(std::is_same_v<T, double> || !double_scores, "the scores have the wrong type");
  const bool has_labels = scoring.labels != Scoring::Labels::kNone;
  const auto run = [=](const Inputs& inputs, size_t rows, Outputs outputs) {
    std::vector<T> totals(targets * rows, static_cast<T>(scoring.no_vote));
    add(inputs, rows, totals.data());
    int64_t* const labels = has_labels ? As<int64_t>(outputs[1]) : nullptr;
    if (double_scores) {
      FinishScores(scoring, totals.data(), targets, rows, As<T>(outputs[0]), labels);
    } else {
      FinishScores(scoring, totals.data(), targets, rows, As<float>(outputs[0]), labels);
    }
  };
  RowStep step{{{double_scores ? kTypeOf<double> : kTypeOf<float>, targets}}, nanoseconds, run};
  if (has_labels) step.outputs.push_back({kTypeOf<int64_t>, 1});
  return step;
}

RowStep Voting(const AnyForest& any, const Scoring& scoring, bool double_scores) {
  static_assert(kMostFewRows <= kBlockRows);
  const auto make = [&]<class T>(const Forest<T>& forest) {
    const auto add = [&any, &forest](const Inputs& inputs, size_t rows, T* totals) {
      CheckFeatures(any.columns, inputs, rows);
      forest.AddVotes(inputs, 0, rows, totals, rows, Scratch(forest.scratch_bytes()).data());
    };
    const double nanoseconds =
        kTreeNanoseconds * forest.trees.size() + kColumnNanoseconds * forest.columns.size();
    return Scored<T>(scoring, forest.targets, double_scores, nanoseconds, add);
  };
  return std::visit(make, any.forest);
}

template <class T>
RowStep Weighing(const Features& numbers, const Dense<const T, 2>& weights,
                 const std::vector<Dense<const T, 2>>& tables, const Scoring& scoring) {
  const size_t targets = weights.shape(1), terms = numbers.features.size() + tables.size();
  Require(weights.shape(0) == numbers.features.size(), "the weights do not match");
  for (const auto& each : tables) Require(each.shape(0) == targets, "a category does not match");
  const auto add = [=, &numbers](const Inputs& inputs, size_t rows, T* totals) {
    std::vector<Coded<const T*>> categories(tables.size());
    for (size_t i = 0; i < tables.size(); ++i) {
      categories[i] = {CodesAt(inputs, i, tables.size()), tables[i].shape(1), tables[i].data()};
    }
    CheckFeatures(numbers.features, inputs, rows);
    Weigh<T>(numbers.features, inputs, weights.data(), categories, targets, rows, totals);
  };
  const double nanoseconds = terms * (kColumnNanoseconds + kTermNanoseconds * targets);
  return Scored<T>(scoring, targets, std::is_same_v<T, double>, nanoseconds, add);
}

// The tables' values are copied bit for bit, so the result may also be of integers.
template <class T>
RowStep Expanding(const Features& numbers, const Places& places,
                  const std::vector<std::tuple<Places, Places, Dense<const T, 1>>>& tables,
                  size_t width, nb::handle dtype) {
  const NumberType type = TypeOfDtype(dtype);
  Require(places.size() == numbers.features.size() && type.bytes == sizeof(T) && type != kObjects,
          "the places or the type do not match");
  for (const auto& [starts, at, values] : tables) {
    Require(starts.size() > 0 && at.size() == values.size(), "a category does not match");
  }
  const auto run = [=, &numbers](const Inputs& inputs, size_t rows, Outputs outputs) {
    std::vector<Coded<SparseRows<T>>> categories(tables.size());
    for (size_t i = 0; i < tables.size(); ++i) {
      const auto& [starts, at, values] = tables[i];
      categories[i] = {CodesAt(inputs, i, tables.size()),
                       starts.size() - 1,
                       {{starts.data(), starts.size()}, {at.data(), at.size()}, values.data()}};
    }
    CheckFeatures(numbers.features, inputs, rows);
    Expand<T>(numbers.features, inputs, places.data(), categories, width, rows, As<T>(outputs[0]));
  };
  return {{{type, width}}, kColumnNanoseconds * (places.size() + tables.size()), run};
}

// The columns of its inputs, side by side, are those of the program.
RowStep Multiplying(const DenseProgram& program, const std::vector<size_t>& widths,
                    const std::vector<std::pair<size_t, nb::object>>& results) {
  std::vector<RowStep::Output> types;
  std::vector<Destination> blank;
  for (const auto& [number, dtype] : results) {
    const auto& [type, width] = types.emplace_back(
        RowStep::Output{TypeOfDtype(dtype), program.registers().at(number).width});
    Require(type != kObjects, "a result must be numbers");
    const auto item = static_cast<ptrdiff_t>(type.bytes);
    blank.push_back({number, nullptr, type, item * static_cast<ptrdiff_t>(width), item});
  }
  const auto run = [=, &program](const Inputs& inputs, size_t rows, Outputs outputs) {
    Require(std::ranges::equal(inputs, widths, {}, &Matrix::columns), "the wrong widths");
    std::vector<Column> columns;
    columns.reserve(program.columns());
    for (const Matrix& each : inputs) {
      // One row lies as a column without gaps does, which is read soonest.
      const ptrdiff_t stride =
          rows == 1 ? static_cast<ptrdiff_t>(each.type.bytes) : each.row_stride;
      for (size_t j = 0; j < each.columns; ++j) {
        columns.push_back({CellAt(each, 0, j), each.type, stride});
      }
    }
    Require(columns.size() == program.columns(), "the wrong number of columns");
    std::vector<Destination> destinations = blank;
    for (size_t i = 0; i < destinations.size(); ++i) destinations[i].data = outputs[i];
    Require(program.Run(columns, rows, destinations), "a number is out of bounds");
  };
  const double nanoseconds =
      kColumnNanoseconds * program.columns() + kTermNanoseconds * program.operands();
  return {types, nanoseconds, run};
}

RowStep Scaling(const Dense<const float, 1>& offsets, const Dense<const float, 1>& scales) {
  const size_t width = offsets.size();
  Require(scales.size() == width, "the arrays' shapes do not match");
  const auto run = [=](const Inputs& inputs, size_t rows, Outputs outputs) {
    const Matrix& own = inputs.at(0);
    Require(own.type == kTypeOf<float> && own.columns == width &&
                own.column_stride == sizeof(float) &&
                own.row_stride == static_cast<ptrdiff_t>(width * sizeof(float)),
            "the input does not match");
    BestKernels().scale_columns(reinterpret_cast<const float*>(own.data), rows, width,
                                offsets.data(), scales.data(), As<float>(outputs[0]));
  };
  return {{{kTypeOf<float>, width}}, kTermNanoseconds * width, run};
}

RowStep Taking(const Places& labels) {
  const auto run = [=](const Inputs& inputs, size_t rows, Outputs outputs) {
    const Matrix& own = inputs.at(0);
    Require(own.type == kTypeOf<int64_t> && own.columns == 1, "a row has one position");
    for (size_t row = 0; row < rows; ++row) {
      const auto position = LoadNumber<uint64_t>(CellAt(own, row, 0));
      Require(position < labels.size(), "there is no such label");
      As<int64_t>(outputs[0])[row] = labels(position);
    }
  };
  return {{{kTypeOf<int64_t>, 1}}, kTermNanoseconds, run};
}

template <class T>
void BindTyped(nb::class_<RowStep>& step) {
  step.def_static("weighing", Weighing<T>, "numbers"_a, "weights"_a.noconvert(),
                  "tables"_a.noconvert(), "scoring"_a, nb::keep_alive<0, 1>())
      .def_static("expanding", Expanding<T>, "numbers"_a, "places"_a, "tables"_a.noconvert(),
                  "width"_a, "dtype"_a, nb::keep_alive<0, 1>());
}

}  // namespace

void BindRowSteps(nb::module_& module) {
  nb::class_<RowStep> step(module, "RowStep");
  step.def_static("coding", Coding, "categories"_a)
      .def_static("voting", Voting, "forest"_a, "scoring"_a, "double_scores"_a,
                  nb::keep_alive<0, 1>())
      .def_static("multiplying", Multiplying, "program"_a, "widths"_a, "results"_a,
                  nb::keep_alive<0, 1>())
      .def_static("explaining", Explaining, "trees"_a, "shared"_a, "biases"_a, "labels"_a,
                  "adds_earlier"_a, nb::keep_alive<0, 1>())
      .def_static("scaling", Scaling, "offsets"_a, "scales"_a)
      .def_static("taking", Taking, "labels"_a);
  BindTyped<float>(step);
  BindTyped<double>(step);
}

}  // namespace ot
