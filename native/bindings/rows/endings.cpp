#include "bindings/rows/endings.h"

#include <cmath>
#include <numeric>

#include "bindings/features.h"
#include "ops/cast.h"
#include "ops/scores.h"

namespace ot {
namespace {

// Half of what the general path allows, so that no rounding of a sum decides.
constexpr double kProbabilityTolerance = 0.005;

bool Convert(NumberType from, const std::byte* cell, NumberType to, std::byte* out) {
  if (from == to) return std::copy_n(cell, to.bytes, out), true;
  const double number = DoubleLoader(from)(cell);
  const double exact = to == kTypeOf<float> ? 0x1p24 : kExactIntegers;
  if (from.kind != 'f' && std::abs(number) >= exact) return false;
  return WithType(to, [&]<class T>(T) {
    T& value = *reinterpret_cast<T*>(out);
    if constexpr (std::is_floating_point_v<T>) {
      return value = static_cast<T>(number), true;
    } else {
      return CastOne(number, false, Target{}, value) == Fault::kNone;
    }
  });
}

// It follows `Labeller` in Python, for the rows about which that has nothing to say.
struct Classifier {
  enum class Gives { kCodes, kScores, kSecondScore, kSignedScore };

  Gives gives;
  std::optional<size_t> label, scores;  // positions among the outputs
  nb::dict codes;                       // by label
  std::vector<size_t> order;            // the model's column for each class
  bool are_probabilities, checks_sums, checks_label;
  nb::object dtype;

  // A score for each class, in the model's order. False if one is NaN, or cannot be a probability.
  bool ReadScores(const Matrix& matrix, size_t row, std::span<double> own) const {
    const bool only_second = matrix.columns == 1 && own.size() == 2;
    Require(matrix.type.kind == 'f' && (only_second || matrix.columns == own.size()), "bad scores");
    const LoadDouble load = DoubleLoader(matrix.type);
    for (size_t k = 0; k < matrix.columns; ++k) own[only_second + k] = load(CellAt(matrix, row, k));
    if (only_second) own[0] = are_probabilities ? 1 - own[1] : -own[1];
    const double sum = std::accumulate(own.begin(), own.end(), 0.0);
    const auto is_share = [](double x) { return std::abs(x - 0.5) < 0.5 + kProbabilityTolerance; };
    return checks_sums
               ? std::abs(sum - 1) < kProbabilityTolerance && std::ranges::all_of(own, is_share)
               : std::isfinite(sum);
  }

  // Negative for a label that is no class.
  int64_t CodeOf(const Matrix& labels, size_t row) const {
    Require(labels.columns == 1, "a row has one label");
    const nb::object key = ToObject(labels.type, CellAt(labels, row, 0));
    PyObject* const found = PyDict_GetItemWithError(codes.ptr(), key.ptr());
    if (!found && PyErr_Occurred()) throw nb::python_error();
    size_t code;
    return found && nb::try_cast(nb::handle(found), code) && code < order.size() ? code : -1;
  }

  nb::object operator()(std::span<const Matrix> outputs, size_t rows) const {
    Require(std::max(label, scores) < outputs.size(), "there is no such output");
    const size_t classes = order.size();
    const NewArray result(rows, {&classes, gives == Gives::kScores}, dtype);
    auto* const numbers = reinterpret_cast<double*>(result.data);
    std::vector<double> own(classes);
    const auto score = [&](size_t code) { return own[order[code]]; };
    for (size_t row = 0; row < rows; ++row) {
      int64_t code = label ? CodeOf(outputs[*label], row) : 0;
      if (code < 0 || (scores && !ReadScores(outputs[*scores], row, own))) return nb::none();
      if (checks_label && score(code) < std::ranges::max(own)) return nb::none();
      if (are_probabilities) NormalizeRows(own.data(), 1, classes, own.data());
      for (size_t k = 1; !label && k < classes; ++k) code = score(k) > score(code) ? k : code;
      if (gives == Gives::kCodes) {
        reinterpret_cast<int64_t*>(result.data)[row] = code;
      } else if (gives == Gives::kScores) {
        for (size_t k = 0; k < classes; ++k) numbers[row * classes + k] = score(k);
      } else {
        numbers[row] =
            gives == Gives::kSecondScore ? score(1) : std::copysign(score(1), code == 1 ? 1 : -1);
      }
    }
    return result.array;
  }
};

RowEnding Classifying(const std::string& gives, std::optional<size_t> label,
                      std::optional<size_t> scores, nb::dict codes, std::vector<size_t> order,
                      bool are_probabilities, bool checks_sums, bool checks_label) {
  const auto what = Named<Classifier::Gives>(gives, {"codes", "scores", "second", "signed"});
  const bool gives_codes = what == Classifier::Gives::kCodes;
  Require(order.size() > 1 && std::ranges::max(order) < order.size(), "the order is not valid");
  Require(scores || (label && gives_codes), "it needs scores");
  nb::object dtype = nb::module_::import_("numpy").attr("dtype")(gives_codes ? "i8" : "f8");
  return {Classifier{what, label, scores, std::move(codes), std::move(order), are_probabilities,
                     checks_sums, checks_label, std::move(dtype)}};
}

RowEnding Joining(nb::object dtype, bool as_vector) {
  return {[=, type = TypeOfDtype(dtype)](std::span<const Matrix> outputs, size_t rows) {
    return Join(outputs, rows, dtype, type, as_vector);
  }};
}

}  // namespace

nb::object Join(std::span<const Matrix> matrices, size_t rows, nb::handle dtype, NumberType type,
                bool as_vector) {
  size_t width = 0, index = 0;
  for (const Matrix& each : matrices) width += each.columns;
  const NewArray result(rows, {&width, !as_vector || width != 1}, dtype);
  for (size_t row = 0; row < rows; ++row) {
    for (const Matrix& each : matrices) {
      for (size_t column = 0; column < each.columns; ++column, ++index) {
        const std::byte* const cell = CellAt(each, row, column);
        if (type == kObjects) {
          result.SetObject(index, ToObject(each.type, cell));
        } else if (!Convert(each.type, cell, type, result.data + index * type.bytes)) {
          return nb::none();
        }
      }
    }
  }
  return result.array;
}

void BindRowEndings(nb::module_& module) {
  nb::class_<RowEnding>(module, "RowEnding")
      .def_static("joining", Joining, "dtype"_a, "as_vector"_a)
      .def_static("classifying", Classifying, "gives"_a, "label"_a.none(), "scores"_a.none(),
                  "codes"_a, "order"_a, "are_probabilities"_a, "checks_sums"_a, "checks_label"_a);
}

}  // namespace ot
