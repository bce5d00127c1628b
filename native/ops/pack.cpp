#include "ops/pack.h"

#include <algorithm>
#include <map>
#include <stdexcept>

namespace ot {
namespace {

// Columns are converted into a tile and transposed from there. 1,024 rows make runs long enough
// for the hardware prefetcher; the padding keeps the tile's lines out of each other's cache sets.
constexpr size_t kTileRows = 1024, kTileStride = kTileRows + 16, kTileColumns = 16;

}  // namespace

class Packer::Findings {
 public:
  // `locate` turns a position in the run into a row and a column.
  template <class Locate>
  void Note(const RunReport& report, Locate locate) {
    if (report.rounded) {
      const auto [row, column] = locate(report.rounded_at);
      rounded_.try_emplace(column, row);
    }
    if (report.fault != Fault::kNone) {
      const auto [row, column] = locate(report.fault_at);
      if (!refused_ || row < refused_->row) refused_ = {report.fault, row, column};
    }
  }

  std::vector<Finding> All() const {
    std::vector<Finding> all;
    if (refused_) all.push_back(*refused_);
    for (const auto& [column, row] : rounded_) all.push_back({Fault::kRounded, row, column});
    return all;
  }

 private:
  std::optional<Finding> refused_;
  std::map<size_t, size_t> rounded_;
};

Packer::Packer(Target target, size_t width) : target_(target), width_(width) {
  if (target.digits < 0 || target.digits > 53) throw std::invalid_argument("bad precision");
}

void Packer::Add(size_t first, size_t columns, std::vector<Chunk> chunks) {
  if (first > width_ || columns > width_ - first) throw std::invalid_argument("too many columns");
  if (chunks.empty() || columns == 0) return;
  const NumberType type = chunks[0].type;
  Source source{first, columns, {}, {}, FindCast(type, target_.type), columns > 1};
  for (const Chunk& chunk : chunks) {
    if (chunk.type.kind != type.kind || chunk.type.bytes != type.bytes ||
        (chunk.validity && columns > 1)) {
      throw std::invalid_argument("chunks do not belong together");
    }
    source.ends.push_back(chunk.rows + (source.ends.empty() ? 0 : source.ends.back()));
    if (chunk.rows > 1 && std::abs(chunk.row_stride) < std::abs(chunk.column_stride)) {
      source.row_major = false;
    }
  }
  source.chunks = std::move(chunks);
  sources_.push_back(std::move(source));
}

// Calls visit(chunk, rows to skip in it, first row, row count) for rows [start, stop).
template <class Visit>
void Packer::ForEachChunk(const Source& source, size_t start, size_t stop, Visit visit) {
  if (stop > source.ends.back()) throw std::out_of_range("rows past the end of a column");
  size_t i = std::ranges::upper_bound(source.ends, start) - source.ends.begin();
  for (size_t row = start; row < stop; ++i) {
    const Chunk& chunk = source.chunks[i];
    const size_t count = std::min(stop, source.ends[i]) - row;
    visit(chunk, static_cast<ptrdiff_t>(row - (source.ends[i] - chunk.rows)), row, count);
    row += count;
  }
}

void Packer::PackRows(const Source& source, size_t start, size_t stop, std::byte* out,
                      Findings& findings) const {
  const auto pack_row = [&](const std::byte* from, ptrdiff_t stride, size_t row) {
    std::byte* const to = out + ((row - start) * width_ + source.first) * element_bytes();
    const auto cast = [&](size_t first, size_t count) {
      const Run run{from + static_cast<ptrdiff_t>(first) * stride, stride, count, nullptr, 0};
      const RunReport report = source.cast(run, target_, to + first * element_bytes());
      findings.Note(report, [&](size_t i) { return std::pair(row, source.first + first + i); });
      return report;
    };
    // A run reports only its first rounded value, and each column needs its own.
    const RunReport whole = cast(0, source.columns);
    if (!whole.rounded || whole.fault != Fault::kNone) return;
    for (size_t column = whole.rounded_at + 1; column < source.columns; ++column) cast(column, 1);
  };
  ForEachChunk(source, start, stop,
               [&](const Chunk& chunk, ptrdiff_t skip, size_t first, size_t n) {
                 for (size_t row = first; row < first + n; ++row, ++skip) {
                   pack_row(chunk.data + skip * chunk.row_stride, chunk.column_stride, row);
                 }
               });
}

void Packer::Scatter(const std::byte* tile, size_t rows, size_t columns, std::byte* out) const {
  if (element_bytes() == sizeof(float)) {
    return BestKernels().transpose(reinterpret_cast<const float*>(tile), kTileStride, columns, rows,
                                   reinterpret_cast<float*>(out), width_);
  }
  WithType({'u', element_bytes()}, [&]<class T>(T) {
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        std::memcpy(out + (row * width_ + column) * sizeof(T),
                    tile + (column * kTileStride + row) * sizeof(T), sizeof(T));
      }
    }
  });
}

void Packer::CastColumn(const Source& source, size_t column, size_t start, size_t stop,
                        std::byte* out, Findings& findings) const {
  ForEachChunk(source, start, stop, [&](const Chunk& c, ptrdiff_t skip, size_t row, size_t n) {
    const Run run{c.data + skip * c.row_stride + static_cast<ptrdiff_t>(column) * c.column_stride,
                  c.row_stride, n, c.validity, c.first_bit + skip};
    findings.Note(source.cast(run, target_, out + (row - start) * element_bytes()),
                  [&](size_t i) { return std::pair(row + i, source.first + column); });
  });
}

void Packer::PackColumns(size_t start, size_t stop, std::byte* out, Findings& findings) const {
  alignas(64) std::byte tile[kTileColumns * kTileStride * sizeof(double)];
  size_t tile_first = 0, filled = 0;
  const auto flush = [&] {
    Scatter(tile, stop - start, std::exchange(filled, 0), out + tile_first * element_bytes());
  };
  for (const Source& source : sources_) {
    if (source.row_major) continue;
    for (size_t j = 0; j < source.columns; ++j) {
      const size_t column = source.first + j;
      if (filled == kTileColumns || column != tile_first + filled) flush();
      if (filled == 0) tile_first = column;
      CastColumn(source, j, start, stop, tile + filled * kTileStride * element_bytes(), findings);
      ++filled;
    }
  }
  flush();
}

std::vector<Finding> Packer::Pack(size_t start, size_t stop, std::byte* out) const {
  Findings findings;
  for (size_t first = start; first < stop; first += kTileRows) {
    const size_t last = std::min(stop, first + kTileRows);
    std::byte* const to = out + (first - start) * width_ * element_bytes();
    for (const Source& source : sources_) {
      if (source.row_major) PackRows(source, first, last, to, findings);
    }
    PackColumns(first, last, to, findings);
  }
  return findings.All();
}

std::vector<Finding> Packer::PackByColumn(size_t start, size_t stop, std::byte* out) const {
  Findings findings;
  for (const Source& source : sources_) {
    for (size_t j = 0; j < source.columns; ++j) {
      std::byte* const to = out + (source.first + j) * (stop - start) * element_bytes();
      CastColumn(source, j, start, stop, to, findings);
    }
  }
  return findings.All();
}

}  // namespace ot
