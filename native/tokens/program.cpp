#include "tokens/program.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>

#include "ops/sizes.h"

namespace ot {
namespace {

constexpr size_t kFewestTaskRows = 4, kMostTaskRows = 16, kTaskQueries = 256;
constexpr std::chrono::milliseconds kNowAndThen{50};

const float* OrNull(const std::vector<float>& values) {
  return values.empty() ? nullptr : values.data();
}

void RequireOfSequences(bool condition) {
  if (!condition) throw std::invalid_argument("the sequences do not fit the program");
}

void CheckMask(const Mask& mask, size_t heads, size_t queries, size_t keys) {
  if (mask.heads != 1 && mask.heads != heads) {
    throw std::invalid_argument("the attention mask does not fit the heads");
  }
  if (mask.keys < keys || (mask.queries != 1 && mask.queries < queries)) {
    throw std::invalid_argument("an attention mask is shorter than its sequence");
  }
}

}  // namespace

class TokenProgram::Execution {
 public:
  // `levels` has the start of each level's part of the arena.
  Execution(const TokenProgram& program, std::vector<float*> levels, const Sequences& sequences,
            ThreadPool& pool)
      : program_(program),
        kernels_(*program.kernels_.tokens),
        levels_(std::move(levels)),
        sequences_(sequences),
        pool_(pool),
        count_(sequences.starts[0].size() - 1) {}

  // `group` is one instruction, or several that are joined.
  void Run(std::span<const Instruction> group) {
    const Instruction& first = group[0];
    const size_t rows = Start(first.out, count_);
    if (first.is_rowwise()) {
      const size_t share =
          std::clamp(DivideUp(rows, pool_.threads()), kFewestTaskRows, kMostTaskRows);
      return pool_.ForEach(DivideUp(rows, share), [&](size_t task, size_t) {
        for (size_t i = task * share; i < std::min(rows, (task + 1) * share); ++i) {
          for (const Instruction& each : group) RunOnRow(each, i);
        }
      });
    }
    if (first.kind == Instruction::kUnfold) return Unfold(first);
    if (first.kind >= Instruction::kSelect) return RunInPass(first);
    if (first.kind == Instruction::kAttend) return Attend(first);
    for (size_t i = 0; first.kind == Instruction::kGather && i < count_; ++i) {
      RequireOfSequences(Position(first.sizes[0], i) < Length(first.inputs[0], i));
    }
    if (first.kind != Instruction::kLinear) {
      return pool_.ForEach(count_, [&](size_t i, size_t) { RunOnSequence(first, i); });
    }
    if (!rows) return;
    const Operands operands{Row(first.inputs[0], 0), Row(first.out, 0), rows};
    const Epilogue epilogue{OrNull(first.bias), static_cast<Activation>(first.sizes[1]), false};
    std::visit([&](const auto& linear) { linear->Multiply(operands, epilogue, pool_); },
               program_.linears_[first.sizes[0]]);
  }

 private:
  size_t Start(const Operand& of, size_t sequence) const {
    return static_cast<size_t>(sequences_.starts[of.level][sequence]);
  }

  size_t Length(const Operand& of, size_t sequence) const {
    return Start(of, sequence + 1) - Start(of, sequence);
  }

  float* Row(const Operand& of, size_t row) const {
    return levels_[of.level] + of.place * Start(of, count_) + row * of.stride + of.first;
  }

  size_t Position(size_t gather, size_t sequence) const {
    return static_cast<size_t>(sequences_.gathers[gather][sequence]);
  }

