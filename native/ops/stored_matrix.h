// A dense weight as its file stores it.
#pragma once

#include <vector>

#include "io/file.h"
#include "kernels/kernels.h"

namespace ot {

size_t ElementBytes(Storage storage);

// A row-major matrix in a file. Its values are (stored - zero) * scale, where `scales` is empty, or
// has an entry for each stored row (`scale_axis` 0) or column (1), and `zeros` is as long.
struct StoredMatrix {
  const File* file;
  size_t offset, rows, columns, stride;  // the last counts the elements from one row to the next
  Storage storage;
  std::vector<float> scales, zeros;
  int scale_axis;

  // Throws unless the sizes make sense, and all lies inside the file.
  void Check() const;
  void Read(size_t row, size_t count, size_t column, size_t width, void* out) const;
};

}  // namespace ot
