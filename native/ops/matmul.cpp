#include "ops/matmul.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "ops/sizes.h"

namespace ot {
namespace {

// A block is read, converted to float32 and laid out while it is still in L2.
constexpr size_t kBlockFloats = 32 << 10;
// A slab spans at most this much of a stored row: long reads, yet 256 or more rows per slab.
constexpr size_t kSlabRowFloats = 4096;
// A multiple of every kernel set's panel width.
constexpr size_t kColumnUnit = 64;
constexpr size_t kTaskRows = 516, kTaskColumns = 256;

// Up to this size, each thread may have a copy of the result.
constexpr size_t kFewRowsFloats = 200 << 10;
// A shallower multiplication spends its time loading and storing the result.
constexpr size_t kShallowestPart = 32;

// Stands in for a pool, on one of its threads.
struct OneThread {
  Pages& own;
  size_t threads() const { return 1; }
  Pages& scratch(size_t) { return own; }
  void ForEach(size_t count, const ThreadPool::Task& task) {
    for (size_t index = 0; index < count; ++index) task(index, 0);
  }
};

size_t ElementBytes(Storage storage) {
  switch (storage) {
    case Storage::kFloat32:
      return 4;
    case Storage::kFloat16:
    case Storage::kBfloat16:
      return 2;
    case Storage::kInt8:
    case Storage::kUint8:
      return 1;
  }
  throw std::invalid_argument("unsupported weight type");
}

}  // namespace

void StoredMatrix::Check() const {
  if (rows == 0 || columns == 0 || stride < columns)
    throw std::invalid_argument("the weight is empty");
  const size_t whole_rows = CheckedProduct(CheckedProduct(rows, stride), ElementBytes(storage));
  file->CheckRange(offset, whole_rows - (stride - columns) * ElementBytes(storage));
  const size_t scaled = scale_axis == 0 ? rows : columns;
  if (zeros.size() != scales.size() || (!scales.empty() && scales.size() != scaled)) {
    throw std::invalid_argument("scales do not match the weight");
  }
}

void StoredMatrix::Read(size_t row, size_t count, size_t column, size_t width, void* out) const {
  const size_t bytes = ElementBytes(storage), rows_per_read = width == stride ? count : 1;
  const File::Reader reader(*file);
  for (size_t i = 0; i < count; i += rows_per_read) {
    reader.Read(offset + ((row + i) * stride + column) * bytes, rows_per_read * width * bytes,
                static_cast<char*>(out) + i * width * bytes);
  }
}

MatMul::MatMul(StoredMatrix stored, bool transposed, const Kernels& kernels)
    : stored_(std::move(stored)), transposed_(transposed), kernels_(kernels) {
  stored_.Check();
  CutIntoSlabs(EvenPiece(stored_.columns, kSlabRowFloats, transposed_ ? 1 : kColumnUnit));
}

MatMul::MatMul(BlockMatrix blocks, const Kernels& kernels)
    : stored_{blocks.values.file, 0, blocks.columns, blocks.depth, 0, Storage::kUint8, {}, {}, 0},
      transposed_(true),
      kernels_(kernels),
      blocks_(blocks) {
  blocks.Check();
  CutIntoSlabs(blocks.depth);
}

MatMul::MatMul(RowBlocks blocks, const Kernels& kernels)
    : stored_{blocks.values.file, 0, blocks.rows, blocks.columns, 0, Storage::kUint8, {}, {}, 0},
      transposed_(false),
      kernels_(kernels),
      row_blocks_(blocks) {
  blocks.Check();
  CutIntoSlabs(EvenPiece(stored_.columns, kSlabRowFloats, kColumnUnit));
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

// Slabs follow the order of the file, which is the order of the read-ahead.
void MatMul::CutIntoSlabs(size_t across) {
  const size_t down =
      EvenPiece(stored_.rows, kSlabBytes / sizeof(float) / across, transposed_ ? kColumnUnit : 1);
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

template <class Pool>
void MatMul::Apply(const Slab& slab, Panels panels, std::span<const Operands> batches,
                   Epilogue epilogue, Pool& pool) const {
  std::vector<Operands> pieces;
  for (const Operands& batch : batches) {
    for (size_t row = 0; row < batch.rows; row += kTaskRows) {
      pieces.push_back({batch.in + row * depth(), batch.out + row * columns(),
                        std::min(kTaskRows, batch.rows - row)});
    }
  }
  // Narrower tasks when there would be too few to share out evenly.
  const bool few = pieces.size() * DivideUp(slab.columns, kTaskColumns) < 4 * pool.threads();
  const size_t step = few && pool.threads() > 1 ? kColumnUnit : kTaskColumns;
  const size_t steps = DivideUp(slab.columns, step);
  pool.ForEach(pieces.size() * steps, [&](size_t task, size_t) {
    // Pieces inside, so that a block of the weight stays in cache for all of them.
    const Operands& piece = pieces[task % pieces.size()];
    const size_t first = task / pieces.size() * step, width = std::min(step, slab.columns - first);
    float* out = piece.out + slab.first_column + first;
    if (epilogue.bias && slab.first_k == 0) {
      for (size_t row = 0; row < piece.rows; ++row) {
        std::copy_n(epilogue.bias + slab.first_column + first, width, out + row * columns());
      }
    }
    kernels_.multiply(piece.in + slab.first_k, depth(),
                      {panels.data + first / kernels_.panel_columns * panels.stride, panels.stride},
                      out, columns(), piece.rows, slab.depth, width,
                      epilogue.bias || epilogue.accumulate || slab.first_k > 0);
    if (epilogue.activation == Activation::kNone || slab.first_k + slab.depth < depth()) return;
    for (size_t row = 0; row < piece.rows; ++row) {
      kernels_.activate(epilogue.activation, out + row * columns(), width);
    }
  });
}

// With few rows, moving the weight costs as much as the arithmetic. So each thread reads and
// applies its own part of every slab, which never passes between caches, and the sums are added up.
void MatMul::MultiplyFewRows(const Operands& batch, Epilogue epilogue, ThreadPool& pool) const {
  const Slab& largest = slabs_.front();
  const size_t parts = std::clamp<size_t>(largest.depth / kShallowestPart, 1, pool.threads());
  const size_t part_depth = DivideUp(largest.depth, parts), count = batch.rows * columns();
  const size_t panel_floats = part_depth * RoundUp(largest.columns, kColumnUnit);
  pool.shared_scratch().Reserve(sizeof(float) * (parts * panel_floats + (parts - 1) * count));
  float* const panels = pool.shared_scratch().as<float>();
  float* const sums = panels + parts * panel_floats;

  pool.ForEach(parts, [&](size_t part, size_t thread) {
    OneThread alone{pool.scratch(thread)};
    const Operands own{batch.in, part ? sums + (part - 1) * count : batch.out, batch.rows};
    if (part) std::fill_n(own.out, count, 0.0f);
    for (Slab slab : slabs_) {
      if (part * part_depth >= slab.depth) continue;
      pool.CheckCancelled();
      slab.first_k += part * part_depth;
      slab.depth = std::min(part_depth, slab.depth - part * part_depth);
      const Panels laid_out = PanelsAt(panels + part * panel_floats, slab);
      Load(slab, laid_out, alone);
      Apply(slab, laid_out, {&own, 1}, {epilogue.bias, Activation::kNone, epilogue.accumulate},
            alone);
    }
  });
  pool.ForEach(batch.rows, [&](size_t row, size_t) {
    float* const out = batch.out + row * columns();
    for (size_t part = 1; part < parts; ++part) {
      const float* sum = sums + (part - 1) * count + row * columns();
      for (size_t i = 0; i < columns(); ++i) out[i] += sum[i];
    }
    kernels_.activate(epilogue.activation, out, columns());
  });
}

void MatMul::Multiply(std::span<const Operands> batches, Epilogue epilogue,
                      ThreadPool& pool) const {
  if (held_) {
    for (const Slab& slab : slabs_) {
      Apply(slab, PanelsAt(held_.get() + slab.held_at, slab), batches, epilogue, pool);
    }
    return;
  }
  if (!transposed_ && batches.size() == 1 && batches[0].rows * columns() <= kFewRowsFloats) {
    MultiplyFewRows(batches[0], epilogue, pool);
  } else {
    pool.shared_scratch().Reserve(slab_bytes());
    for (const Slab& slab : slabs_) {
      const Panels panels = PanelsAt(pool.shared_scratch().as<float>(), slab);
      Load(slab, panels, pool);
      Apply(slab, panels, batches, epilogue, pool);
    }
  }
  CheckUnchanged();
}

}  // namespace ot
