#include "shap/row_tests.h"

#include <cstring>

namespace ot {
namespace {

void SortAndDeduplicate(std::vector<double>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

// The place of `value` among some sorted members from 1 on, or 0. No branch depends on the value.
size_t NumberAmong(const std::vector<double>& members, double value) {
  if (members.empty()) return 0;
  const double* at = members.data();
  for (size_t count = members.size(); count > 1; count -= count / 2) {
    at += count / 2 * (at[count / 2] <= value);
  }
  return (at - members.data() + 1) * (*at == value);
}

// Copies some rows of a feature's column, and gives them as a matrix that has it in every column.
Matrix Gathered(const Matrix& from, size_t column, BlockRows rows, std::byte* to) {
  const std::byte* first = from.data + static_cast<ptrdiff_t>(column) * from.column_stride;
  WithType(from.type, [&]<class T>(T) {
    for (size_t i = 0; i < rows.count; ++i) {
      std::memcpy(to + i * sizeof(T), first + static_cast<ptrdiff_t>(rows[i]) * from.row_stride,
                  sizeof(T));
    }
  });
  return {to, from.type, rows.count, from.columns, static_cast<ptrdiff_t>(from.type.bytes), 0};
}

}  // namespace

TestedColumns::TestedColumns(const GameOptions& options)
    : options_(options), columns_(2 * options.columns.size()) {}

void TestedColumns::Note(const Tree::Node& test) {
  Column& column = columns_[test.column];
  (test.kind == Tree::Kind::kSet ? column.has_sets : column.has_plane) = true;
  column.members.insert(column.members.end(), test.members.begin(), test.members.end());
  if (column.members.size() > 2 * column.sorted) {
    SortAndDeduplicate(column.members), column.sorted = column.members.size();
  }
}

void TestedColumns::Settle() {
  for (uint32_t i = 0; i < columns_.size(); ++i) {
    Column& column = columns_[i];
    SortAndDeduplicate(column.members), column.members.shrink_to_fit();
    if (column.has_plane) column.plane = planes_++;
    if (column.has_sets) column.first_mask = masks_, masks_ += column.members.size() + 1;
    if (column.has_plane || column.has_sets) used_.push_back(i);
  }
  if (planes_ >> 29 || masks_ >> 32) throw std::invalid_argument("it tests too many columns");
}

size_t TestedColumns::held_bytes() const {
  return columns_.size() * (sizeof(Column) + 32) + masks_ * sizeof(double);
}

size_t TestedColumns::block_bytes() const {
  return planes_ * kMaskRows * (options_.doubles ? 8 : 4) + Carver::Bytes<RowMask>(planes_) +
         Carver::Bytes<RowMask>(masks_);
}

TestedRows TestedColumns::ReadBlock(const std::vector<Matrix>& matrices, BlockRows rows,
                                    size_t lanes, Carver& scratch) const {
  TestedRows out{scratch.Take<float>(planes_ * kMaskRows * (1 + options_.doubles)),
                 scratch.Take<RowMask>(planes_), scratch.Take<RowMask>(masks_), rows.count};
  std::fill_n(out.members, masks_, 0);
  options_.doubles ? Read<double>(matrices, rows, lanes, out)
                   : Read<float>(matrices, rows, lanes, out);
  return out;
}

template <class T>
void TestedColumns::Read(const std::vector<Matrix>& matrices, BlockRows rows, size_t lanes,
                         TestedRows& out) const {
  std::vector<Matrix> gathered(rows.listed ? matrices.size() : 0);
  alignas(64) std::byte copy[kMaskRows * sizeof(double)];
  alignas(64) T spare[kMaskRows];
  for (const uint32_t index : used_) {
    const Column& column = columns_[index];
    const Feature& feature = options_.columns[index / 2];
    T* values = column.has_plane ? static_cast<T*>(out.planes) + column.plane * kMaskRows : spare;
    if (rows.listed) {
      gathered[feature.matrix] = Gathered(matrices[feature.matrix], feature.column, rows, copy);
      LoadFeature(feature, gathered, 0, rows.count, values);
    } else {
      LoadFeature(feature, matrices, rows.first, rows.count, values);
    }
    RowMask nans = 0;
    int has_nan = 0;
    for (size_t i = 0; i < rows.count; ++i) has_nan |= values[i] != values[i];
    for (size_t i = 0; has_nan && i < rows.count; ++i) nans |= RowMask{std::isnan(values[i])} << i;
    if (column.has_plane) {
      std::fill(values + rows.count, values + lanes, 0);
      out.nans[column.plane] = nans;
    }
    if (!column.has_sets) continue;
    RowMask* masks = out.members + column.first_mask;
    for (size_t i = 0; i < rows.count; ++i) {
      masks[NumberAmong(column.members, index % 2 ? std::trunc(values[i]) : values[i])] |=
          RowMask{1} << i;
    }
    masks[0] = nans;
  }
}

RowTests::RowTests(const TestedColumns& columns, const ShapKernels& kernels)
    : columns_(columns),
      mark_(columns.options_.doubles ? kernels.mark_doubles : kernels.mark_floats) {}

void RowTests::Add(const Tree::Node& from, uint32_t before, bool by_passing) {
  const TestedColumns::Column& column = columns_.columns_[from.column];
  RowTest& test = tests_.emplace_back();
  test.before = before, test.plane = column.plane, test.is_set = from.kind == Tree::Kind::kSet;
  test.nan_passes = from.nan_goes_right, test.passing_is_second = from.right && !by_passing;
  if (!(test.is_set ? column.has_sets : column.has_plane))
    throw std::invalid_argument("its trees have changed");
  if (!test.is_set) {
    if (columns_.options_.doubles) {
      test.wide = from.threshold;
    } else {
      test.narrow = static_cast<float>(from.threshold);
    }
    return;
  }
  const size_t first = members_.size();
  if (from.nan_goes_right) members_.push_back(column.first_mask);
  for (const double member : from.members) {
    members_.push_back(column.first_mask + NumberAmong(column.members, member));
  }
  if (members_.size() >> 32) throw std::invalid_argument("the forest is too large");
  test.members = {static_cast<uint32_t>(first), static_cast<uint32_t>(members_.size() - first)};
}

}  // namespace ot
