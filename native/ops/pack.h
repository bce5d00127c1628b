// Casts, checks and transposes many columns into one batch, in a single pass.
#pragma once

#include <optional>
#include <vector>

#include "ops/cast.h"

namespace ot {

// Consecutive rows of one or more adjacent columns, in the user's own memory.
struct Chunk {
  const std::byte* data;
  NumberType type;
  size_t rows;
  ptrdiff_t row_stride, column_stride;  // in bytes
  const uint8_t* validity;              // Arrow's bitmap, or null; for single columns only
  size_t first_bit;
};

struct Finding {
  Fault fault;
  size_t row, column;
};

class Packer {
 public:
  Packer(Target target, size_t width);

  const Target& target() const { return target_; }
  size_t width() const { return width_; }
  size_t element_bytes() const { return target_.type.bytes; }

  // Makes `chunks`, one below the other, the source of columns [first, first + columns).
  void Add(size_t first, size_t columns, std::vector<Chunk> chunks);

  // Writes rows [start, stop) of the added columns to `out`, and leaves the other columns alone.
  // Returns the first refused value by row, and the first rounded value of each column.
  std::vector<Finding> Pack(size_t start, size_t stop, std::byte* out) const;
  // The same for a column-major batch.
  std::vector<Finding> PackByColumn(size_t start, size_t stop, std::byte* out) const;

 private:
  struct Source {
    size_t first, columns;
    std::vector<Chunk> chunks;
    std::vector<size_t> ends;  // the row after each chunk
    CastFunction cast;
    bool row_major;
  };
  class Findings;

  template <class Visit>
  static void ForEachChunk(const Source& source, size_t start, size_t stop, Visit visit);
  void PackRows(const Source& source, size_t start, size_t stop, std::byte* out,
                Findings& findings) const;
  void CastColumn(const Source& source, size_t column, size_t start, size_t stop, std::byte* out,
                  Findings& findings) const;
  void PackColumns(size_t start, size_t stop, std::byte* out, Findings& findings) const;
  void Scatter(const std::byte* tile, size_t rows, size_t columns, std::byte* out) const;

  Target target_;
  size_t width_;
  std::vector<Source> sources_;
};

}  // namespace ot
