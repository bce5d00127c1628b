#include "bindings/rows/reader.h"

#include <cmath>

#include "bindings/features.h"

namespace ot {
namespace {

bool IsAmong(const std::vector<nb::object>& types, PyObject* cell) {
  const auto own = reinterpret_cast<PyObject*>(Py_TYPE(cell));
  return std::ranges::any_of(types, [&](const nb::object& each) { return each.ptr() == own; });
}

// The borrowed value, or null.
PyObject* Find(PyObject* dict, PyObject* key) {
  PyObject* const value = PyDict_GetItemWithError(dict, key);
  if (!value && PyErr_Occurred()) throw nb::python_error();
  return value;
}

// What a null is fed as has passed the input's limits already.
template <class T>
bool StoreNull(const std::optional<double>& fill, double nan, T& out) {
  if (!fill) return false;
  if constexpr (std::is_floating_point_v<T>) {
    out = static_cast<T>(std::isnan(*fill) ? nan : *fill);
    return true;
  } else {
    return CastOne(*fill, false, Target{}, out) == Fault::kNone;
  }
}

template <class T>
bool Store(const NumberField& field, const NumberCell& rule, double number, T& out) {
  if (std::isnan(number)) return StoreNull(rule.for_nan, number, out);
  const Fault fault = CastOne(number, false, field.target, out);
  if (fault != Fault::kNone && !(fault == Fault::kRounded && rule.rounds)) return false;
  const auto fed = static_cast<double>(out);
  return rule.least <= fed && fed <= rule.greatest && !std::ranges::count(rule.refused, fed);
}

// Calls read(rule, row, out) for each cell of the field, until one returns false.
template <class Read>
bool Fill(const NumberField& field, Slots& slots, Read read) {
  return WithType(field.target.type, [&]<class T>(T) {
    T* out = reinterpret_cast<T*>(slots.Data(field.slot));
    for (size_t row = 0; row < slots.rows(); ++row) {
      for (const NumberCell& rule : field.cells) {
        if (!read(rule, row, *out++)) return false;
      }
    }
    return true;
  });
}

using GivenCell =
    std::tuple<size_t, double, double, std::vector<double>, bool, std::optional<double>,
               std::optional<double>, std::optional<nb::dict>, std::optional<double>>;

void AddNumbers(RowReader& self, size_t slot, nb::handle dtype,
                const std::vector<GivenCell>& cells) {
  const NumberType type = TypeOfDtype(dtype);
  Require(type != kObjects, "numbers need a type of numbers");
  const int digits = type.bytes == sizeof(float) ? std::numeric_limits<float>::digits
                                                 : std::numeric_limits<double>::digits;
  NumberField field{slot, {type, digits, INFINITY, true, false, {}}, {}};
  for (const auto& [column, least, greatest, refused, rounds, nan, none, codes, unknown] : cells) {
    Require(column < self.width, "there is no such column");
    field.cells.push_back({column, least, greatest, refused, rounds, nan, none, codes, unknown});
  }
  self.numbers.push_back(std::move(field));
}

void AddTexts(RowReader& self, size_t slot, std::vector<size_t> columns, nb::object for_nan,
              nb::object for_none, nb::object reserved, size_t most_characters,
              std::vector<nb::object> owners) {
  Require(std::ranges::all_of(columns, [&](size_t each) { return each < self.width; }),
          "there is no such column");
  Require(PyFrozenSet_CheckExact(reserved.ptr()), "the reserved texts are no frozenset");
  Require(owners.empty() || owners.size() == columns.size(), "each column needs a vocabulary");
  for (const nb::object& fill : {for_nan, for_none}) {
    Require(fill.is_none() || PyUnicode_CheckExact(fill.ptr()), "a null must be fed as text");
  }
  std::vector<const Vocabulary*> vocabularies;
  for (const nb::object& each : owners) {
    Require(nb::isinstance<Vocabulary>(each), "that is no vocabulary");
    vocabularies.push_back(nb::cast<const Vocabulary*>(each));
  }
  self.texts.push_back({slot, std::move(columns), for_nan, for_none, reserved, most_characters,
                        std::move(vocabularies), std::move(owners)});
}

}  // namespace

void RowReader::Check(const SlotLayout& layout, std::vector<bool>& written) const {
  const auto check = [&](size_t slot, NumberType type, size_t cells) {
    const auto& own = layout.types.at(slot);
    Require(own && own->type == type && own->width == cells && !written[slot],
            "a field does not fit its slot");
    written[slot] = true;
  };
  for (const NumberField& each : numbers) check(each.slot, each.target.type, each.cells.size());
  for (const TextField& each : texts) {
    check(each.slot, each.vocabularies.empty() ? kObjects : kTypeOf<int32_t>, each.columns.size());
  }
}

bool RowReader::ToNumber(PyObject* cell, double& number) const {
  if (PyFloat_CheckExact(cell) || IsAmong(float_types, cell)) {
    number = PyFloat_AsDouble(cell);
  } else if (PyLong_CheckExact(cell) || PyBool_Check(cell) || IsAmong(integer_types, cell)) {
    int overflow;
    number = static_cast<double>(PyLong_AsLongLongAndOverflow(cell, &overflow));
    if (overflow || std::abs(number) >= integers_below) return false;
  } else {
    return false;
  }
  if (number == -1 && PyErr_Occurred()) throw nb::python_error();
  return true;
}

bool RowReader::IsNan(PyObject* cell) const {
  double number;
  return ToNumber(cell, number) && std::isnan(number);
}

template <class T>
bool RowReader::ReadNumber(const NumberField& field, const NumberCell& rule, PyObject* cell,
                           T& out) const {
  double number = 0;
  if (!rule.codes) {
    if (cell == Py_None) return StoreNull(rule.for_none, NAN, out);
    return ToNumber(cell, number) && Store(field, rule, number, out);
  }
  if (cell != Py_None && !PyUnicode_CheckExact(cell) && !ToNumber(cell, number)) return false;
  PyObject* const code = Find(rule.codes->ptr(), std::isnan(number) ? Py_None : cell);
  if (code ? !PyFloat_CheckExact(code) : !rule.unknown) return false;
  return Store(field, rule, code ? PyFloat_AsDouble(code) : *rule.unknown, out);
}

bool RowReader::ReadTexts(const TextField& field, std::span<const nb::object> cells,
                          const SlotLayout& layout, Slots& slots) const {
  std::optional<NewArray> strings;
  if (const RowType& own = *layout.types[field.slot]; field.vocabularies.empty()) {
    slots.Set(field.slot, strings.emplace(slots.rows(), own.cell, own.dtype).array);
  }
  auto* const codes = reinterpret_cast<int32_t*>(slots.Data(field.slot));
  for (size_t row = 0, index = 0; row < slots.rows(); ++row) {
    for (size_t j = 0; j < field.columns.size(); ++j, ++index) {
      PyObject* text = cells[row * width + field.columns[j]].ptr();
      if (PyUnicode_CheckExact(text)) {
        if (size_t(PyUnicode_GetLength(text)) > field.most_characters) return false;
        const int is_reserved = PySet_Contains(field.reserved.ptr(), text);
        if (is_reserved < 0) throw nb::python_error();
        if (is_reserved) return false;
      } else {
        text = text == Py_None ? field.for_none.ptr() : IsNan(text) ? field.for_nan.ptr() : Py_None;
        if (text == Py_None) return false;
      }
      const auto store = [&](std::string_view bytes) {
        if (strings) return strings->SetObject(index, nb::borrow(text));
        codes[index] = field.vocabularies[j]->Find(bytes);
      };
      if (!WithUtf8(text, store)) return false;
    }
  }
  return true;
}

// The cells are owned, since comparing two keys may run code that changes a row.
bool RowReader::Gather(PyObject* row, std::vector<nb::object>& cells) const {
  if (keys) {
    if (!PyDict_CheckExact(row)) return false;
    if (!takes_other_keys && size_t(PyDict_Size(row)) != width) return false;
    for (const nb::object& key : *keys) {
      PyObject* const cell = Find(row, key.ptr());
      if (!cell) return false;
      cells.push_back(nb::borrow(cell));
    }
    return true;
  }
  if (!PyList_CheckExact(row) || size_t(PyList_Size(row)) != width) return false;
  for (size_t column = 0; column < width; ++column) {
    PyObject* const cell = PyList_GetItem(row, column);
    // Even in a column that is not read, a list would make the rows one column of lists.
    const bool is_scalar = PyFloat_Check(cell) || PyLong_Check(cell) || PyUnicode_Check(cell) ||
                           cell == Py_None || IsAmong(integer_types, cell);
    if (!is_scalar) return false;
    cells.push_back(nb::borrow(cell));
  }
  return true;
}

bool RowReader::ReadCells(std::span<const nb::object> cells, const SlotLayout& layout,
                          Slots& slots) const {
  for (const NumberField& field : numbers) {
    const auto read = [&](const NumberCell& rule, size_t row, auto& out) {
      return ReadNumber(field, rule, cells[row * width + rule.column].ptr(), out);
    };
    if (!Fill(field, slots, read)) return false;
  }
  return std::ranges::all_of(
      texts, [&](const TextField& field) { return ReadTexts(field, cells, layout, slots); });
}

bool RowReader::ReadRows(std::span<const nb::object> rows, const SlotLayout& layout,
                         Slots& slots) const {
  if (!keys && !Takes(kObjects)) return false;
  std::vector<nb::object> cells;
  cells.reserve(rows.size() * width);
  for (const nb::object& row : rows) {
    if (!Gather(row.ptr(), cells)) return false;
  }
  return ReadCells(cells, layout, slots);
}

bool RowReader::ReadArray(const Matrix& array, const SlotLayout& layout, Slots& slots) const {
  if (array.columns != width || !Takes(array.type)) return false;
  if (array.type == kObjects) {
    std::vector<nb::object> cells;
    cells.reserve(array.rows * width);
    for (size_t index = 0; index < array.rows * width; ++index) {
      cells.push_back(nb::borrow(ObjectAt(CellAt(array, index / width, index % width))));
    }
    return ReadCells(cells, layout, slots);
  }
  const LoadDouble load = DoubleLoader(array.type);
  const auto fill = [&](const NumberField& field) {
    return Fill(field, slots, [&](const NumberCell& rule, size_t row, auto& out) {
      const double number = load(CellAt(array, row, rule.column));
      const bool is_exact = array.type.kind == 'f' || std::abs(number) < integers_below;
      return is_exact && !rule.codes && Store(field, rule, number, out);
    });
  };
  return texts.empty() && std::ranges::all_of(numbers, fill);
}

void BindRowReader(nb::module_& module) {
  using Objects = std::vector<nb::object>;
  nb::class_<RowReader>(module, "RowReader")
      .def(
          "__init__",
          [](RowReader* self, std::optional<Objects> keys, size_t width, bool takes_other_keys,
             const Objects& dtypes, double integers_below, Objects floats, Objects integers) {
            Require(width <= RowType::kMostWidth && (!keys || keys->size() == width),
                    "each column needs a key");
            Require(integers_below <= kExactIntegers, "a double does not hold such integers");
            std::vector<NumberType> types;
            for (const nb::object& each : dtypes) types.push_back(TypeOfDtype(each));
            new (self) RowReader{std::move(keys),
                                 width,
                                 takes_other_keys,
                                 std::move(types),
                                 integers_below,
                                 std::move(floats),
                                 std::move(integers),
                                 {},
                                 {}};
          },
          "keys"_a.none(), "width"_a, "takes_other_keys"_a, "array_types"_a, "integers_below"_a,
          "float_types"_a, "integer_types"_a)
      .def("add_numbers", AddNumbers, "slot"_a, "dtype"_a, "cells"_a)
      .def("add_texts", AddTexts, "slot"_a, "columns"_a, "for_nan"_a.none(), "for_none"_a.none(),
           "reserved"_a, "most_characters"_a, "vocabularies"_a);
}

}  // namespace ot
