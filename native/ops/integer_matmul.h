// Multiplication with a quantized weight that lives in a file, and stays integer in memory.
#pragma once

#include <memory>
#include <vector>

#include "ops/integer_panels.h"
#include "ops/matmul.h"

namespace ot {

// The weight is laid out a few panels at a time, unless Hold has done that for all of them.
//
// The activations are quantized rows, unless `float_rows` is set. Then each piece of the weight is
// widened to float32 in cache, and the results have the same bits as MatMul's.
class IntegerMatMul {
 public:
  IntegerMatMul(IntegerPanels panels, bool float_rows, const Kernels& kernels);

  size_t depth() const { return panels_.depth(); }
  size_t columns() const { return panels_.columns(); }
  // The size of a row of activations.
  size_t in_floats() const;

  // These are as MatMul's, but that float rows take some scratch memory even if it is held.
  size_t held_bytes() const { return panels_.count() * layout().panel_bytes; }
  size_t slab_bytes() const { return slab_panels_ * layout().panel_bytes; }
  size_t thread_bytes() const;
  size_t cheap_gap() const { return held_ || panels_.by_columns() ? 0 : kCheapGapBytes; }
  void Hold(std::shared_ptr<float> buffer, ThreadPool& pool);
  void MultiplyRange(const Operands& operands, size_t first, size_t width, Epilogue epilogue,
                     ThreadPool& pool) const;
  void Multiply(const Operands& operands, Epilogue epilogue, ThreadPool& pool) const {
    MultiplyRange(operands, 0, columns(), epilogue, pool);
  }

 private:
  struct Job {
    Operands operands;
    ColumnRange range;
    Epilogue epilogue;
  };
  // Some panels that are laid out, the first of which is the weight's panel `first`.
  struct Slab {
    size_t first, count;
    const uint8_t *data, *narrow;
    bool cached;
  };

  const IntegerLayout& layout() const { return panels_.layout(); }
  size_t ExpandedBytes() const;
  size_t PanelsPerTask() const;
  size_t RowsPerTask(size_t rows) const;
  Slab Part(const Slab& slab, size_t start, size_t most) const;
  Upcoming PanelAfter(const Slab& slab, size_t index, size_t distance) const;
  void Apply(const Slab& slab, const Job& job, ThreadPool& pool) const;
  void ApplyAsRead(size_t first, size_t count, const Job& job, ThreadPool& pool) const;
  void ApplyToRows(const Slab& slab, const Job& job, size_t top, size_t rows,
                   float* expanded) const;
  void ApplyExpanded(const Slab& slab, const Job& job, float* expanded) const;

  IntegerPanels panels_;
  bool float_rows_;
  const Kernels& kernels_;
  size_t width_;  // of a panel
  size_t unit_;   // the number of panels that are multiplied together
  size_t slab_panels_;
  std::shared_ptr<float> held_;
  std::vector<uint8_t> narrow_;
};

}  // namespace ot