  void RunOnRow(const Instruction& instruction, size_t row) const {
    const auto& [kind, inputs, result, sizes, number, gain, bias, joins_next] = instruction;
    const size_t width = inputs[0].width;
    const float *x = Row(inputs[0], row), *y = Row(inputs.back(), row);
    float* const out = Row(result, row);
    const auto copy = [&] { x == out || std::memmove(out, x, width * sizeof(float)); };
    switch (kind) {
      case Instruction::kAffine:
        gain.empty() ? copy() : kernels_.multiply(x, gain.data(), width, out);
        if (!bias.empty()) kernels_.add(out, bias.data(), width, out);
        return;
      case Instruction::kAdd:
        return kernels_.add(x, y, width, out);
      case Instruction::kMultiply:
        return kernels_.multiply(x, y, width, out);
      case Instruction::kActivate:
        copy();
        return program_.kernels_.activate(static_cast<Activation>(sizes[0]), out, width);
      case Instruction::kNormalize:
        for (size_t i = 0; i < width; i += sizes[0]) {
          kernels_.normalize(x + i, sizes[0], sizes[1], number, OrNull(gain), OrNull(bias),
                             out + i);
        }
        return;
      case Instruction::kRotate:
        copy();
        for (size_t i = 0; i < width; i += sizes[0]) {
          Rotate(out + i, Row(inputs[1], row), y, inputs[1].width, sizes[1]);
        }
        return;
      case Instruction::kQuantizeBlocks:
        return kernels_.quantize_blocks(x, width, sizes[0], reinterpret_cast<uint8_t*>(out));
      case Instruction::kQuantizeTokens:
        return Quantize(inputs[0], result, row, row + 1);
      case Instruction::kQuantizeGiven: {
        const WholeRow whole{y[0], y[1] > 0 ? static_cast<int32_t>(std::min(y[1], 255.0f)) : 0, 0};
        kernels_.quantize_whole(x, width, 1, whole.zero, reinterpret_cast<uint8_t*>(out));
        std::memcpy(out + result.width - 3, &whole.scale, sizeof(float));
        return;
      }
      default: {
        const double column = static_cast<double>(*y) - static_cast<double>(sizes[0]);
        const bool inside = column >= 0 && column < static_cast<double>(width);
        const float chosen = inside ? x[static_cast<size_t>(column)] : 0;
        out[0] = kernels_.log_sum_exp(x, width);
        out[1] = chosen;
      }
    }
  }

  void Rotate(float* head, const float* cosines, const float* sines, size_t width,
              bool neighbours) const {
    if (!neighbours) return kernels_.rotate(head, cosines, sines, width / 2, head);
    for (size_t i = 0; i < width; i += 2) {
      const float first = head[i], second = head[i + 1];
      head[i] = first * cosines[i / 2] - second * sines[i / 2];
      head[i + 1] = second * cosines[i / 2] + first * sines[i / 2];
    }
  }

  void RunOnSequence(const Instruction& instruction, size_t sequence) const {
    const Operand& x = instruction.inputs[0];
    const size_t start = Start(x, sequence), stop = Start(x, sequence + 1);
    if (instruction.kind == Instruction::kQuantizeSequences) {
      return Quantize(x, instruction.out, start, stop);
    }
    float* const out = Row(instruction.out, sequence);
    if (instruction.kind == Instruction::kGather) {
      const size_t position = Position(instruction.sizes[0], sequence);
      std::memmove(out, Row(x, start + position), x.width * sizeof(float));
      return;
    }
    const bool mean = instruction.kind == Instruction::kMean;
    std::fill_n(out, x.width, mean ? 0 : -INFINITY);
    float count = 0;
    for (size_t token = start; token < stop; ++token) {
      if (*Row(instruction.inputs[1], token) == 0) continue;
      const float* values = Row(x, token);
      count += 1;
      if (mean) kernels_.add(out, values, x.width, out);
      for (size_t i = 0; !mean && i < x.width; ++i) {
        out[i] = values[i] > out[i] || std::isnan(values[i]) ? values[i] : out[i];
      }
    }
    for (size_t i = 0; i < x.width; ++i) out[i] = count == 0 ? NAN : mean ? out[i] / count : out[i];
  }

  // As DynamicQuantizeLinear does for these rows alone.
  void Quantize(const Operand& x, const Operand& out, size_t start, size_t stop) const {
    float low = 0, high = 0;
    for (size_t i = start; i < stop; ++i) kernels_.extend_range(Row(x, i), x.width, &low, &high);
    const float scale = high == low ? 1 : (high - low) / 255, middle = -low / scale;
    const int32_t zero =
        middle > 0 ? static_cast<int32_t>(std::nearbyint(std::min(middle, 255.0f))) : 0;
    for (size_t i = start; i < stop; ++i) {
      kernels_.quantize_whole(Row(x, i), x.width, scale, zero,
                              reinterpret_cast<uint8_t*>(Row(out, i)));
    }
  }

