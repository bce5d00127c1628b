// Multiplication with a weight matrix that lives in a file.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "io/file.h"
#include "kernels/kernels.h"
#include "ops/blocks.h"
#include "ops/row_blocks.h"
#include "ops/stored_matrix.h"
#include "system/pages.h"
#include "system/thread_pool.h"

namespace ot {

// One batch: out[rows, columns] = in[rows, depth] * weight, both contiguous.
struct Operands {
  const float* in;
  float* out;
  size_t rows;
};

// What is done to a result while it is still in cache.
struct Epilogue {
  const float* bias;  // null, or a value per column
  Activation activation;
  bool accumulate;  // whether to add to what the output holds, in place of a bias
};

// A multiple of every kernel set's panel width.
constexpr size_t kColumnUnit = 64;
// Reading on through this much of a stored row costs no more than another call to read.
constexpr size_t kCheapGapBytes = 4096;
// Up to this many rows, a product of floats waits for its weight unless it fetches ahead.
constexpr size_t kFewFloatRows = 64;

// The columns of the weight that a result has.
struct ColumnRange {
  size_t first, width;
  size_t stop() const { return first + width; }
};

// Throws unless it starts at a multiple of kColumnUnit, and lies among the `columns`.
ColumnRange CheckedRange(size_t first, size_t width, size_t columns);

// A sum of floats is taken in runs of this depth, each from zero, which are then added in turn.
// Nothing else decides a result's bits: not the rows, the columns, the slabs or the threads.
size_t RunDepth(size_t depth);

// The weight is handled in slabs of at most kSlabBytes. Multiply reads one slab at a time and
// applies it to every batch, unless Hold has brought all of them into memory.
class MatMul {
 public:
  static constexpr size_t kSlabBytes = 4 << 20;

  MatMul(StoredMatrix stored, bool transposed, const Kernels& kernels);
  // These weights are converted to float32 as they are read.
  MatMul(BlockMatrix blocks, const Kernels& kernels);
  MatMul(RowBlocks blocks, const Kernels& kernels);

  size_t depth() const { return transposed_ ? stored_.columns : stored_.rows; }
  size_t columns() const { return transposed_ ? stored_.rows : stored_.columns; }
  size_t in_floats() const { return depth(); }

  // What it takes from the pool's shared scratch memory and from each thread's, unless it is held.
  size_t slab_bytes() const;
  size_t thread_bytes() const;
  size_t held_bytes() const { return held_floats_ * sizeof(float); }
  // `buffer` has room for held_bytes().
  void Hold(std::shared_ptr<float> buffer, ThreadPool& pool);
  void Release() { held_.reset(); }
  // The number of unwanted columns that it pays to compute between two wanted ones.
  size_t cheap_gap() const { return held_ || transposed_ ? 0 : kCheapGapBytes / sizeof(float); }
  // The result has only `width` columns, from `first` on. The bias is that of all columns.
  void MultiplyRange(const Operands& batch, size_t first, size_t width, Epilogue epilogue,
                     ThreadPool& pool) const {
    Run({{&batch, 1}, CheckedRange(first, width, columns()), epilogue}, pool);
  }
  void Multiply(std::span<const Operands> batches, Epilogue epilogue, ThreadPool& pool) const {
    Run({batches, {0, columns()}, epilogue}, pool);
  }
  void Multiply(const Operands& batch, Epilogue epilogue, ThreadPool& pool) const {
    Multiply({&batch, 1}, epilogue, pool);
  }

 private:
  struct Slab {
    size_t first_k, depth, first_column, columns;
    size_t held_at;  // in floats
  };

  struct Job {
    std::span<const Operands> batches;
    ColumnRange range;
    Epilogue epilogue;
  };

  void CutIntoSlabs();
  static Slab Inside(Slab slab, ColumnRange range);
  void Run(const Job& job, ThreadPool& pool) const;
  void CheckUnchanged() const;
  const float* Dequantize(size_t column, size_t columns, Pages& scratch) const;
  Panels PanelsAt(float* data, const Slab& slab) const;
  void SumRun(const Slab& run, const Operands& batch, size_t step, float* room, float* sums,
              Pages& scratch) const;
  bool ApplyRunsAsRead(const Job& job, ThreadPool& pool) const;
  void ApplyColumnsAsRead(const Slab& slab, const Job& job, ThreadPool& pool) const;
  template <class Pool>
  void Load(const Slab& slab, Panels panels, Pool& pool) const;
  const float* ReadBlock(size_t row, size_t rows, size_t column, size_t columns,
                         Pages& scratch) const;
  template <class Pool>
  void Apply(const Slab& slab, Panels panels, const Job& job, Pool& pool) const;
  void ApplyToPiece(const Slab& slab, Panels panels, const Operands& piece, const Job& job,
                    bool cached) const;

  StoredMatrix stored_;
  bool transposed_;
  const Kernels& kernels_;
  std::optional<BlockMatrix> blocks_;
  std::optional<RowBlocks> row_blocks_;
  std::vector<Slab> slabs_;
  size_t held_floats_ = 0;
  std::shared_ptr<float> held_;
};

}  // namespace ot
