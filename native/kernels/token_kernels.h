// The inner loops of a transformer, other than its products with weights.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {

// A quantized row of activations is its depth in bytes, and then some numbers.
//
// As a whole, it is padded to a multiple of 4, and ends with a WholeRow. The bytes are unsigned,
// and Arm's kernels store each less 128.
struct WholeRow {
  float scale;
  int32_t zero, sum;  // of the bytes, less the zero
};

// By blocks, it is padded to whole blocks, and ends with a RowBlock for each. The bytes are signed.
// Of each eight, the even ones come first.
struct RowBlock {
  float scale;
  int32_t correction;  // -8 times the sum of the bytes
};

// A term of the scores in which each query, or each key, is multiplied with rows of a table.
struct RelativeTerm {
  const float* table;  // null without such a term
  size_t table_stride, table_rows;
  // For a query's term, the table's row for each key. For a key's, that for each query.
  const float* rows;
  size_t rows_stride;  // from the sequence's first query, or key, to its next
};

// One head of one sequence. A query's position is `first_position` plus its number.
struct AttentionBlock {
  const float *query, *key, *value;
  float* out;
  size_t query_stride, key_stride, value_stride, out_stride;
  size_t queries, keys, depth, width, first_position;
  float scale;
  const float* mask;   // null, or what to add to each scaled score
  size_t mask_stride;  // from one query to the next, and 0 if they share the mask
  size_t window;       // 0 to see all keys, else the number of keys up to the query's own
  bool masked_to_zero, nan_to_zero;  // as in ops/attention.h
  RelativeTerm of_queries = {}, of_keys = {};
};

// The floats of scratch memory that `attend` needs, with the widest vectors.
constexpr size_t kAttentionKeys = 192;
constexpr size_t AttentionScratch(size_t depth, size_t width, bool relative = false) {
  return 32 * (depth + width + 2 * kAttentionKeys + (relative ? depth + 33 : 0));
}

struct TokenKernels {
  void (*quantize_blocks)(const float* in, size_t count, size_t block, uint8_t* out);
  void (*quantize_whole)(const float* in, size_t count, float scale, int32_t zero, uint8_t* out);
  // Widens [*low, *high] to hold the values. NaN is passed over.
  void (*extend_range)(const float* in, size_t count, float* low, float* high);

  // (in - mean) / sqrt(variance + epsilon) * gain + bias. Without `centre` the mean counts as 0.
  void (*normalize)(const float* in, size_t count, bool centre, float epsilon, const float* gain,
                    const float* bias, float* out);
  void (*add)(const float* a, const float* b, size_t count, float* out);
  void (*multiply)(const float* a, const float* b, size_t count, float* out);
  // Rotates element i with element i + half. The tables have 2 * half entries.
  void (*rotate)(const float* in, const float* cosines, const float* sines, size_t half,
                 float* out);
  float (*log_sum_exp)(const float* in, size_t count);
  void (*attend)(const AttentionBlock& block, float* scratch);
};

}  // namespace ot
