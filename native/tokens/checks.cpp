// What a program's instructions have to satisfy, so that running it stays inside its arena.
#include <algorithm>
#include <bit>

#include "ops/sizes.h"
#include "tokens/program.h"

namespace ot {
namespace {

constexpr size_t kLargestSize = size_t{1} << 31;
// The number of inputs and of sizes, for each kind.
constexpr size_t kForms[Instruction::kKinds][2] = {
    {1, 0}, {2, 0}, {2, 0}, {1, 1}, {1, 2}, {3, 2}, {1, 1}, {2, 0}, {2, 1}, {1, 0},
    {1, 2}, {3, 6}, {1, 1}, {2, 0}, {2, 0}, {1, 3}, {1, 0}, {1, 0}, {2, 2}, {1, 7}};

void Require(bool condition) {
  if (!condition) throw std::invalid_argument("an instruction does not fit its operands");
}

bool Divides(size_t part, size_t whole) { return part > 0 && whole % part == 0; }
bool IsDense(const Operand& operand) { return operand.width == operand.stride; }
bool IsActivation(size_t code) { return code < static_cast<size_t>(Activation::kCount); }

}  // namespace

TokenProgram::TokenProgram(std::vector<Instruction> instructions, std::vector<Linear> linears,
                           std::vector<size_t> floats, const Kernels& kernels)
    : instructions_(std::move(instructions)),
      linears_(std::move(linears)),
      floats_(std::move(floats)),
      kernels_(kernels) {
  Require(!floats_.empty() && std::ranges::max(floats_) < kLargestSize);
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const Instruction& each = instructions_[i];
    Check(each);
    if (!each.joins_next) continue;
    Require(i + 1 < instructions_.size() && each.out.level == instructions_[i + 1].out.level);
    Require(each.is_rowwise() && instructions_[i + 1].is_rowwise());
  }
}

void TokenProgram::Check(const Instruction& instruction) {
  const auto& [kind, inputs, out, sizes, number, gain, bias, joins_next] = instruction;
  const size_t terms = kind == Instruction::kAttend && inputs.size() > 3 ? inputs.size() - 3 : 0;
  const bool waits = kind == Instruction::kRecall && inputs.size() > 1;
  Require(inputs.size() == kForms[kind][0] + terms + waits &&
          sizes.size() == kForms[kind][1] + 2 * terms);
  Require(terms <= 2 && IsDense(out));
  Require(std::ranges::all_of(sizes, [](size_t size) { return size < kLargestSize; }));
  const auto check = [&](const Operand& each) {
    Require(each.level < floats_.size());
    const size_t room = floats_[each.level];
    Require(each.place <= room && each.stride <= room - each.place && each.first < each.stride);
    Require(each.width > 0 && each.width <= each.stride - each.first);
  };
  check(out);
  for (const Operand& each : inputs) {
    check(each);
    Require((kind > Instruction::kLinear && !instruction.is_rowwise()) || each.level == out.level);
  }
  const Operand& x = inputs[0];
  size_t width = x.width, vector = x.width;
  switch (kind) {
    case Instruction::kAdd:
    case Instruction::kMultiply:
      Require(inputs[1].width == x.width);
      break;
    case Instruction::kActivate:
      Require(IsActivation(sizes[0]));
      break;
    case Instruction::kNormalize:
      Require(Divides(vector = sizes[0], x.width));
      break;
    case Instruction::kRotate:
      Require(Divides(sizes[0], x.width) && inputs[1].width == inputs[2].width);
      Require(inputs[1].width % 2 == 0 && inputs[1].width <= sizes[0]);
      break;
    case Instruction::kQuantizeBlocks:
      Require(sizes[0] >= 16 && std::has_single_bit(sizes[0]));
      width = DivideUp(x.width, sizes[0]) * (sizes[0] / 4 + 2);
      break;
    case Instruction::kQuantizeGiven:
      Require(inputs[1].width == 2);
      [[fallthrough]];
    case Instruction::kQuantizeSequences:
    case Instruction::kQuantizeTokens:
      width = DivideUp(x.width, 4) + 3;
      break;
    case Instruction::kLogSumExp:
      width = 2;
      break;
    case Instruction::kLinear: {
      Require(sizes[0] < linears_.size() && IsActivation(sizes[1]) && IsDense(x));
      std::visit([&](const auto& each) { Require(each && each->in_floats() == x.width); },
                 linears_[sizes[0]]);
      vector = width =
          std::visit([](const auto& each) { return each->columns(); }, linears_[sizes[0]]);
      break;
    }
    case Instruction::kAttend: {
      const size_t heads = sizes[0], groups = sizes[1], gather = sizes[3];
      Require(inputs[1].level > 0 && inputs[1].level == inputs[2].level && Divides(groups, heads));
      Require(Divides(heads, x.width) && Divides(groups, inputs[2].width));
      Require(inputs[1].width == x.width / heads * groups);
      Require(x.level == out.level && (x.level > 0) == (gather == 0));
      width = inputs[2].width / groups * heads;
      masks_ = std::max(masks_, sizes[2]);
      gathers_ = std::max(gathers_, gather);
      for (size_t i = 0; i < terms; ++i) {
        Require(inputs[3 + i].width == x.width);
        masks_ = std::max(masks_, sizes[7 + 2 * i] + 1);
      }
      break;
    }
    case Instruction::kGather:
      gathers_ = std::max(gathers_, sizes[0] + 1);
      [[fallthrough]];
    case Instruction::kMean:
    case Instruction::kLargest:
      Require(x.level > 0 && inputs.back().level == x.level && out.level == 0);
      break;
    case Instruction::kUnfold:
      Require(sizes[0] > 0 && sizes[1] > 0);
      width = x.width * sizes[0];
      break;
    case Instruction::kStore:
      Require(Divides(sizes[0], x.width) && Divides(sizes[0], inputs[1].width));
      Require(inputs[1].level == x.level);
      own_floats_ = std::max(own_floats_, instruction.cached_heads().floats());
      width = 1;
      break;
    case Instruction::kRecall: {
      Require(Divides(sizes[0], x.width) && Divides(sizes[0], out.width));
      Require(Divides(sizes[1], sizes[0]) && x.level == out.level && (sizes[3] || !sizes[5]));
      size_t& floats = sizes[3] ? own_floats_ : source_floats_;
      floats = std::max(floats, instruction.cached_heads().floats());
      biases_ = std::max(biases_, sizes[5]);
      width = out.width;
      break;
    }
    default:
      break;
  }
  Require(out.width == width);
  Require((gain.empty() || gain.size() == vector) && (bias.empty() || bias.size() == vector));
}

}  // namespace ot
