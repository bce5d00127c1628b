#include "ops/integer_panels.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "ops/sizes.h"

namespace ot {
namespace {

constexpr size_t kRowReadBytes = 64 << 10, kColumnReadBytes = 128 << 10, kLineBytes = 64;
// Beyond the first, a column's sum times 128 would not fit 32 bits. Beyond the second, the sum of a
// block of activations would not fit 16.
constexpr size_t kDeepest = 1 << 16, kDeepestBlock = 256;

void RequireForm(bool supported) {
  if (!supported) throw std::invalid_argument("the quantized weight has an unsupported form");
}

}  // namespace

IntegerPanels::IntegerPanels(StoredMatrix stored, bool transposed, const Kernels& kernels)
    : kernels_(kernels),
      width_(kernels.products->integer_columns),
      depth_(transposed ? stored.columns : stored.rows),
      columns_(transposed ? stored.rows : stored.columns),
      by_columns_(transposed),
      layout_{RoundUp(depth_, 4), 1, 8, true, true, width_ * (12 + RoundUp(depth_, 4))} {
  RequireForm(stored.storage == Storage::kInt8 || stored.storage == Storage::kUint8);
  RequireForm(depth_ <= kDeepest && stored.scale_axis == !transposed && !stored.scales.empty());
  for (const float zero : stored.zeros) {
    RequireForm(zero >= -128 && zero < 256 && zero == std::trunc(zero));
  }
  stored.Check();
  stored_ = std::move(stored);
}

IntegerPanels::IntegerPanels(BlockMatrix stored, const Kernels& kernels)
    : stored_(stored),
      kernels_(kernels),
      width_(kernels.products->integer_columns),
      depth_(stored.depth),
      columns_(stored.columns),
      by_columns_(true) {
  stored.Check();
  RequireForm(!stored.float_zeros && stored.block <= kDeepestBlock);
  const bool has_zeros = stored.zeros.has_value();
  const size_t each = sizeof(float) + stored.block * stored.bits / 8 + has_zeros;
  layout_ = {stored.block, stored.blocks(), stored.bits,
             false,        has_zeros,       RoundUp(stored.blocks() * width_ * each, kLineBytes)};
}

size_t IntegerPanels::count() const { return DivideUp(columns_, width_); }

size_t IntegerPanels::PerRead() const {
  return std::clamp<size_t>(kColumnReadBytes / layout_.panel_bytes, 1, count());
}

// Stored blocks take as much as their panels, and scales of 16 bits are widened beside them.
size_t IntegerPanels::RawBytes(size_t count) const {
  return count * (layout_.panel_bytes + 2 * width_ * layout_.blocks);
}

size_t IntegerPanels::ThreadBytes(size_t count) const {
  return by_columns_ ? RawBytes(PerRead()) : kRowReadBytes + 4 * count * width_;
}

uint8_t IntegerPanels::Flip() const {
  return std::get<StoredMatrix>(stored_).storage == Storage::kUint8 ? 0x80 : 0;
}

bool IntegerPanels::FinishWhole(size_t panel, uint8_t* out) const {
  const auto& stored = std::get<StoredMatrix>(stored_);
  for (size_t i = 0, column = panel * width_, flip = Flip(); i < width_; ++i, ++column) {
    const float scale = column < columns_ ? stored.scales[column] : 0;
    const auto zero = static_cast<int32_t>(column < columns_ ? stored.zeros[column] - flip : 0);
    std::memcpy(out + 4 * (width_ + i), &scale, 4);
    std::memcpy(out + 4 * (2 * width_ + i), &zero, 4);
  }
  return kernels_.products->finish_whole(layout_, out);
}

void IntegerPanels::LoadRows(size_t first, size_t count, uint8_t* out, ThreadPool& pool) const {
  const size_t start = first * width_, columns = std::min(count * width_, columns_ - start);
  const size_t step = RoundUp(DivideUp(kRowReadBytes, columns), 4);
  const uint8_t flip = Flip();
  pool.ForEach(DivideUp(depth_, step), [&](size_t task, size_t thread) {
    const size_t top = task * step, rows = std::min(step, depth_ - top);
    pool.scratch(thread).Reserve(rows * columns);
    uint8_t* const raw = pool.scratch(thread).as<uint8_t>();
    std::get<StoredMatrix>(stored_).Read(top, rows, start, columns, raw);
    for (size_t panel = 0; panel < count; ++panel) {
      for (size_t k = 0; k < rows; k += 4) {
        const uint8_t* four[4] = {};
        for (size_t i = 0; i < 4 && k + i < rows; ++i) {
          four[i] = raw + (k + i) * columns + panel * width_;
        }
        kernels_.products->interleave(four, columns - panel * width_, flip,
                                      out + panel * layout_.panel_bytes + (12 + top + k) * width_);
      }
    }
  });
}

void IntegerPanels::LoadBlocks(size_t first, size_t count, uint8_t* out, uint8_t* raw) const {
  const auto& stored = std::get<BlockMatrix>(stored_);
  const size_t start = first * width_, padded = count * width_, blocks = layout_.blocks;
  const size_t columns = std::min(padded, columns_ - start);
  const auto read = [&](const Place& place, size_t column_bytes) {
    place.file->Read(place.offset + start * column_bytes, columns * column_bytes, raw);
    std::memset(raw + columns * column_bytes, 0, (padded - columns) * column_bytes);
    return std::exchange(raw, raw + padded * column_bytes);
  };
  const size_t value_bytes = blocks * layout_.block * layout_.bits / 8;
  const size_t zero_bytes = stored.zeros ? DivideUp(blocks * layout_.bits, 8) : 0;
  const uint8_t* const values = read(stored.values, value_bytes);
  float* const scales = reinterpret_cast<float*>(raw);
  if (stored.scale_storage == Storage::kFloat32) {
    read(stored.scales, blocks * sizeof(float));
  } else {
    raw += padded * blocks * sizeof(float);
    kernels_.to_float32(read(stored.scales, blocks * 2), stored.scale_storage, padded * blocks,
                        scales);
  }
  const uint8_t* const zeros = stored.zeros ? read(*stored.zeros, zero_bytes) : raw;
  for (size_t column = 0; column < padded; column += width_, out += layout_.panel_bytes) {
    kernels_.products->lay_out_blocks(
        layout_,
        {values + column * value_bytes, zeros + column * zero_bytes, scales + column * blocks},
        out);
  }
}

void IntegerPanels::LoadColumns(size_t first, size_t count, uint8_t* out, uint8_t* narrow,
                                uint8_t* raw) const {
  if (!layout_.whole) {
    std::fill_n(narrow, count, false);
    return LoadBlocks(first, count, out, raw);
  }
  const size_t start = first * width_, columns = std::min(count * width_, columns_ - start);
  const size_t padded = layout_.block;
  std::get<StoredMatrix>(stored_).Read(start, columns, 0, depth_, raw);
  for (size_t column = columns; padded > depth_ && column-- > 0;) {
    std::memmove(raw + column * padded, raw + column * depth_, depth_);
    std::memset(raw + column * padded + depth_, Flip(), padded - depth_);
  }
  std::memset(raw + columns * padded, Flip(), (count * width_ - columns) * padded);
  for (size_t i = 0; i < count; ++i, out += layout_.panel_bytes) {
    kernels_.products->lay_out_columns(layout_, raw + i * width_ * padded, Flip(),
                                       out + 12 * width_);
    narrow[i] = FinishWhole(first + i, out);
  }
}

void IntegerPanels::Load(size_t first, size_t count, uint8_t* out, uint8_t* narrow,
                         ThreadPool& pool) const {
  const size_t bytes = layout_.panel_bytes;
  if (!by_columns_) {
    LoadRows(first, count, out, pool);
    return pool.ForEach(
        count, [&](size_t i, size_t) { narrow[i] = FinishWhole(first + i, out + i * bytes); });
  }
  const size_t step = std::min(PerRead(), DivideUp(count, pool.threads()));
  pool.ForEach(DivideUp(count, step), [&](size_t task, size_t thread) {
    const size_t start = task * step, own = std::min(step, count - start);
    pool.scratch(thread).Reserve(RawBytes(step));
    LoadColumns(first + start, own, out + start * bytes, narrow + start,
                pool.scratch(thread).as<uint8_t>());
    for (size_t i = start; !layout_.whole && i < start + own; ++i) {
      narrow[i] = kernels_.products->narrow_scales(layout_, out + i * bytes);
    }
  });
}

void IntegerPanels::CheckUnchanged() const {
  const auto* blocks = std::get_if<BlockMatrix>(&stored_);
  blocks ? blocks->CheckUnchanged() : std::get<StoredMatrix>(stored_).file->CheckUnchanged();
}

}  // namespace ot
