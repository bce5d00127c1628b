// The tensors of one call on a few rows. Native steps see them as matrices, and Python as arrays.
#pragma once

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <forward_list>

#include "bindings/rows/arrays.h"

namespace ot {

// The type of a tensor that has an index of its first axis for each row.
struct RowType {
  using Given = std::pair<nb::object, std::vector<size_t>>;
  static constexpr size_t kMostWidth = 1 << 24;

  explicit RowType(const Given& given)
      : dtype(given.first), type(TypeOfDtype(dtype)), cell(given.second) {
    for (const size_t size : cell) {
      Require(0 < size && size <= kMostWidth && (width *= size) <= kMostWidth, "a bad row shape");
    }
  }

  nb::object dtype;
  NumberType type;
  std::vector<size_t> cell;
  size_t width = 1;
};

struct SlotLayout {
  // A slot without a type holds whatever a function of Python's returned.
  std::vector<std::optional<RowType>> types;
  // A call's memory has `row_bytes` for each row. A slot of numbers starts at its offset times
  // rows.
  std::vector<size_t> offsets;
  size_t row_bytes = 0;

  void Add(const std::optional<RowType::Given>& given) {
    const auto& own = given ? types.emplace_back(*given) : types.emplace_back();
    offsets.push_back(row_bytes);
    if (own) row_bytes += (own->width * own->type.bytes + 7) / 8 * 8;
  }
};

class Slots {
 public:
  Slots(const SlotLayout& layout, size_t rows)
      : layout_(layout),
        rows_(rows),
        memory_(new std::byte[rows * layout.row_bytes]),
        objects_(layout.types.size()) {}

  size_t rows() const { return rows_; }
  // The memory of a slot that has a type of numbers.
  std::byte* Data(size_t slot) const { return memory_.get() + rows_ * layout_.offsets[slot]; }
  void Set(size_t slot, nb::object value) { objects_[slot] = std::move(value); }

  // Throws std::invalid_argument if the slot's object is no array of these rows, or of this type.
  Matrix View(size_t slot, const RowType* wanted = nullptr) {
    if (const auto& own = layout_.types[slot]; own && own->type != kObjects) {
      Require(!wanted || (wanted->type == own->type && wanted->cell == own->cell), "another type");
      const auto item = static_cast<ptrdiff_t>(own->type.bytes);
      return {Data(slot), own->type, rows_, own->width, item * ptrdiff_t(own->width), item};
    }
    ArrayView& view = views_.emplace_front();
    Require(view.Open(objects_[slot].ptr()) && view.matrix().rows == rows_, "other rows");
    Require(!wanted || (wanted->type == view.matrix().type &&
                        std::ranges::equal(wanted->cell, view.shape().subspan(1), {}, {},
                                           [](Py_ssize_t size) { return size_t(size); })),
            "another type");
    return view.matrix();
  }

  // Python gets a copy of a slot's numbers, since it may keep them beyond the call.
  nb::handle Object(size_t slot) {
    if (!objects_[slot].is_valid()) {
      const RowType& own = *layout_.types[slot];
      NewArray copy(rows_, own.cell, own.dtype);
      std::copy_n(Data(slot), rows_ * own.width * own.type.bytes, copy.data);
      objects_[slot] = std::move(copy.array);
    }
    return objects_[slot];
  }

 private:
  const SlotLayout& layout_;
  size_t rows_;
  std::unique_ptr<std::byte[]> memory_;
  std::vector<nb::object> objects_;
  std::forward_list<ArrayView> views_;
};

}  // namespace ot
