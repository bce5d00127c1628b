// The keys and values of earlier tokens, in pages that the caller hands out to sequences.
#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/paged_kernels.h"
#include "system/thread_pool.h"

namespace ot {

// A page has all layers of its tokens, so memory is touched only as pages are taken. An attention's
// part of it starts after `place` floats for each token. There each head has its values, and then
// its keys.
struct Cache {
  float* memory = nullptr;
  size_t pages = 0, page_floats = 0;
  const int32_t* table = nullptr;  // [slots, table_width]: the pages of each sequence, in order
  size_t slots = 0, table_width = 0;
};

// [heads, distances]: what is added to the score of a key that far before its query.
struct DistanceBias {
  const float* data;
  size_t heads, distances;
};

// The tokens of one run, and where their sequences keep keys and values.
struct Pass {
  Cache own, source;
  std::span<const int64_t> slots, positions;  // for each token
  std::span<const int64_t> selected;          // the tokens whose logits are wanted
  std::span<const int64_t> source_lengths;    // for each slot, if there is a source
  std::vector<DistanceBias> biases;

  // Throws std::invalid_argument unless all tokens have their pages, of so many floats a token.
  void Check(size_t own_floats, size_t source_floats) const;
};

struct Rows {
  float* data;
  size_t stride;
};

struct CachedHeads {
  size_t place, count, depth, width;

  size_t floats() const { return place + count * (depth + width); }
};

// Writes the key and the value of each token to its own cache.
void Store(const Pass& pass, const CachedHeads& heads, Rows keys, Rows values,
           const Kernels& kernels, ThreadPool& pool);

struct Recalling {
  CachedHeads cached;
  size_t heads;
  size_t window;  // the number of its own keys that a query sees, or 0 for all of the source's
  const DistanceBias* bias;
  float scale;
  bool masked_to_zero, nan_to_zero;
  bool selected;  // whether only the selected tokens have queries
};

void Recall(const Pass& pass, const Recalling& attention, Rows queries, Rows out,
            const Kernels& kernels, ThreadPool& pool);

}  // namespace ot
