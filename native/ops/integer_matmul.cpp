#include "ops/integer_matmul.h"

#include <algorithm>

#include "ops/sizes.h"

namespace ot {
namespace {

// A slab by columns is read in one piece. Any other is read row by row, and so should be wide.
constexpr size_t kColumnSlabBytes = 1 << 20, kRowSlabBytes = 5 << 19;
// A task's rows and panels both stay in L2.
constexpr size_t kTaskBytes = 384 << 10, kFewestTaskRows = 36;
constexpr size_t kFloatTaskRows = 516, kFloatTaskColumns = 256;
// A shorter task, in bytes of the weight times rows, would spend its time starting to fetch.
constexpr size_t kShortestTask = 512 << 10;
// Up to this many rows, each thread applies the panels that it has read itself.
constexpr size_t kFewRows = 256;

}  // namespace

IntegerMatMul::IntegerMatMul(IntegerPanels panels, bool float_rows, const Kernels& kernels)
    : panels_(std::move(panels)),
      float_rows_(float_rows),
      kernels_(kernels),
      width_(kernels.products->integer_columns),
      unit_(float_rows ? kernels.panel_columns / width_ : 1) {
  const size_t bytes = panels_.by_columns() ? kColumnSlabBytes : kRowSlabBytes;
  const size_t most = std::max<size_t>(bytes / layout().panel_bytes, 4);
  slab_panels_ = std::min(EvenPiece(panels_.count(), most, 2), panels_.count());
}

size_t IntegerMatMul::in_floats() const {
  if (float_rows_) return depth();
  return layout().blocks * layout().block / 4 + (layout().whole ? 3 : 2 * layout().blocks);
}

size_t IntegerMatMul::ExpandedBytes() const {
  return float_rows_ ? sizeof(float) * RoundUp(RunDepth(depth()), 8) * kernels_.panel_columns : 0;
}

size_t IntegerMatMul::PanelsPerTask() const { return RoundUp(panels_.PerRead(), unit_); }

size_t IntegerMatMul::thread_bytes() const {
  if (!panels_.by_columns()) return std::max(ExpandedBytes(), panels_.ThreadBytes(slab_panels_));
  const size_t count = PanelsPerTask();
  return ExpandedBytes() + count * (layout().panel_bytes + 1) + panels_.RawBytes(count);
}

void IntegerMatMul::Hold(std::shared_ptr<float> held, ThreadPool& pool) {
  const size_t count = panels_.count(), step = panels_.by_columns() ? count : slab_panels_;
  auto* const data = reinterpret_cast<uint8_t*>(held.get());
  std::vector<uint8_t> narrow(count);
  for (size_t first = 0; first < count; first += step) {
    panels_.Load(first, std::min(step, count - first), data + first * layout().panel_bytes,
                 &narrow[first], pool);
  }
  panels_.CheckUnchanged();
  narrow_ = std::move(narrow);
  held_ = std::move(held);
}

IntegerMatMul::Slab IntegerMatMul::Part(const Slab& slab, size_t start, size_t most) const {
  return {slab.first + start, std::min(most, slab.count - start),
          slab.data + start * layout().panel_bytes, slab.narrow + start, slab.cached};
}

// Past the last panel there usually lies the weight that is used next.
Upcoming IntegerMatMul::PanelAfter(const Slab& slab, size_t index, size_t distance) const {
  if (slab.cached) return {};
  const size_t unused = !layout().whole && slab.narrow[index] ? 2 * width_ * layout().blocks : 0;
  const size_t bytes = layout().panel_bytes;
  return {reinterpret_cast<uintptr_t>(slab.data) + (index + distance) * bytes + unused,
          bytes - unused};
}

void IntegerMatMul::ApplyExpanded(const Slab& slab, const Job& job, float* expanded) const {
  const auto& [in, out, rows] = job.operands;
  const size_t run = RunDepth(depth()), wide = kernels_.panel_columns, stride = job.range.width;
  const auto& products = *kernels_.products;
  const auto expand = [&](size_t panel, size_t k, size_t own) {
    for (size_t i = panel; i < panel + unit_; ++i) {
      const size_t index = std::min(i, slab.count - 1);  // columns past the last are dropped
      Upcoming next = PanelAfter(slab, index, unit_);
      next = {next.address + next.bytes * k / depth(), next.bytes * own / depth()};
      products.expand(layout(), slab.data + index * layout().panel_bytes, slab.narrow[index], k,
                      own, expanded + (i - panel) * width_, next);
    }
  };
  const auto apply = [&](size_t panel, size_t k) {
    const size_t column = (slab.first + panel) * width_, own = std::min(run, depth() - k);
    const size_t columns = std::min(wide, job.range.stop() - column);
    float* const to = out + column - job.range.first;
    const bool adds = k > 0 || job.epilogue.bias;
    for (size_t row = 0; k == 0 && adds && row < rows; ++row) {
      std::copy_n(job.epilogue.bias + column, columns, to + row * stride);
    }
    expand(panel, k, own);
    kernels_.multiply(in + k, depth(), {expanded, 0}, to, stride, rows, own, columns, adds);
  };
  // Few rows follow the weight through memory. Many stay in cache themselves, a run at a time.
  const size_t together = rows > kFewFloatRows ? slab.count : unit_;
  for (size_t start = 0; start < slab.count; start += together) {
    for (size_t k = 0; k < depth(); k += run) {
      for (size_t panel = start; panel < start + together; panel += unit_) apply(panel, k);
    }
  }
}

void IntegerMatMul::ApplyToRows(const Slab& slab, const Job& job, size_t top, size_t rows,
                                float* expanded) const {
  const auto& [bias, activation, accumulate] = job.epilogue;
  const size_t stride = job.range.width;
  const float* const in = job.operands.in + top * in_floats();
  float* const out = job.operands.out + top * stride;
  const ProductKernels& products = *kernels_.products;
  const bool expands = float_rows_ && (rows > products.widened_rows || depth() % 8);
  if (expands) ApplyExpanded(slab, {{in, out, rows}, job.range, job.epilogue}, expanded);
  for (size_t i = 0; !expands && i < slab.count; ++i) {
    const size_t column = (slab.first + i) * width_;
    const IntegerTile tile{.in = reinterpret_cast<const uint8_t*>(in),
                           .in_stride = sizeof(float) * in_floats(),
                           .panel = slab.data + i * layout().panel_bytes,
                           .bias = bias ? bias + column : nullptr,
                           .out = out + column - job.range.first,
                           .out_stride = stride,
                           .rows = rows,
                           .columns = std::min(width_, job.range.stop() - column),
                           .narrow = slab.narrow[i] != 0,
                           .upcoming = PanelAfter(slab, i, 1)};
    float_rows_ ? products.multiply_widened(layout(), tile, RunDepth(depth()))
                : products.multiply_integers(layout(), tile);
  }
  const size_t left = slab.first * width_ - job.range.first;
  for (size_t row = 0; activation != Activation::kNone && row < rows; ++row) {
    kernels_.activate(activation, out + row * stride + left,
                      std::min(slab.count * width_, stride - left));
  }
}

size_t IntegerMatMul::RowsPerTask(size_t rows) const {
  if (float_rows_) return EvenPiece(rows, kFloatTaskRows, 12);
  const size_t fit = kTaskBytes / sizeof(float) / in_floats();
  return EvenPiece(rows, std::clamp(fit, kFewestTaskRows, kMostIntegerRows), 12);
}

void IntegerMatMul::Apply(const Slab& slab, const Job& job, ThreadPool& pool) const {
  const size_t all = job.operands.rows, rows = RowsPerTask(all), pieces = DivideUp(all, rows);
  const size_t threads = pool.threads(), bytes = layout().panel_bytes;
  // As many tasks for each thread, and several of them if they are long enough.
  const size_t each = std::clamp<size_t>(slab.count * bytes * all / threads / kShortestTask, 1, 8);
  size_t widest = threads > 1 ? DivideUp(slab.count * pieces, each * threads) : slab.count;
  if (pieces > 1) widest = std::min(widest, kTaskBytes / bytes);
  if (float_rows_ && all > kFewFloatRows) widest = std::min(widest, kFloatTaskColumns / width_);
  const size_t step = EvenPiece(slab.count, RoundUp(widest, unit_), unit_);
  pool.ForEach(pieces * DivideUp(slab.count, step), [&](size_t task, size_t thread) {
    const size_t top = task % pieces * rows;
    pool.scratch(thread).Reserve(ExpandedBytes());
    ApplyToRows(Part(slab, task / pieces * step, step), job, top, std::min(rows, all - top),
                pool.scratch(thread).as<float>());
  });
}

// With few rows, moving the weight costs as much as the arithmetic. Here it never leaves L2.
void IntegerMatMul::ApplyAsRead(size_t first, size_t count, const Job& job,
                                ThreadPool& pool) const {
  const size_t all = job.operands.rows, rows = RowsPerTask(all);
  const size_t tasks = RoundUp(DivideUp(count, PanelsPerTask()), pool.threads());
  const size_t step = RoundUp(DivideUp(count, tasks), unit_);
  pool.ForEach(DivideUp(count, step), [&](size_t task, size_t thread) {
    const size_t start = first + task * step, own = std::min(step, count - task * step);
    Pages& scratch = pool.scratch(thread);
    scratch.Reserve(thread_bytes());
    uint8_t* const data = scratch.as<uint8_t>() + ExpandedBytes();
    uint8_t* const raw = data + step * layout().panel_bytes;
    uint8_t* const narrow = raw + panels_.RawBytes(step);
    panels_.LoadColumns(start, own, data, narrow, raw);
    for (size_t top = 0; top < all; top += rows) {
      ApplyToRows({start, own, data, narrow, true}, job, top, std::min(rows, all - top),
                  scratch.as<float>());
    }
  });
}

void IntegerMatMul::MultiplyRange(const Operands& operands, size_t first_column, size_t width,
                                  Epilogue epilogue, ThreadPool& pool) const {
  const Job job{operands, CheckedRange(first_column, width, columns()), epilogue};
  const size_t first = first_column / width_, count = DivideUp(width, width_);
  if (operands.rows == 0 || count == 0) return;
  if (held_) {
    const auto* const data = reinterpret_cast<const uint8_t*>(held_.get());
    return Apply(Part({0, panels_.count(), data, narrow_.data(), false}, first, count), job, pool);
  }
  if (panels_.by_columns() && operands.rows <= kFewRows) {
    ApplyAsRead(first, count, job, pool);
  } else {
    pool.shared_scratch().Reserve(slab_bytes());
    uint8_t* const data = pool.shared_scratch().as<uint8_t>();
    std::vector<uint8_t> narrow(slab_panels_);
    for (size_t done = 0; done < count; done += slab_panels_) {
      const size_t own = std::min(slab_panels_, count - done);
      panels_.Load(first + done, own, data, narrow.data(), pool);
      Apply({first + done, own, data, narrow.data(), false}, job, pool);
    }
  }
  panels_.CheckUnchanged();
}

}  // namespace ot
