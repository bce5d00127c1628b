#include "ops/stored_matrix.h"

#include <stdexcept>

#include "system/pages.h"

namespace ot {

size_t ElementBytes(Storage storage) {
  switch (storage) {
    case Storage::kFloat32:
      return 4;
    case Storage::kFloat16:
    case Storage::kBfloat16:
      return 2;
    case Storage::kInt8:
    case Storage::kUint8:
      return 1;
  }
  throw std::invalid_argument("unsupported weight type");
}

void StoredMatrix::Check() const {
  if (rows == 0 || columns == 0 || stride < columns)
    throw std::invalid_argument("the weight is empty");
  const size_t whole_rows = CheckedProduct(CheckedProduct(rows, stride), ElementBytes(storage));
  file->CheckRange(offset, whole_rows - (stride - columns) * ElementBytes(storage));
  const size_t scaled = scale_axis == 0 ? rows : columns;
  if (zeros.size() != scales.size() || (!scales.empty() && scales.size() != scaled)) {
    throw std::invalid_argument("scales do not match the weight");
  }
}

void StoredMatrix::Read(size_t row, size_t count, size_t column, size_t width, void* out) const {
  const size_t bytes = ElementBytes(storage), rows_per_read = width == stride ? count : 1;
  const File::Reader reader(*file);
  for (size_t i = 0; i < count; i += rows_per_read) {
    reader.Read(offset + ((row + i) * stride + column) * bytes, rows_per_read * width * bytes,
                static_cast<char*>(out) + i * width * bytes);
  }
}

}  // namespace ot
