// Casts and checks the cells of a few rows, as Python holds them, into a model's inputs.
//
// It words no error. It declines whatever it is not sure of, and the general path then decides.
#pragma once

#include "bindings/rows/slots.h"
#include "ops/cast.h"
#include "ops/vocabulary.h"

namespace ot {

// One value in a row of an input of numbers.
struct NumberCell {
  size_t column;
  double least, greatest;
  std::vector<double> refused;
  bool rounds;                              // whether a whole number may lose digits
  std::optional<double> for_nan, for_none;  // what each null is fed as, unless it is refused
  std::optional<nb::dict> codes;            // for categories, where a null has the key None
  std::optional<double> unknown;            // the code of any other value
};

struct NumberField {
  size_t slot;
  Target target;
  std::vector<NumberCell> cells;
};

struct TextField {
  size_t slot;
  std::vector<size_t> columns;
  nb::object for_nan, for_none;  // None if that null is refused
  nb::object reserved;           // a frozenset of the texts that are refused
  size_t most_characters;
  // With one for each column the slot gets int32 codes, and with none the strings themselves.
  std::vector<const Vocabulary*> vocabularies;
  std::vector<nb::object> owners;
};

class RowReader {
 public:
  // With keys it reads dicts, and otherwise arrays and lists of `width` cells.
  std::optional<std::vector<nb::object>> keys;
  size_t width;
  bool takes_other_keys;
  std::vector<NumberType> array_types;  // lists are read if objects are among them
  double integers_below;
  // The exact types of the scalars that are read like a float, and like an int.
  std::vector<nb::object> float_types, integer_types;
  std::vector<NumberField> numbers;
  std::vector<TextField> texts;

  // Throws std::invalid_argument unless its fields fit. Marks the slots that it writes.
  void Check(const SlotLayout& layout, std::vector<bool>& written) const;
  // `rows` are exact dicts or lists, as many as `slots` has room for.
  bool ReadRows(std::span<const nb::object> rows, const SlotLayout& layout, Slots& slots) const;
  bool ReadArray(const Matrix& array, const SlotLayout& layout, Slots& slots) const;

 private:
  bool Takes(NumberType type) const { return std::ranges::count(array_types, type); }
  bool Gather(PyObject* row, std::vector<nb::object>& cells) const;
  bool ReadCells(std::span<const nb::object> cells, const SlotLayout& layout, Slots& slots) const;
  bool ToNumber(PyObject* cell, double& number) const;
  bool IsNan(PyObject* cell) const;
  template <class T>
  bool ReadNumber(const NumberField& field, const NumberCell& rule, PyObject* cell, T& out) const;
  bool ReadTexts(const TextField& field, std::span<const nb::object> cells,
                 const SlotLayout& layout, Slots& slots) const;
};

void BindRowReader(nb::module_& module);

}  // namespace ot
