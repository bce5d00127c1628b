#include "ops/integer_matmul.h"

#include <algorithm>
#include <cstring>

#include "ops/sizes.h"

namespace ot {
namespace {

// A slab of blocks is read in one piece. One of rows is read row by row, and so should be wide.
constexpr size_t kBlockSlabBytes = 1 << 20, kRowSlabBytes = 5 << 19;
constexpr size_t kReadBytes = 64 << 10;
// A task's rows and panels both stay in L2.
constexpr size_t kTaskBytes = 192 << 10, kTaskRows = 96;
// Beyond this, a column's sum times 128 would not fit 32 bits.
constexpr size_t kDeepest = 1 << 16;

}  // namespace

IntegerMatMul::IntegerMatMul(StoredMatrix stored, const Kernels& kernels)
    : kernels_(kernels),
      depth_(stored.rows),
      columns_(stored.columns),
      layout_{RoundUp(depth_, 4), 1, true, true} {
  const bool bytes = stored.storage == Storage::kInt8 || stored.storage == Storage::kUint8;
  const bool whole_zeros =
      std::ranges::all_of(stored.zeros, [](float z) { return z >= -128 && z < 256; });
  if (!bytes || depth_ > kDeepest || stored.scale_axis != 1 || stored.scales.empty() ||
      !whole_zeros) {
    throw std::invalid_argument("the quantized weight has an unsupported form");
  }
  stored.Check();
  stored_ = std::move(stored);
  Measure();
}

IntegerMatMul::IntegerMatMul(BlockMatrix stored, const Kernels& kernels)
    : stored_(stored), kernels_(kernels), depth_(stored.depth), columns_(stored.columns) {
  stored.Check();
  if (stored.float_zeros || stored.block > kDeepest) {
    throw std::invalid_argument("the quantized weight has an unsupported form");
  }
  // Less its zero point, a byte may not fit a signed one. Then it is less 128 instead.
  layout_ = {stored.block, stored.blocks(), false, stored.bits == 8 && stored.zeros};
  Measure();
}

void IntegerMatMul::Measure() {
  const size_t width = kernels_.tokens->integer_columns;
  panels_ = DivideUp(columns_, width);
  panel_bytes_ = layout_.blocks * width * (4 * (2 + layout_.has_third) + layout_.block);
  const size_t most = (layout_.whole ? kRowSlabBytes : kBlockSlabBytes) / panel_bytes_;
  slab_panels_ = std::min(EvenPiece(panels_, std::max<size_t>(most, 4), 2), panels_);
}

size_t IntegerMatMul::in_floats() const {
  return layout_.blocks * layout_.block / 4 + (layout_.whole ? 3 : 2 * layout_.blocks);
}

size_t IntegerMatMul::thread_bytes() const {
  const size_t width = kernels_.tokens->integer_columns;
  const auto* blocks = std::get_if<BlockMatrix>(&stored_);
  return blocks ? blocks->ScratchBytes(width) : kReadBytes + 4 * slab_panels_ * width;
}

void IntegerMatMul::LoadRows(const StoredMatrix& stored, size_t first, size_t count, int8_t* out,
                             ThreadPool& pool) const {
  const size_t width = kernels_.tokens->integer_columns, start = first * width;
  const size_t columns = std::min(count * width, columns_ - start);
  const size_t step = RoundUp(DivideUp(kReadBytes, columns), 4);
  const uint8_t flip = stored.storage == Storage::kUint8 ? 0x80 : 0;
  pool.ForEach(DivideUp(depth_, step), [&](size_t task, size_t thread) {
    const size_t top = task * step, rows = std::min(step, depth_ - top);
    pool.scratch(thread).Reserve(rows * columns);
    uint8_t* const raw = pool.scratch(thread).as<uint8_t>();
    stored.Read(top, rows, start, columns, raw);
    for (size_t panel = 0; panel < count; ++panel) {
      for (size_t k = 0; k < rows; k += 4) {
        const uint8_t* four[4] = {};
        for (size_t i = 0; i < 4 && k + i < rows; ++i)
          four[i] = raw + (k + i) * columns + panel * width;
        kernels_.tokens->interleave(four, columns - panel * width, flip,
                                    out + panel * panel_bytes_ + (12 + top + k) * width);
      }
    }
  });
  for (size_t i = 0; i < count * width; ++i) {
    const float scale = i < columns ? stored.scales[start + i] : 0;
    const int32_t zero = i < columns ? static_cast<int32_t>(stored.zeros[start + i]) - flip : 0;
    int8_t* const numbers = out + i / width * panel_bytes_ + i % width * 4;
    std::memcpy(numbers + 4 * width, &scale, 4);
    std::memcpy(numbers + 8 * width, &zero, 4);
  }
}

void IntegerMatMul::LoadPanel(const BlockMatrix& stored, size_t panel, int8_t* out,
                              Pages& scratch) const {
  const size_t width = kernels_.tokens->integer_columns, block = layout_.block;
  const size_t columns = std::min(width, columns_ - panel * width), blocks = layout_.blocks;
  scratch.Reserve(stored.ScratchBytes(width));
  const auto read = stored.Read(panel * width, columns, kernels_, scratch.as<std::byte>());
  if (columns < width) std::memset(out, 0, panel_bytes_);
  for (size_t i = 0; i < blocks; ++i, out += panel_bytes_ / blocks) {
    float* const numbers = reinterpret_cast<float*>(out);
    float* const bytes = numbers + (2 + layout_.has_third) * width;
    kernels_.transpose(reinterpret_cast<const float*>(read.values + i * block), blocks * block / 4,
                       columns, block / 4, bytes, width);
    uint8_t zeros[32] = {};
    for (size_t column = 0; column < columns; ++column) {
      const float scale = read.scales[column * blocks + i], zero = read.zeros[column * blocks + i];
      numbers[width + column] = scale;
      zeros[column] = layout_.has_third ? 128 : static_cast<uint8_t>(zero);
      if (layout_.has_third) numbers[2 * width + column] = (128 - zero) * scale;
    }
    kernels_.tokens->subtract_zeros(zeros, block, reinterpret_cast<int8_t*>(bytes));
  }
}

void IntegerMatMul::Load(size_t first, size_t count, int8_t* out, uint8_t* seven_bits,
                         ThreadPool& pool) const {
  const auto* blocks = std::get_if<BlockMatrix>(&stored_);
  if (!blocks) LoadRows(std::get<StoredMatrix>(stored_), first, count, out, pool);
  pool.ForEach(count, [&](size_t panel, size_t thread) {
    int8_t* const own = out + panel * panel_bytes_;
    if (blocks) LoadPanel(*blocks, first + panel, own, pool.scratch(thread));
    seven_bits[panel] = kernels_.tokens->finish_panel(layout_, own);
  });
}

void IntegerMatMul::CheckUnchanged() const {
  const auto* blocks = std::get_if<BlockMatrix>(&stored_);
  blocks ? blocks->CheckUnchanged() : std::get<StoredMatrix>(stored_).file->CheckUnchanged();
}

void IntegerMatMul::Hold(std::shared_ptr<float> held, ThreadPool& pool) {
  seven_bits_.resize(panels_);
  for (size_t first = 0; first < panels_; first += slab_panels_) {
    Load(first, std::min(slab_panels_, panels_ - first),
         reinterpret_cast<int8_t*>(held.get()) + first * panel_bytes_, &seven_bits_[first], pool);
  }
  CheckUnchanged();
  held_ = std::move(held);
}

void IntegerMatMul::Apply(size_t first, size_t count, const int8_t* panels,
                          const uint8_t* seven_bits, const Operands& operands, Epilogue epilogue,
                          ThreadPool& pool) const {
  if (operands.rows == 0) return;
  const size_t width = kernels_.tokens->integer_columns, stride = 4 * in_floats();
  const size_t rows = std::clamp<size_t>(kTaskBytes / stride / 6 * 6, 12, kTaskRows);
  const size_t pieces = DivideUp(operands.rows, rows);
  // Narrower tasks when there would be too few to share out evenly.
  const size_t widest = pool.threads() > 1 ? count * pieces / (8 * pool.threads()) : count;
  const size_t step =
      EvenPiece(count, std::max<size_t>(std::min(2 * kTaskBytes / panel_bytes_, widest), 1), 1);
  pool.ForEach(pieces * DivideUp(count, step), [&](size_t task, size_t) {
    const size_t top = task % pieces * rows, own_rows = std::min(rows, operands.rows - top);
    const size_t start = task / pieces * step, stop = std::min(start + step, count);
    float* const out = operands.out + top * columns_;
    for (size_t panel = start; panel < stop; ++panel) {
      const size_t column = (first + panel) * width;
      kernels_.tokens->multiply_integers(
          layout_, {reinterpret_cast<const uint8_t*>(operands.in) + top * stride, stride,
                    panels + panel * panel_bytes_, epilogue.bias ? epilogue.bias + column : nullptr,
                    out + column, columns_, own_rows, std::min(width, columns_ - column),
                    seven_bits[panel] != 0});
    }
    const size_t left = (first + start) * width, right = std::min((first + stop) * width, columns_);
    for (size_t row = 0; epilogue.activation != Activation::kNone && row < own_rows; ++row) {
      kernels_.activate(epilogue.activation, out + row * columns_ + left, right - left);
    }
  });
}

void IntegerMatMul::Multiply(const Operands& operands, Epilogue epilogue, ThreadPool& pool) const {
  if (held_) {
    return Apply(0, panels_, reinterpret_cast<const int8_t*>(held_.get()), seven_bits_.data(),
                 operands, epilogue, pool);
  }
  pool.shared_scratch().Reserve(slab_bytes());
  int8_t* const slab = pool.shared_scratch().as<int8_t>();
  std::vector<uint8_t> seven_bits(slab_panels_);
  for (size_t first = 0; first < panels_; first += slab_panels_) {
    const size_t count = std::min(slab_panels_, panels_ - first);
    Load(first, count, slab, seven_bits.data(), pool);
    Apply(first, count, slab, seven_bits.data(), operands, epilogue, pool);
  }
  CheckUnchanged();
}

}  // namespace ot
