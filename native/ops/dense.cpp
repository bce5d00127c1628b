#include "ops/dense.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <memory>

#include "ops/cast.h"

namespace ot {
namespace {

// A product adds up this many terms at a time. Their columns stay in L1 for a few vectors of rows,
// and sums of floats lose fewer digits.
constexpr size_t kDepth = 64;
// A column is read in runs of this length, unless the tiles would then outgrow L2.
constexpr size_t kRunBytes = 4096, kCachedBytes = 640 << 10;
// A line between two columns keeps them out of each other's cache sets.
constexpr size_t kLineBytes = 64;
constexpr size_t kMostWidth = 1 << 24;

void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

size_t ItemBytes(const Register& each) { return each.doubles ? sizeof(double) : sizeof(float); }

size_t TileBytes(const Register& each, size_t rows) {
  return each.width * (rows * ItemBytes(each) + kLineBytes);
}

template <class Visit>
auto WithReal(const Register& each, Visit visit) {
  return each.doubles ? visit(double{}) : visit(float{});
}

template <class T>
const T* OperandsOf(const auto& instruction) {
  if constexpr (std::is_same_v<T, float>) {
    return instruction.narrow.data();
  } else {
    return instruction.operands.data();
  }
}

template <class T>
void Write(const TileKernels<T>& kernels, Tile<T> tile, size_t width, size_t start, size_t rows,
           const Destination& out) {
  const ptrdiff_t stride = out.row_stride;
  const bool is_aligned = (reinterpret_cast<uintptr_t>(out.data) | stride) % sizeof(T) == 0;
  if (out.type.kind == 'f' && out.type.bytes == sizeof(T) && out.column_stride == sizeof(T) &&
      stride > 0 && is_aligned && width >= kPaddedRows) {
    const Tile<T> to{reinterpret_cast<T*>(out.data), stride / sizeof(T)};
    return kernels.transpose(reinterpret_cast<const std::byte*>(tile.data), tile.stride * sizeof(T),
                             width, rows, {to[start], to.stride});
  }
  WithType(out.type, [&]<class Number>(Number) {
    for (size_t j = 0; j < width; ++j) {
      const T* values = tile[j];
      std::byte* to = out.data + static_cast<ptrdiff_t>(start) * stride +
                      static_cast<ptrdiff_t>(j) * out.column_stride;
      if (std::is_same_v<Number, T> && stride == sizeof(T)) {
        std::memcpy(to, values, rows * sizeof(T));
        continue;
      }
      for (size_t i = 0; i < rows; ++i) {
        Number number;
        if constexpr (std::is_floating_point_v<Number>) {
          number = static_cast<Number>(values[i]);
        } else {
          // A cast would need a test for its range, whose branch the labels would mispredict.
          const auto bits = std::bit_cast<uint64_t>(values[i] + 0x1p52);
          number = static_cast<Number>(static_cast<uint32_t>(bits));
        }
        std::memcpy(to + static_cast<ptrdiff_t>(i) * stride, &number, sizeof number);
      }
    }
  });
}

template <class T>
void Combine(Function function, const T* __restrict in, size_t rows, T* __restrict out) {
  const auto each = [&](auto compute) {
    for (size_t i = 0; i < rows; ++i) out[i] = compute(out[i], in[i]);
  };
  if (function == Function::kAdd) return each(std::plus());
  if (function == Function::kMultiply) return each(std::multiplies());
  function == Function::kDivide ? each(std::divides()) : each(std::minus());
}

template <class T>
void Reduce(bool sums, Tile<T> in, size_t columns, size_t rows, T* __restrict out) {
  std::copy_n(in[0], rows, out);
  for (size_t j = 1; j < columns; ++j) {
    if (sums) Combine(Function::kAdd, in[j], rows, out);
    for (size_t i = 0; !sums && i < rows; ++i) out[i] = std::max(out[i], in[j][i]);
  }
}

}  // namespace

// The tiles of one run. After those of the program come the features' and the reader's own.
class DenseProgram::Tiles {
 public:
  Tiles(const DenseProgram& program, size_t rows)
      : rows_(rows), memory_(new std::byte[program.ScratchBytes(rows)]) {
    std::byte* next = memory_.get() + -reinterpret_cast<uintptr_t>(memory_.get()) % kLineBytes;
    for (const Register& each : program.registers_) {
      starts_.push_back(next);
      next += TileBytes(each, rows);
    }
  }

  template <class T>
  Tile<T> At(size_t number) const {
    return {reinterpret_cast<T*>(starts_[number]), rows_ + kLineBytes / sizeof(T)};
  }

