// A weight behind a DequantizeLinear whose blocks run down its rows.
#pragma once

#include <optional>

#include "ops/blocks.h"

namespace ot {

// Row-major values of 4 or 8 bits. Each `block` rows share a row of float32 scales, and one of zero
// points that are stored like the values. Only `columns` columns from `first` on count.
struct RowBlocks {
  Place values, scales;
  std::optional<Place> zeros;
  size_t rows, stride, first, columns, block, bits;
  bool is_signed;

  // Throws unless the sizes make sense, and all lies inside the files.
  void Check() const;
  void CheckUnchanged() const;
  static size_t ScratchBytes(size_t count, size_t width) { return (count + 3) * width * 4; }
  // The result lies in `scratch`, with `width` floats for each of `count` rows.
  const float* Dequantize(size_t row, size_t count, size_t column, size_t width,
                          Pages& scratch) const;

 private:
  void Read(const File::Reader& reader, size_t offset, size_t index, size_t count, uint8_t* raw,
            float* out) const;
};

}  // namespace ot
