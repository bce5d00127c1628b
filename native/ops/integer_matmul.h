// Multiplication of quantized activations with a quantized weight that lives in a file.
#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "ops/blocks.h"
#include "ops/matmul.h"

namespace ot {

// The weight stays integer. It is laid out a slab of columns at a time, unless Hold has done that
// for all of them. kernels/token_kernels.h describes the layouts.
class IntegerMatMul {
 public:
  // Bytes with a row for each step of the depth, and a scale and a zero for each column.
  IntegerMatMul(StoredMatrix stored, const Kernels& kernels);
  IntegerMatMul(BlockMatrix stored, const Kernels& kernels);

  size_t depth() const { return depth_; }
  size_t columns() const { return columns_; }
  // The size of a quantized row of activations.
  size_t in_floats() const;

  size_t held_bytes() const { return panels_ * panel_bytes_; }
  size_t slab_bytes() const { return slab_panels_ * panel_bytes_; }
  size_t thread_bytes() const;
  void Hold(std::shared_ptr<float> buffer, ThreadPool& pool);
  void Multiply(const Operands& operands, Epilogue epilogue, ThreadPool& pool) const;

 private:
  void Measure();
  // Lay out `count` panels from `first` on. `seven_bits` gets an entry for each.
  void Load(size_t first, size_t count, int8_t* out, uint8_t* seven_bits, ThreadPool& pool) const;
  void LoadRows(const StoredMatrix& stored, size_t first, size_t count, int8_t* out,
                ThreadPool& pool) const;
  void LoadPanel(const BlockMatrix& stored, size_t panel, int8_t* out, Pages& scratch) const;
  void Apply(size_t first, size_t count, const int8_t* panels, const uint8_t* seven_bits,
             const Operands& operands, Epilogue epilogue, ThreadPool& pool) const;
  void CheckUnchanged() const;

  std::variant<StoredMatrix, BlockMatrix> stored_;
  const Kernels& kernels_;
  size_t depth_, columns_;
  IntegerLayout layout_;
  size_t panels_ = 0, panel_bytes_ = 0, slab_panels_ = 0;
  std::shared_ptr<float> held_;
  std::vector<uint8_t> seven_bits_;
};

}  // namespace ot
