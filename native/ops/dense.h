// Dense layers and what follows them, on tiles of rows that stay in cache from the columns to the
// results.
#pragma once

#include "ops/columns.h"

namespace ot {

// A matrix with a row for each row of the table. Only a tile of it ever exists.
struct Register {
  size_t width;
  bool doubles;
};

struct DenseInstruction {
  enum Kind {
    kFirstProduct,  // of the features, and not of `from`
    kProduct,
    kMap,      // `function`, with an entry of `operands` for each column. It may work in place
    kCopy,     // to the columns of `to` from `place` on, in its type
    kSoftmax,  // over each row
    kBest,     // the position of each row's first largest column
    kRead,     // the features as they are, in place of a first product
    kCut,      // the columns of `from` from `place` on
    kCombine,  // `to` becomes to + from, to * from, to / from or to - from, by `function`
    kSum,      // of each run of adjacent columns, with as many runs as `to` has columns
    kLargest,  // the same for the largest
    kKinds
  } kind;
  size_t from, to, place;
  // A product is followed by this if it is kRelu. kIndicate marks what is at least its operand.
  Function function;
  // A product has its biases, then a row of weights for each of its columns. The first product
  // goes on with the categories' tables, each with such a row of one share for each code.
  std::vector<double> operands;
};

// A column of codes, each of which has its own share of the first product.
struct FoldedCategory {
  size_t column, codes;
};

// Where a register's rows go. It holds positions or truth values if `type` is no float.
struct Destination {
  size_t from;
  std::byte* data;
  NumberType type;
  ptrdiff_t row_stride, column_stride;  // in bytes
};

class DenseProgram {
 public:
  // The first instruction alone reads the features. Throws std::invalid_argument on any mismatch.
  DenseProgram(size_t columns, std::vector<Feature> features,
               std::vector<FoldedCategory> categories, std::vector<Register> registers,
               std::vector<DenseInstruction> instructions, const DenseKernels& kernels);

  size_t columns() const { return columns_; }
  const std::vector<Register>& registers() const { return registers_; }
  size_t operands() const;
  // The most memory that a run takes.
  size_t scratch_bytes() const { return ScratchBytes(tile_rows_); }

  // Returns false as soon as it meets a number that is out of its column's bounds.
  bool Run(std::span<const Column> columns, size_t rows,
           std::span<const Destination> destinations) const;

 private:
  struct Instruction : DenseInstruction {
    std::vector<float> narrow;  // in place of the operands, for a register of floats
  };
  class Tiles;

  void Check(const DenseInstruction& instruction, bool is_first) const;
  size_t ScratchBytes(size_t rows) const;
  template <class T>
  bool ExecuteFirst(const Tiles& tiles, std::span<const Column> columns, size_t start,
                    size_t rows) const;
  template <class T>
  void Execute(const Instruction& instruction, const Tiles& tiles, size_t rows) const;

  size_t columns_, tile_rows_;
  std::vector<Feature> features_;
  std::vector<FoldedCategory> categories_;
  std::vector<Register> registers_;
  std::vector<Instruction> instructions_;
  std::vector<size_t> unread_;  // the columns that no feature reads
  const DenseKernels& kernels_;
};

}  // namespace ot
