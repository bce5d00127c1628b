#include "bindings/features.h"

#include <cmath>

#include "ops/linear.h"
#include "ops/vocabulary.h"

namespace ot {
namespace {

using Codes = Dense<const int32_t, 1>;
using Places = Dense<const int64_t, 1>;
using PythonOperation = std::tuple<unsigned, double, double, double>;
using PythonFeature = std::tuple<size_t, size_t, std::vector<PythonOperation>, std::vector<double>>;

template <class T>
void WeighFeatures(const Features& numbers, const std::vector<AnyMatrix>& inputs,
                   const Dense<const T, 2>& weights, const std::vector<Codes>& codes,
                   const std::vector<Dense<const T, 2>>& tables, const Dense<T, 2>& totals) {
  const size_t targets = totals.shape(0), rows = totals.shape(1);
  Require(weights.shape(0) == numbers.features.size() && weights.shape(1) == targets &&
              codes.size() == tables.size(),
          "the weights do not match");
  std::vector<Coded<const T*>> categories;
  for (size_t i = 0; i < codes.size(); ++i) {
    Require(codes[i].size() == rows && tables[i].shape(0) == targets, "a category does not match");
    categories.push_back({codes[i].data(), tables[i].shape(1), tables[i].data()});
  }
  const std::vector<Matrix> matrices = MatricesOf(inputs);
  CheckFeatures(numbers.features, matrices, rows);
  const nb::gil_scoped_release released;
  Weigh<T>(numbers.features, matrices, weights.data(), categories, targets, rows, totals.data());
}

template <class T>
void ExpandFeatures(const Features& numbers, const std::vector<AnyMatrix>& inputs,
                    const Places& places, const std::vector<Codes>& codes,
                    const std::vector<std::tuple<Places, Places, Dense<const T, 1>>>& tables,
                    const Dense<T, 2>& out) {
  const size_t rows = out.shape(0);
  Require(places.size() == numbers.features.size() && codes.size() == tables.size(),
          "the places do not match");
  std::vector<Coded<SparseRows<T>>> categories;
  for (size_t i = 0; i < codes.size(); ++i) {
    const auto& [starts, at, values] = tables[i];
    Require(codes[i].size() == rows && starts.size() > 0 && at.size() == values.size(),
            "a category does not match");
    categories.push_back({codes[i].data(),
                          starts.size() - 1,
                          {{starts.data(), starts.size()}, {at.data(), at.size()}, values.data()}});
  }
  const std::vector<Matrix> matrices = MatricesOf(inputs);
  CheckFeatures(numbers.features, matrices, rows);
  const nb::gil_scoped_release released;
  Expand<T>(numbers.features, matrices, places.data(), categories, out.shape(1), rows, out.data());
}

template <class Offset>
void EncodeTexts(const Vocabulary& vocabulary, const Dense<const Offset, 1>& offsets,
                 const Dense<const uint8_t, 1>& data, const Dense<int32_t, 1>& codes) {
  Require(offsets.size() == codes.size() + 1, "each text needs a code");
  const std::string_view texts(reinterpret_cast<const char*>(data.data()), data.size());
  vocabulary.FindAll(offsets.data(), codes.size(), texts, codes.data());
}

void EncodeIntegers(const Vocabulary& vocabulary, const Places& values,
                    const Dense<int32_t, 1>& codes) {
  Require(values.size() == codes.size(), "each value needs a code");
  for (size_t i = 0; i < codes.size(); ++i) {
    codes(i) = vocabulary.Find({reinterpret_cast<const char*>(&values(i)), sizeof(int64_t)});
  }
}

// The codes for NaN and for None are negative if those are not to be encoded.
bool EncodeObjects(const Vocabulary& vocabulary, const nb::list& cells,
                   const Dense<int32_t, 1>& codes, int32_t nan_code, int32_t none_code) {
  Require(cells.size() == codes.size(), "each cell needs a code");
  for (size_t i = 0; i < codes.size(); ++i) {
    PyObject* cell = PyList_GetItem(cells.ptr(), i);
    if (!PyUnicode_CheckExact(cell)) {
      const bool is_nan = PyFloat_Check(cell) && std::isnan(PyFloat_AsDouble(cell));
      if ((codes(i) = is_nan ? nan_code : cell == Py_None ? none_code : -1) < 0) return false;
      continue;
    }
    const auto find = [&](std::string_view text) { codes(i) = vocabulary.Find(text); };
    if (!WithUtf8(cell, find)) return false;
  }
  return true;
}

template <class T>
void BindTyped(nb::class_<Features>& features) {
  features
      .def("weigh", WeighFeatures<T>, "inputs"_a, "weights"_a, "codes"_a, "tables"_a,
           "totals"_a.noconvert())
      .def("expand", ExpandFeatures<T>, "inputs"_a, "places"_a, "codes"_a, "tables"_a,
           "out"_a.noconvert());
}

}  // namespace

void BindFeatures(nb::module_& module) {
  nb::class_<Features> features(module, "Features");
  features.def(
      "__init__",
      [](Features* self, const std::vector<PythonFeature>& given) {
        std::vector<Feature> features;
        for (const auto& [matrix, column, listed, table] : given) {
          std::vector<Operation> operations;
          for (const auto& [kind, operand, low, high] : listed) {
            Require(kind < Operation::kKinds, "an operation is unknown");
            operations.push_back({static_cast<Operation::Kind>(kind), operand, low, high});
          }
          features.push_back({matrix, column, std::move(operations), table});
        }
        new (self) Features{std::move(features)};
      },
      "features"_a);
  BindTyped<float>(features);
  BindTyped<double>(features);

  nb::class_<Vocabulary>(module, "Vocabulary")
      .def(
          "__init__",
          [](Vocabulary* self, const std::vector<nb::bytes>& given) {
            std::vector<std::string> words;
            for (const nb::bytes& word : given) words.emplace_back(word.c_str(), word.size());
            new (self) Vocabulary(std::move(words));
          },
          "words"_a)
      .def("encode_texts", EncodeTexts<int32_t>, "offsets"_a.noconvert(), "data"_a,
           "codes"_a.noconvert(), WithoutGil())
      .def("encode_texts", EncodeTexts<int64_t>, "offsets"_a.noconvert(), "data"_a,
           "codes"_a.noconvert(), WithoutGil())
      .def("encode_integers", EncodeIntegers, "values"_a, "codes"_a.noconvert(), WithoutGil())
      .def("encode_objects", EncodeObjects, "cells"_a, "codes"_a.noconvert(), "nan_code"_a = -1,
           "none_code"_a = -1);
}

}  // namespace ot
