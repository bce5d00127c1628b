// A transformer as a list of instructions, which runs on sequences that are packed end to end.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "ops/integer_matmul.h"
#include "ops/matmul.h"
#include "tokens/cache.h"

namespace ot {

// Some columns of a matrix in the arena. A matrix of level 0 has a row for each sequence. Each
// further level is a run of tokens that every sequence has, such as an encoder's or a decoder's,
// and its matrices have a row for each of those. A matrix starts in its level's part of the arena,
// after as many floats as `place` times that number of rows.
struct Operand {
  size_t level, place, stride, first, width;
};

using Linear = std::variant<std::shared_ptr<MatMul>, std::shared_ptr<IntegerMatMul>>;

// What each kind reads is listed as: inputs; sizes; number; gain; bias.
struct Instruction {
  enum Kind {
    // These treat each row on its own.
    kAffine,     // x; ; ; maybe a gain; maybe a bias
    kAdd,        // x, y
    kMultiply,   // x, y
    kActivate,   // x; an Activation
    kNormalize,  // x; the width of a group, whether to centre; epsilon; maybe a gain and a bias
    kRotate,     // x, cosines, sines; the width of a head, whether pairs are neighbours
    kQuantizeBlocks,  // x; the width of a block
    kQuantizeGiven,   // whole numbers less their zero; their scale and that zero, from 0 to 255
    kLogSumExp,  // x, a column of x; the number of x's first column. Gives that element too, or 0
    // These work on all rows.
    kQuantizeSequences,  // x
    kLinear,             // x; a linear, an Activation; ; ; maybe a bias
    kAttend,   // query, key, value; heads, key heads, mask + 1, gather + 1, window, 1 if fully
               // masked queries give zero and 2 if NaN does too; scale. The queries may be of
               // another level than the keys and values. A gather gives a lone query's position.
               // Each relative term adds an input, its table, and two sizes: whether it multiplies
               // the keys, and the mask with its rows. An empty table stands for the one before
    kGather,   // x; a gather
    kMean,     // x, a weight for each token
    kLargest,  // x, a weight for each token, which leaves it out if it is 0
    kUnfold,   // x; a convolution's kernel, stride and left padding. Gives the rows that each of
               // its results reads, on another level, with a column's values side by side
    kQuantizeTokens,  // x. As kQuantizeSequences, but it treats each row on its own
    // These need a Pass.
    kSelect,  // x. Gives the rows of the selected tokens
    kStore,   // key, value; key heads, their place in the cache. Its one column is not written
    kRecall,  // query, maybe the kStore that it waits for; heads, key heads, their place, window or
              // 0 for the source, which queries give zero (as for kAttend), bias + 1, whether the
              // queries are of the selected tokens; scale
    kKinds
  } kind;
  std::vector<Operand> inputs;
  Operand out;
  std::vector<size_t> sizes;
  float number;
  std::vector<float> gain, bias;
  // Whether each few rows go on to the next instruction while they are in cache.
  bool joins_next;

  bool is_rowwise() const { return kind < kQuantizeSequences || kind == kQuantizeTokens; }
  // What a kStore writes, or a kRecall reads.
  CachedHeads cached_heads() const {
    if (kind == kStore) {
      return {sizes[1], sizes[0], inputs[0].width / sizes[0], inputs[1].width / sizes[0]};
    }
    return {sizes[2], sizes[1], inputs[0].width / sizes[0], out.width / sizes[0]};
  }
};

// What to add to the scores of one sequence. Strides are 0 along a broadcast axis.
struct Mask {
  const float* data;
  size_t heads, queries, keys, head_stride, query_stride;
};

struct Sequences {
  // For each level, the first row of every sequence, and then the number of rows.
  std::vector<std::span<const int64_t>> starts;
  std::vector<std::span<const int64_t>> gathers;  // each has a position in every sequence
  std::vector<std::vector<Mask>> masks;           // each has an entry for every sequence
  const Pass* pass = nullptr;
};

class TokenProgram {
 public:
  // The arena has the levels one after the other, each with its `floats` for every row.
  // Throws std::invalid_argument unless all operands fit each other and the arena.
  TokenProgram(std::vector<Instruction> instructions, std::vector<Linear> linears,
               std::vector<size_t> floats, const Kernels& kernels);

  // Adds each kind's time to `seconds`, which has kKinds entries or none. `now_and_then` is
  // called between instructions, about twenty times a second, and may throw.
  void Run(
      std::span<float> arena, const Sequences& sequences, ThreadPool& pool,
      std::span<double> seconds, const std::function<void()>& now_and_then = [] {}) const;

 private:
  class Execution;
  void Check(const Instruction& instruction);

  std::vector<Instruction> instructions_;
  std::vector<Linear> linears_;
  std::vector<size_t> floats_;
  size_t gathers_ = 0, masks_ = 0, biases_ = 0;
  size_t own_floats_ = 0, source_floats_ = 0;  // for each token in the two caches
  const Kernels& kernels_;
};

}  // namespace ot
