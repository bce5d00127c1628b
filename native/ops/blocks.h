// A weight that is quantized in blocks, as MatMulNBits stores it.
#pragma once

#include <optional>

#include "io/file.h"
#include "kernels/kernels.h"
#include "system/pages.h"

namespace ot {

struct Place {
  const File* file;
  size_t offset;
};

// Each column is a run of blocks along the depth, and each block has a scale and a zero point.
struct BlockMatrix {
  Place values, scales;
  std::optional<Place> zeros;  // packed like the values, or floats. Without them, the middle value
  size_t depth, columns, bits, block;
  Storage scale_storage;
  bool float_zeros;

  struct Columns {
    const uint8_t* values;  // a byte each, in whole blocks
    const float *scales, *zeros;
  };

  size_t blocks() const { return (depth + block - 1) / block; }
  // Throws unless the sizes make sense, and all lies inside the files.
  void Check() const;
  void CheckUnchanged() const;
  size_t ScratchBytes(size_t count) const;
  // The result lies in `scratch`, which has room for ScratchBytes(count).
  Columns Read(size_t first, size_t count, const Kernels& kernels, std::byte* scratch) const;
};

}  // namespace ot
