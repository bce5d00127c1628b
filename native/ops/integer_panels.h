// Reading a quantized weight from its file into panels, which kernels/product_kernels.h describes.
#pragma once

#include <variant>

#include "kernels/product_kernels.h"
#include "ops/blocks.h"
#include "ops/stored_matrix.h"
#include "system/thread_pool.h"

namespace ot {

class IntegerPanels {
 public:
  // Bytes with a scale and a zero for each column. If `transposed`, a stored row is a column.
  IntegerPanels(StoredMatrix stored, bool transposed, const Kernels& kernels);
  IntegerPanels(BlockMatrix stored, const Kernels& kernels);

  size_t depth() const { return depth_; }
  size_t columns() const { return columns_; }
  size_t count() const;
  const IntegerLayout& layout() const { return layout_; }
  // Whether each column is in one piece in the file, so that a few panels are cheap to read.
  bool by_columns() const { return by_columns_; }

  // Both lay out `count` panels from `first` on, and set an entry of `narrow` for each.
  // This one takes ThreadBytes(count) from each thread's scratch memory.
  void Load(size_t first, size_t count, uint8_t* out, uint8_t* narrow, ThreadPool& pool) const;
  // This one is for a weight by columns. `raw` has room for RawBytes(count).
  void LoadColumns(size_t first, size_t count, uint8_t* out, uint8_t* narrow, uint8_t* raw) const;
  size_t ThreadBytes(size_t count) const;
  size_t RawBytes(size_t count) const;
  // The panels that one read by columns takes, so that they are still in L2 when they are used.
  size_t PerRead() const;
  void CheckUnchanged() const;

 private:
  void LoadRows(size_t first, size_t count, uint8_t* out, ThreadPool& pool) const;
  void LoadBlocks(size_t first, size_t count, uint8_t* out, uint8_t* raw) const;
  bool FinishWhole(size_t panel, uint8_t* out) const;
  uint8_t Flip() const;

  std::variant<StoredMatrix, BlockMatrix> stored_;
  const Kernels& kernels_;
  size_t width_, depth_, columns_;
  bool by_columns_;
  IntegerLayout layout_;
};

}  // namespace ot