  void Unfold(const Instruction& instruction) {
    const Operand &x = instruction.inputs[0], &out = instruction.out;
    const size_t kernel = instruction.sizes[0], stride = instruction.sizes[1];
    const size_t parts = pool_.threads();
    pool_.ForEach(count_ * parts, [&](size_t task, size_t) {
      const size_t sequence = task / parts, part = task % parts, rows = Length(out, sequence);
      for (size_t row = rows * part / parts; row < rows * (part + 1) / parts; ++row) {
        float* const to = Row(out, Start(out, sequence) + row);
        for (size_t j = 0; j < kernel; ++j) {
          const size_t at = row * stride + j - instruction.sizes[2];  // which may wrap around
          const float* from = at < Length(x, sequence) ? Row(x, Start(x, sequence) + at) : nullptr;
          for (size_t i = 0; i < x.width; ++i) to[i * kernel + j] = from ? from[i] : 0;
        }
      }
    });
  }

  void RunInPass(const Instruction& instruction) {
    RequireOfSequences(sequences_.pass);
    const Pass& pass = *sequences_.pass;
    const Operand &x = instruction.inputs[0], &out = instruction.out;
    const std::vector<size_t>& sizes = instruction.sizes;
    const auto rows_of = [&](const Operand& of, bool selected) {
      RequireOfSequences(Start(of, count_) == (selected ? pass.selected : pass.slots).size());
      return Rows{Row(of, 0), of.stride};
    };
    if (instruction.kind == Instruction::kSelect) {
      const Rows from = rows_of(x, false), to = rows_of(out, true);
      for (size_t i = 0; i < pass.selected.size(); ++i) {
        std::memmove(to.data + i * to.stride, from.data + pass.selected[i] * from.stride,
                     x.width * sizeof(float));
      }
    } else if (instruction.kind == Instruction::kStore) {
      Store(pass, instruction.cached_heads(), rows_of(x, false),
            rows_of(instruction.inputs[1], false), program_.kernels_, pool_);
    } else {
      const Recalling attention{.cached = instruction.cached_heads(),
                                .heads = sizes[0],
                                .window = sizes[3],
                                .bias = sizes[5] ? &pass.biases[sizes[5] - 1] : nullptr,
                                .scale = instruction.number,
                                .masked_to_zero = sizes[4] > 0,
                                .nan_to_zero = sizes[4] > 1,
                                .selected = sizes[6] > 0};
      RequireOfSequences(!attention.bias || attention.bias->heads == attention.heads);
      Recall(pass, attention, rows_of(x, attention.selected), rows_of(out, attention.selected),
             program_.kernels_, pool_);
    }
  }

  using Relatives = std::array<RelativeTerm, 2>;  // of the queries, and of the keys

  // An attention's relative terms for each sequence, if it has any.
  std::vector<Relatives> RelativesOf(const Instruction& attention) const {
    const std::vector<Operand>& inputs = attention.inputs;
    std::vector<Relatives> found(inputs.size() > 3 ? count_ : 0);
    for (size_t term = 0; 3 + term < inputs.size(); ++term) {
      const Operand& table = inputs[3 + term];
      const size_t gather = attention.sizes[3], mask = attention.sizes[7 + 2 * term];
      const bool of_keys = attention.sizes[6 + 2 * term];
      for (size_t i = 0, owner = 0; i < count_; ++i) {
        if (Length(table, i)) owner = i;
        const size_t queries = (gather ? Position(gather - 1, i) : 0) + Length(inputs[0], i);
        const size_t keys = Length(inputs[1], i);
        const Mask& rows = sequences_.masks[mask][i];
        CheckMask(rows, 1, of_keys ? keys : queries, of_keys ? queries : keys);
        found[i][of_keys] = {Row(table, Start(table, owner)), table.stride, Length(table, owner),
                             rows.data, rows.query_stride};
      }
    }
    return found;
  }

