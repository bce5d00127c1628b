#include "ops/matmul.h"

#include <algorithm>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "kernels/product_kernels.h"
#include "ops/sizes.h"

namespace ot {
namespace {

// A block is read, converted to float32 and laid out while it is still in L2.
constexpr size_t kBlockFloats = 32 << 10;
// A slab spans at most this much of a stored row: long reads, yet 256 or more rows per slab.
constexpr size_t kSlabRowFloats = 4096;
constexpr size_t kTaskRows = 516, kTaskColumns = 256;

// Up to this many rows, each thread applies the piece of a weight that it has read itself.
constexpr size_t kFewRows = 128;
// Such a piece stays in L2, unless it would then be so shallow for its rows that the time went
// into loading and storing their sums.
constexpr size_t kPieceFloats = 96 << 10, kShallowestPiece = 16, kDepthPerRow = 4;
// Beyond this, adding each run's sums to the result costs more than passing a slab between caches.
constexpr size_t kMostRunSums = 200 << 10;

// The first is the most that Kernels::multiply sums in one run.
constexpr size_t kLongestOnlyRun = 384, kLongestRun = 288;

// Stands in for a pool, on one of its threads.
struct OneThread {
  Pages& own;
  size_t threads() const { return 1; }
  Pages& scratch(size_t) { return own; }
  void ForEach(size_t count, const ThreadPool::Task& task) {
    for (size_t index = 0; index < count; ++index) task(index, 0);
  }
};

}  // namespace

ColumnRange CheckedRange(size_t first, size_t width, size_t columns) {
  if (first % kColumnUnit || first > columns || width > columns - first) {
    throw std::invalid_argument("the range of columns does not fit the weight");
  }
  return {first, width};
}

// Threads that read a weight by rows share out its runs, so their number is even.
size_t RunDepth(size_t depth) {
  if (depth <= kLongestOnlyRun) return depth;
  return RoundUp(DivideUp(depth, 2 * DivideUp(depth, 2 * kLongestRun)), 16);
}

MatMul::MatMul(StoredMatrix stored, bool transposed, const Kernels& kernels)
    : stored_(std::move(stored)), transposed_(transposed), kernels_(kernels) {
  stored_.Check();
  CutIntoSlabs();
}

MatMul::MatMul(BlockMatrix blocks, const Kernels& kernels)
    : stored_{blocks.values.file, 0, blocks.columns, blocks.depth, 0, Storage::kUint8, {}, {}, 0},
      transposed_(true),
      kernels_(kernels),
      blocks_(blocks) {
  blocks.Check();
  CutIntoSlabs();
}

MatMul::MatMul(RowBlocks blocks, const Kernels& kernels)
    : stored_{blocks.values.file, 0, blocks.rows, blocks.columns, 0, Storage::kUint8, {}, {}, 0},
      transposed_(false),
      kernels_(kernels),
      row_blocks_(blocks) {
  blocks.Check();
  CutIntoSlabs();
}

size_t MatMul::slab_bytes() const {
  return sizeof(float) * slabs_[0].depth * RoundUp(slabs_[0].columns, kColumnUnit);
}

size_t MatMul::thread_bytes() const {
  const size_t depth = slabs_[0].depth;
  if (!transposed_) return 2 * sizeof(float) * (kBlockFloats + slabs_[0].columns);
  const size_t columns = RoundUp(DivideUp(kBlockFloats, depth), kernels_.panel_columns);
  return blocks_ ? sizeof(float) * columns * depth + blocks_->ScratchBytes(columns)
                 : 2 * sizeof(float) * columns * depth;
}

void MatMul::CheckUnchanged() const {
  if (row_blocks_) return row_blocks_->CheckUnchanged();
  blocks_ ? blocks_->CheckUnchanged() : stored_.file->CheckUnchanged();
}

// Slabs follow the order of the file, which is the order of the read-ahead. They hold whole runs.
void MatMul::CutIntoSlabs() {
  const size_t run = RunDepth(depth()), floats = kSlabBytes / sizeof(float);
  const size_t across =
      blocks_       ? depth()
      : transposed_ ? EvenPiece(depth(), kSlabRowFloats, run)
                    : EvenPiece(columns(), std::min(kSlabRowFloats, floats / run), kColumnUnit);
  const size_t down = EvenPiece(stored_.rows, floats / across, transposed_ ? kColumnUnit : run);
  for (size_t row = 0; row < stored_.rows; row += down) {
    for (size_t column = 0; column < stored_.columns; column += across) {
      const size_t rows = std::min(down, stored_.rows - row);
      const size_t width = std::min(across, stored_.columns - column);
      const Slab slab = transposed_ ? Slab{column, width, row, rows, held_floats_}
                                    : Slab{row, rows, column, width, held_floats_};
      slabs_.push_back(slab);
      held_floats_ += slab.depth * RoundUp(slab.columns, kernels_.panel_columns);
    }
  }
}

Panels MatMul::PanelsAt(float* data, const Slab& slab) const {
  return {data, slab.depth * kernels_.panel_columns};
}

const float* MatMul::Dequantize(size_t column, size_t columns, Pages& scratch) const {
  const size_t count = columns * depth(), blocks = blocks_->blocks(), block = blocks_->block;
  scratch.Reserve(count * sizeof(float) + blocks_->ScratchBytes(columns));
  float* const values = scratch.as<float>();
  const auto read =
      blocks_->Read(column, columns, kernels_, reinterpret_cast<std::byte*>(values + count));
  for (size_t i = 0; i < columns; ++i) {
    float* const line = values + i * depth();
    kernels_.to_float32(read.values + i * blocks * block, Storage::kUint8, depth(), line);
    for (size_t j = 0; j < blocks; ++j) {
      const float zero = read.zeros[i * blocks + j], scale = read.scales[i * blocks + j];
      const size_t stop = std::min((j + 1) * block, depth());
      for (size_t k = j * block; k < stop; ++k) line[k] = (line[k] - zero) * scale;
    }
  }
  return values;
}

const float* MatMul::ReadBlock(size_t row, size_t rows, size_t column, size_t columns,
                               Pages& scratch) const {
  if (blocks_) return Dequantize(row, rows, scratch);
  if (row_blocks_) return row_blocks_->Dequantize(row, rows, column, columns, scratch);
  const size_t count = rows * columns;
  scratch.Reserve(count * (sizeof(float) + ElementBytes(stored_.storage)));
  float* values = scratch.as<float>();
  const bool converts = stored_.storage != Storage::kFloat32;
  float* raw = converts ? values + count : values;
  stored_.Read(row, rows, column, columns, raw);
  if (converts) kernels_.to_float32(raw, stored_.storage, count, values);
  if (stored_.scales.empty()) return values;
  for (size_t i = 0; i < rows; ++i) {
    float* line = values + i * columns;
    if (stored_.scale_axis == 0) {
      const float zero = stored_.zeros[row + i], scale = stored_.scales[row + i];
      for (size_t j = 0; j < columns; ++j) line[j] = (line[j] - zero) * scale;
    } else {
      const float *zeros = &stored_.zeros[column], *scales = &stored_.scales[column];
      for (size_t j = 0; j < columns; ++j) line[j] = (line[j] - zeros[j]) * scales[j];
    }
  }
  return values;
}

template <class Pool>
void MatMul::Load(const Slab& slab, Panels panels, Pool& pool) const {
  const size_t width = kernels_.panel_columns;
  if (transposed_) {
    const size_t step = RoundUp(DivideUp(kBlockFloats, slab.depth), width);
    pool.ForEach(DivideUp(slab.columns, step), [&](size_t task, size_t thread) {
      const size_t first = task * step, columns = std::min(step, slab.columns - first);
      const float* block = ReadBlock(slab.first_column + first, columns, slab.first_k, slab.depth,
                                     pool.scratch(thread));
      kernels_.pack_transposed(block, slab.depth, slab.depth, columns,
                               {panels.data + first / width * panels.stride, panels.stride});
    });
  } else {
    const size_t step = DivideUp(kBlockFloats, slab.columns);
    pool.ForEach(DivideUp(slab.depth, step), [&](size_t task, size_t thread) {
      const size_t first = task * step, depth = std::min(step, slab.depth - first);
      const float* block = ReadBlock(slab.first_k + first, depth, slab.first_column, slab.columns,
                                     pool.scratch(thread));
      kernels_.pack(block, slab.columns, depth, slab.columns,
                    {panels.data + first * width, panels.stride});
    });
  }
}

void MatMul::Hold(std::shared_ptr<float> held, ThreadPool& pool) {
  for (const Slab& slab : slabs_) Load(slab, PanelsAt(held.get() + slab.held_at, slab), pool);
  CheckUnchanged();
  held_ = std::move(held);
}

// It has no columns if it lies outside.
MatMul::Slab MatMul::Inside(Slab slab, ColumnRange range) {
  const size_t first = std::max(slab.first_column, range.first);
  const size_t stop = std::max(std::min(slab.first_column + slab.columns, range.stop()), first);
  return {slab.first_k, slab.depth, first, stop - first,
          slab.held_at + (first - slab.first_column) * slab.depth};
}

void MatMul::ApplyToPiece(const Slab& slab, Panels panels, const Operands& piece, const Job& job,
                          bool cached) const {
  const auto& [bias, activation, accumulate] = job.epilogue;
  const size_t run = RunDepth(depth()), stride = job.range.width, wide = kernels_.panel_columns;
  const float* const in = piece.in + slab.first_k;
  float* const out = piece.out + slab.first_column - job.range.first;
  for (size_t row = 0; bias && slab.first_k == 0 && row < piece.rows; ++row) {
    std::copy_n(bias + slab.first_column, slab.columns, out + row * stride);
  }
  const bool started = bias || accumulate || slab.first_k > 0;
  if (cached || piece.rows > kFewFloatRows) {
    for (size_t k = 0; k < slab.depth; k += run) {
      kernels_.multiply(in + k, depth(), {panels.data + k * wide, panels.stride}, out, stride,
                        piece.rows, std::min(run, slab.depth - k), slab.columns, started || k > 0);
    }
  } else {
    // In the order of memory, so that the next run arrives during this one.
    for (size_t column = 0; column < slab.columns; column += wide, panels.data += panels.stride) {
      for (size_t k = 0; k < slab.depth; k += run) {
        const size_t own = std::min(run, slab.depth - k), bytes = own * wide * sizeof(float);
        const float* const panel = panels.data + k * wide;
        kernels_.products->multiply_floats(
            {.in = in + k,
             .in_stride = depth(),
             .panel = panel,
             .panel_stride = wide,
             .out = out + column,
             .out_stride = stride,
             .rows = piece.rows,
             .depth = own,
             .columns = std::min(wide, slab.columns - column),
             .earlier = started || k > 0 ? Earlier::kAdded : Earlier::kReplaced,
             .upcoming = {reinterpret_cast<uintptr_t>(panel) + bytes, bytes}});
      }
    }
  }
  if (activation == Activation::kNone || slab.first_k + slab.depth < depth()) return;
  for (size_t row = 0; row < piece.rows; ++row) {
    kernels_.activate(activation, out + row * stride, slab.columns);
  }
}

template <class Pool>
void MatMul::Apply(const Slab& slab, Panels panels, const Job& job, Pool& pool) const {
  std::vector<Operands> pieces;
  for (const Operands& batch : job.batches) {
    for (size_t row = 0; row < batch.rows; row += kTaskRows) {
      pieces.push_back({batch.in + row * depth(), batch.out + row * job.range.width,
                        std::min(kTaskRows, batch.rows - row)});
    }
  }
  // Narrower tasks when there would be too few to share out evenly.
  const bool few = pieces.size() * DivideUp(slab.columns, kTaskColumns) < 4 * pool.threads();
  const size_t step = few && pool.threads() > 1 ? kColumnUnit : kTaskColumns;
  pool.ForEach(pieces.size() * DivideUp(slab.columns, step), [&](size_t task, size_t) {
    // Pieces inside, so that a block of the weight stays in cache for all of them.
    const size_t first = task / pieces.size() * step;
    ApplyToPiece(Inside(slab, {slab.first_column + first, step}),
                 PanelsAt(panels.data + first * slab.depth, slab), pieces[task % pieces.size()],
                 job, std::is_same_v<Pool, OneThread>);
  });
}

// With few rows, moving the weight costs as much as the arithmetic. So each thread reads and
// applies its own part, which never passes between caches. Here that is some columns.
void MatMul::ApplyColumnsAsRead(const Slab& slab, const Job& job, ThreadPool& pool) const {
  const size_t step = RoundUp(DivideUp(kBlockFloats, slab.depth), kColumnUnit);
  const size_t tasks = DivideUp(slab.columns, step);
  pool.ForEach(tasks, [&](size_t task, size_t thread) {
    OneThread alone{pool.scratch(thread)};
    const Slab own = Inside(slab, {slab.first_column + task * step, step});
    const size_t place = (tasks > pool.threads() ? thread : task) * step * slab.depth;
    const Panels panels = PanelsAt(pool.shared_scratch().as<float>() + place, own);
    Load(own, panels, alone);
    Apply(own, panels, job, alone);
  });
}

// Reads a run `step` rows at a time into `room`. The sums of each panel lie together.
void MatMul::SumRun(const Slab& run, const Operands& batch, size_t step, float* room, float* sums,
                    Pages& scratch) const {
  OneThread alone{scratch};
  const size_t wide = kernels_.panel_columns;
  // For few rows, laying out panels would cost more than it saves.
  const bool as_stored = stored_.storage == Storage::kFloat32 && stored_.scales.empty();
  for (size_t k = 0; k < run.depth; k += step) {
    const Slab piece{run.first_k + k, std::min(step, run.depth - k), run.first_column, run.columns,
                     0};
    if (as_stored) {
      stored_.Read(piece.first_k, piece.depth, piece.first_column, piece.columns, room);
    } else {
      Load(piece, PanelsAt(room, piece), alone);
    }
    for (size_t column = 0; column < run.columns; column += wide) {
      kernels_.products->multiply_floats({.in = batch.in + piece.first_k,
                                          .in_stride = depth(),
                                          .panel = room + column * (as_stored ? 1 : piece.depth),
                                          .panel_stride = as_stored ? run.columns : wide,
                                          .out = sums + column * batch.rows,
                                          .out_stride = wide,
                                          .rows = batch.rows,
                                          .depth = piece.depth,
                                          .columns = wide,
                                          .earlier = k ? Earlier::kContinued : Earlier::kReplaced,
                                          .upcoming = {}});
    }
  }
}

// As ApplyColumnsAsRead, for a weight that is stored by rows. A thread's part is a run. Its sums
// wait in one half of the room for a slab, and the other half has each thread's piece of the
// weight. Returns false if that is too little room, or if the runs would leave threads idle.
bool MatMul::ApplyRunsAsRead(const Job& job, ThreadPool& pool) const {
  const auto& [in, out, rows] = job.batches[0];
  const size_t half = slab_bytes() / sizeof(float) / 2, threads = pool.threads();
  const size_t strip = EvenPiece(job.range.width, slabs_[0].columns + kColumnUnit - 1, kColumnUnit);
  const size_t run = RunDepth(depth()), strips = DivideUp(job.range.width, strip);
  const size_t tasks = DivideUp(depth(), run) * strips;
  const size_t at_once = half / (rows * strip) / threads * threads;
  const size_t deepest =
      std::min(half / threads / strip, std::max(kPieceFloats / strip, kDepthPerRow * rows));
  if (rows * strip > kMostRunSums || at_once == 0 || deepest < kShallowestPiece ||
      4 * tasks < 3 * RoundUp(tasks, threads)) {
    return false;
  }
  const size_t step = EvenPiece(run, deepest, 1), wide = kernels_.panel_columns;
  float *const pieces = pool.shared_scratch().as<float>(), *const sums = pieces + half;
  const auto part_of = [&](size_t task) {
    const size_t k = task / strips * run, first = job.range.first + task % strips * strip;
    return Inside({k, std::min(run, depth() - k), first, strip, 0}, job.range);
  };
  const auto& [bias, activation, accumulate] = job.epilogue;
  for (size_t done = 0; done < tasks; done += at_once) {
    const size_t count = std::min(at_once, tasks - done);
    pool.ForEach(count, [&](size_t task, size_t thread) {
      SumRun(part_of(done + task), job.batches[0], step, pieces + thread * step * strip,
             sums + task * strip * rows, pool.scratch(thread));
    });
    pool.ForEach(rows, [&](size_t row, size_t) {
      for (size_t task = 0; task < count; ++task) {
        const Slab part = part_of(done + task);
        float* const to = out + row * job.range.width + part.first_column - job.range.first;
        if (bias && part.first_k == 0) std::copy_n(bias + part.first_column, part.columns, to);
        const bool adds = bias || accumulate || part.first_k > 0;
        for (size_t column = 0; column < part.columns; column += wide) {
          const float* const own = sums + (task * strip + column) * rows + row * wide;
          const size_t width = std::min(wide, part.columns - column);
          if (adds) {
            kernels_.tokens->add(to + column, own, width, to + column);
          } else {
            std::copy_n(own, width, to + column);
          }
        }
        if (part.first_k + part.depth == depth()) kernels_.activate(activation, to, part.columns);
      }
    });
  }
  return true;
}

void MatMul::Run(const Job& job, ThreadPool& pool) const {
  if (job.range.width == 0) return;
  const size_t rows = job.batches.size() == 1 ? job.batches[0].rows : 0;
  const bool few = rows > 0 && rows <= kFewRows;
  if (!held_) pool.shared_scratch().Reserve(slab_bytes());
  if (!held_ && few && !transposed_ && ApplyRunsAsRead(job, pool)) return CheckUnchanged();
  for (const Slab& whole : slabs_) {
    const Slab slab = Inside(whole, job.range);
    if (slab.columns == 0) continue;
    if (held_) {
      Apply(slab, PanelsAt(held_.get() + slab.held_at, slab), job, pool);
    } else if (few && transposed_) {
      ApplyColumnsAsRead(slab, job, pool);
    } else {
      const Panels panels = PanelsAt(pool.shared_scratch().as<float>(), slab);
      Load(slab, panels, pool);
      Apply(slab, panels, job, pool);
    }
  }
  if (!held_) CheckUnchanged();
}

}  // namespace ot