 private:
  size_t rows_;
  std::unique_ptr<std::byte[]> memory_;
  std::vector<std::byte*> starts_;
};

DenseProgram::DenseProgram(size_t columns, std::vector<Feature> features,
                           std::vector<FoldedCategory> categories, std::vector<Register> registers,
                           std::vector<DenseInstruction> instructions, const DenseKernels& kernels)
    : columns_(columns),
      features_(std::move(features)),
      categories_(std::move(categories)),
      registers_(std::move(registers)),
      kernels_(kernels) {
  Require(columns <= kMostWidth && !instructions.empty(), "a program has the wrong size");
  std::vector<bool> read(columns);
  for (const Feature& each : features_) {
    Require(each.column < columns, "a feature has no column");
    read[each.column] = true;
  }
  for (const auto& [column, codes] : categories_) {
    Require(column < columns && codes <= kMostWidth, "a category has no column");
  }
  for (size_t column = 0; column < columns; ++column) {
    if (!read[column]) unread_.push_back(column);
  }
  for (const Register& each : registers_) {
    Require(0 < each.width && each.width <= kMostWidth, "a register has a bad width");
  }
  for (DenseInstruction& given : instructions) {
    Check(given, instructions_.empty());
    Instruction& own = instructions_.emplace_back(Instruction{std::move(given), {}});
    if (registers_[own.to].doubles) continue;
    own.narrow.assign(own.operands.begin(), own.operands.end());
    own.operands = std::vector<double>();
  }
  const Register first = registers_[instructions_[0].to];
  const size_t stored = std::clamp<size_t>(features_.size(), 1, first.width == 1 ? 1 : kDepth);
  registers_.push_back({stored, first.doubles});
  size_t row_bytes = 0;
  for (const Register& each : registers_) row_bytes += each.width * ItemBytes(each);
  registers_.push_back({ColumnReader::kScratchColumns, true});
  const size_t fitting = std::bit_floor(kCachedBytes / row_bytes);
  tile_rows_ = std::clamp(fitting, kPaddedRows, kRunBytes / ItemBytes(first));
}

void DenseProgram::Check(const DenseInstruction& instruction, bool is_first) const {
  const auto& [kind, from, to, place, function, operands] = instruction;
  Require(from < registers_.size() && to < registers_.size(), "a register is unknown");
  Require(is_first == (kind == DenseInstruction::kFirstProduct || kind == DenseInstruction::kRead),
          "the features must come first");
  const Register in = registers_[from], out = registers_[to];
  Require(is_first || kind == DenseInstruction::kCopy || in.doubles == out.doubles,
          "the registers differ in type");
  Require(is_first || kind == DenseInstruction::kMap || from != to, "the registers are the same");
  size_t depth = features_.size();
  for (const FoldedCategory& each : categories_) depth += each.codes;
  bool fits = in.width == out.width;
  if (kind == DenseInstruction::kFirstProduct || kind == DenseInstruction::kProduct) {
    fits = operands.size() == out.width * (1 + (is_first ? depth : in.width));
  } else if (kind == DenseInstruction::kMap) {
    fits &= operands.size() == out.width;
  } else if (kind == DenseInstruction::kCopy) {
    fits = place <= out.width && in.width <= out.width - place;
  } else if (kind == DenseInstruction::kBest) {
    fits = out.width == 1;
  } else if (kind == DenseInstruction::kRead) {
    fits = categories_.empty() && out.width == features_.size();
  } else if (kind == DenseInstruction::kCut) {
    fits = place <= in.width && out.width <= in.width - place;
  } else if (kind == DenseInstruction::kCombine) {
    fits |= in.width == 1;
  } else if (kind == DenseInstruction::kSum || kind == DenseInstruction::kLargest) {
    fits = in.width % out.width == 0;
  }
  Require(fits, "an instruction does not match its registers");
}

size_t DenseProgram::operands() const {
  size_t count = 0;
  for (const Instruction& each : instructions_) count += each.operands.size() + each.narrow.size();
  return count;
}

size_t DenseProgram::ScratchBytes(size_t rows) const {
  size_t bytes = kLineBytes;
  for (const Register& each : registers_) bytes += TileBytes(each, rows);
  return bytes;
}

template <class T>
bool DenseProgram::ExecuteFirst(const Tiles& tiles, std::span<const Column> columns, size_t start,
                                size_t rows) const {
  const Instruction& instruction = instructions_[0];
  const size_t width = registers_[instruction.to].width, depth = features_.size();
  const Tile<T> in = tiles.At<T>(registers_.size() - 2), out = tiles.At<T>(instruction.to);
  const ColumnReader reader(kernels_, columns, tiles.At<double>(registers_.size() - 1));
  for (const size_t column : unread_) {
    const Feature plain{0, column, {}, {}};
    if (columns[column].bounds && !reader.Read<T>({&plain, 1}, start, rows, in)) return false;
  }
  if (instruction.kind == DenseInstruction::kRead) {
    return reader.Read<T>(features_, start, rows, out);
  }
  const T *biases = OperandsOf<T>(instruction), *weights = biases + width;
  const T* shares = weights + width * depth;
  for (const auto& [column, codes] : categories_) {
    const Column own = From(columns[column], start);
    for (size_t j = 0; j < width; ++j, shares += codes) {
      T* sums = out[j];
      if (biases) std::fill_n(sums, Padded(rows), biases[j]);
      for (size_t i = 0; i < rows; ++i) {
        const auto code = LoadNumber<uint32_t>(From(own, i).data);
        if (code >= codes) throw std::out_of_range("a code is out of range");
        sums[i] += shares[code];
      }
    }
    biases = nullptr;
  }
  for (size_t k = 0; k == 0 || k < depth; k += kDepth, biases = nullptr) {
    const size_t count = std::min(kDepth, depth - k);
    const auto some = std::span(features_).subspan(k, count);
    const bool relu = instruction.function == Function::kRelu && k + count == depth;
    Product<T> product{weights + k, biases, depth, count, width, relu};
    // One column of sums is added up as the features are read, which spares storing those.
    static constexpr T kOne = 1;
    if (width == 1) product.weights = &kOne, product.depth = 1;
    const bool inside = width == 1 ? reader.Weigh(some, start, rows, weights + k, in.data)
                                   : reader.Read(some, start, rows, in);
    if (!inside) return false;
    KernelsFor<T>(kernels_).multiply(product, in, Padded(rows), out);
  }
  return true;
}

// T is the type of the register that it reads, and `rows` are padded.
template <class T>
void DenseProgram::Execute(const Instruction& instruction, const Tiles& tiles, size_t rows) const {
  using Other = typename TileKernels<T>::Other;
  const TileKernels<T>& kernels = KernelsFor<T>(kernels_);
  const Register from = registers_[instruction.from], to = registers_[instruction.to];
  const Tile<T> in = tiles.At<T>(instruction.from), out = tiles.At<T>(instruction.to);
  const T* operands = OperandsOf<T>(instruction);
  switch (instruction.kind) {
    case DenseInstruction::kProduct:
      for (size_t k = 0; k < from.width; k += kDepth) {
        const size_t count = std::min(kDepth, from.width - k);
        const bool relu = instruction.function == Function::kRelu && k + count == from.width;
        kernels.multiply(
            {operands + to.width + k, k ? nullptr : operands, from.width, count, to.width, relu},
            {in[k], in.stride}, rows, out);
      }
      return;
    case DenseInstruction::kMap:
      for (size_t j = 0; j < from.width; ++j) {
        kernels.map(instruction.function, operands[j], operands[j], INFINITY, in[j], rows, out[j]);
      }
      return;
    case DenseInstruction::kCopy:
      for (size_t j = 0; j < from.width; ++j) {
        if (from.doubles == to.doubles) {
          std::copy_n(in[j], rows, out[instruction.place + j]);
        } else {
          kernels.convert(in[j], rows, tiles.At<Other>(instruction.to)[instruction.place + j]);
        }
      }
      return;
    case DenseInstruction::kCut:
      for (size_t j = 0; j < to.width; ++j) std::copy_n(in[instruction.place + j], rows, out[j]);
      return;
    case DenseInstruction::kCombine:
      for (size_t j = 0; j < to.width; ++j) {
        Combine(instruction.function, in[from.width == 1 ? 0 : j], rows, out[j]);
      }
      return;
    case DenseInstruction::kSum:
    case DenseInstruction::kLargest:
      for (size_t j = 0, run = from.width / to.width; j < to.width; ++j) {
        const bool sums = instruction.kind == DenseInstruction::kSum;
        Reduce<T>(sums, {in[j * run], in.stride}, run, rows, out[j]);
      }
      return;
    case DenseInstruction::kSoftmax:
      return kernels.softmax(in, from.width, rows, out);
    default:
      return kernels.find_best(in, from.width, rows, out.data);
  }
}

bool DenseProgram::Run(std::span<const Column> columns, size_t rows,
                       std::span<const Destination> destinations) const {
  const auto holds_codes = [&](size_t column) {
    return columns[column].type.kind == 'i' && columns[column].type.bytes == 4;
  };
  for (const Feature& each : features_) {
    Require(columns[each.column].data, "it reads a column that its inputs do not have");
    Require(each.table.empty() || holds_codes(each.column), "codes must be int32");
  }
  for (const auto& each : categories_) Require(holds_codes(each.column), "codes must be int32");

  const Tiles tiles(*this, std::min(tile_rows_, Padded(rows)));
  for (size_t start = 0; start < rows; start += tile_rows_) {
    const size_t count = std::min(tile_rows_, rows - start);
    const auto first = [&]<class T>(T) { return ExecuteFirst<T>(tiles, columns, start, count); };
    if (!WithReal(registers_[instructions_[0].to], first)) return false;
    for (const Instruction& each : std::span(instructions_).subspan(1)) {
      WithReal(registers_[each.from], [&]<class T>(T) { Execute<T>(each, tiles, Padded(count)); });
    }
    for (const Destination& out : destinations) {
      const Register& own = registers_[out.from];
      WithReal(own, [&]<class T>(T) {
        Write(KernelsFor<T>(kernels_), tiles.At<T>(out.from), own.width, start, count, out);
      });
    }
  }
  return true;
}

}  // namespace ot
