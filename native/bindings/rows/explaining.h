// Tree SHAP as a step of a program for a few rows. It follows `TreeContributions` in Python.
#pragma once

#include "bindings/bindings.h"
#include "bindings/rows/step.h"
#include "ops/cast.h"
#include "shap/tree_shap.h"

namespace ot {

// A row alone fills only one lane of the vectors.
constexpr double kFlopNanoseconds = 0.1;

// The position of each row's label.
inline std::vector<int64_t> ChosenClasses(const Matrix& given, const std::vector<int64_t>& labels) {
  Require(given.type == kTypeOf<int64_t> && given.columns == 1, "a row has one label");
  std::vector<int64_t> positions(given.rows);
  for (size_t row = 0; row < given.rows; ++row) {
    const auto found = std::ranges::find(labels, LoadNumber<int64_t>(CellAt(given, row, 0)));
    Require(found != labels.end(), "there is no such label");
    positions[row] = found - labels.begin();
  }
  return positions;
}

// The inputs are those of the trees, then any earlier shares, and with `labels` each row's label.
// The game's last places are the players that are shared, in equal parts, among several columns.
inline RowStep Explaining(const TreeShap& shap, const std::vector<std::vector<size_t>>& shared,
                          const std::vector<double>& biases, const std::vector<int64_t>& labels,
                          bool adds_earlier) {
  const size_t places = shap.game().options().width, width = places - shared.size();
  const size_t further = adds_earlier + !labels.empty();
  Require(shared.size() <= places && std::max<size_t>(labels.size(), 1) <= biases.size(),
          "the shared players or the biases do not match");
  for (const auto& columns : shared) {
    Require(!columns.empty() && std::ranges::max(columns) < width, "there is no such column");
  }
  const auto run = [=, &shap](const RowStep::Inputs& inputs, size_t rows, RowStep::Outputs out) {
    Require(further <= inputs.size(), "an input is missing");
    const std::vector<Matrix> matrices(inputs.begin(), inputs.end() - further);
    const Matrix* const earlier = adds_earlier ? &inputs[matrices.size()] : nullptr;
    Require(!earlier || (earlier->type == kTypeOf<double> && earlier->columns == width + 1),
            "the earlier shares do not match");
    const auto chosen =
        labels.empty() ? std::vector<int64_t>(rows) : ChosenClasses(inputs.back(), labels);
    CheckFeatures(shap.game().options().columns, matrices, rows);
    std::vector<double> totals((places + 1) * rows);
    AddContributions(shap, matrices, rows, chosen, totals.data(), nullptr);
    for (size_t row = 0; row < rows; ++row) {
      double* const values = reinterpret_cast<double*>(out[0]) + row * (width + 1);
      for (size_t j = 0; j < width; ++j) values[j] = totals[j * rows + row];
      for (size_t player = width; const auto& columns : shared) {
        const double part = totals[player++ * rows + row] / columns.size();
        for (const size_t column : columns) values[column] += part;
      }
      values[width] = totals[places * rows + row] + biases[chosen[row]];
      for (size_t j = 0; earlier && j <= width; ++j) {
        values[j] += LoadNumber<double>(CellAt(*earlier, row, j));
      }
    }
  };
  double flops = 0;
  for (const Game::Part& part : shap.game().parts()) flops += part.flops;
  return {{{kTypeOf<double>, width + 1}}, kFlopNanoseconds * flops, run};
}

}  // namespace ot