  void Attend(const Instruction& instruction) {
    const Operand &query = instruction.inputs[0], &key = instruction.inputs[1];
    const Operand &value = instruction.inputs[2], &out = instruction.out;
    const std::vector<size_t>& sizes = instruction.sizes;
    const size_t heads = sizes[0], shared = heads / sizes[1], mask = sizes[2], gather = sizes[3];
    const size_t depth = query.width / heads, width = out.width / heads;
    std::vector<std::pair<size_t, size_t>> pieces;  // a sequence, and the position of a query
    for (size_t i = 0; i < count_; ++i) {
      const size_t first = gather ? Position(gather - 1, i) : 0, stop = first + Length(query, i);
      RequireOfSequences(Length(key, i) > 0);
      RequireOfSequences(!sizes[4] || stop <= Length(key, i));  // a window ends at a key
      if (mask) CheckMask(sequences_.masks[mask - 1][i], heads, stop, Length(key, i));
      for (size_t at = first; at < stop; at += kTaskQueries) pieces.emplace_back(i, at);
    }
    const std::vector<Relatives> relatives = RelativesOf(instruction);
    pool_.ForEach(pieces.size() * heads, [&](size_t task, size_t thread) {
      const auto [sequence, position] = pieces[task / heads];
      const size_t head = task % heads, start = Start(key, sequence), keys = Length(key, sequence);
      const size_t skipped = gather ? 0 : position, row = Start(query, sequence) + skipped;
      const Mask own = mask ? sequences_.masks[mask - 1][sequence] : Mask{};
      Relatives terms = relatives.empty() ? Relatives{} : relatives[sequence];
      for (RelativeTerm& each : terms) each.table += each.table ? head * depth : 0;
      pool_.scratch(thread).Reserve(sizeof(float) *
                                    AttentionScratch(depth, width, !relatives.empty()));
      kernels_.attend({.query = Row(query, row) + head * depth,
                       .key = Row(key, start) + head / shared * depth,
                       .value = Row(value, start) + head / shared * width,
                       .out = Row(out, row) + head * width,
                       .query_stride = query.stride,
                       .key_stride = key.stride,
                       .value_stride = value.stride,
                       .out_stride = out.stride,
                       .queries = std::min(kTaskQueries, Length(query, sequence) - skipped),
                       .keys = keys,
                       .depth = depth,
                       .width = width,
                       .first_position = position,
                       .scale = instruction.number,
                       .mask = own.data + head * own.head_stride + position * own.query_stride,
                       .mask_stride = own.query_stride,
                       .window = sizes[4],
                       .masked_to_zero = sizes[5] > 0,
                       .nan_to_zero = sizes[5] > 1,
                       .of_queries = terms[0],
                       .of_keys = terms[1]},
                      pool_.scratch(thread).as<float>());
    });
  }

  const TokenProgram& program_;
  const TokenKernels& kernels_;
  std::vector<float*> levels_;
  const Sequences& sequences_;
  ThreadPool& pool_;
  size_t count_;
};

void TokenProgram::Run(std::span<float> arena, const Sequences& sequences, ThreadPool& pool,
                       std::span<double> seconds, const std::function<void()>& now_and_then) const {
  const auto& [starts, gathers, masks, pass] = sequences;
  RequireOfSequences(starts.size() == floats_.size() && !starts[0].empty());
  const size_t count = starts[0].size() - 1;
  RequireOfSequences(starts[0].back() == static_cast<int64_t>(count));
  std::vector<float*> levels;
  for (size_t level = 0; level < starts.size(); ++level) {
    const std::span<const int64_t> own = starts[level];
    RequireOfSequences(own.size() == count + 1 && own[0] == 0 && own.back() < int64_t{1} << 31);
    for (size_t i = 0; i < count; ++i) {
      RequireOfSequences(level ? own[i] <= own[i + 1] : own[i] < own[i + 1]);
    }
    const size_t floats = static_cast<size_t>(own.back()) * floats_[level];
    RequireOfSequences(floats <= arena.size());
    levels.push_back(arena.data());
    arena = arena.subspan(floats);
  }
  RequireOfSequences(gathers.size() >= gathers_ && masks.size() >= masks_);
  for (const auto& each : masks) RequireOfSequences(each.size() == count);
  for (const auto& each : gathers) {
    RequireOfSequences(each.size() == count);
    for (const int64_t position : each) RequireOfSequences(position >= 0);
  }

  if (pass) {
    RequireOfSequences(pass->biases.size() >= biases_);
    pass->Check(own_floats_, source_floats_);
  }

  Execution execution(*this, std::move(levels), sequences, pool);
  auto called = std::chrono::steady_clock::now();
  for (size_t first = 0, stop; first < instructions_.size(); first = stop) {
    // To be timed, each instruction runs on its own.
    for (stop = first + 1; seconds.empty() && instructions_[stop - 1].joins_next;) ++stop;
    const auto started = std::chrono::steady_clock::now();
    if (started - called > kNowAndThen) now_and_then(), called = started;
    execution.Run(std::span(instructions_).subspan(first, stop - first));
    if (seconds.empty()) continue;
    seconds[instructions_[first].kind] +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
}

}  // namespace ot
