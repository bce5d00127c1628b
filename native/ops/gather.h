// Rows of a table that lives in a file.
#pragma once

#include <cstdint>
#include <span>

#include "io/file.h"

namespace ot {

// Copies the rows that `indices` name to `out`, reading each distinct row once. Negative indices
// count from the end, as in ONNX; one outside the table is a std::out_of_range.
void Gather(const File& file, size_t offset, size_t table_rows, size_t row_bytes,
            std::span<const int64_t> indices, std::byte* out);

}  // namespace ot
