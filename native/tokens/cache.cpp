#include "tokens/cache.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/sizes.h"

namespace ot {
namespace {

// Long sequences get fewer queries in a task, so that their scores stay within this.
constexpr size_t kScoreFloats = 64 << 10;
constexpr size_t kFewestSharedStores = 4;  // fewer tokens are not worth a round of the threads

void Require(bool condition) {
  if (!condition) throw std::invalid_argument("a token does not fit the cache");
}

bool IsBelow(int64_t number, size_t bound) { return static_cast<size_t>(number) < bound; }

const int32_t* PagesOf(const Cache& cache, int64_t slot) {
  return cache.table + static_cast<size_t>(slot) * cache.table_width;
}

void CheckPages(const Cache& cache, int64_t slot, int64_t last) {
  Require(IsBelow(slot, cache.slots) && last >= 0);
  Require(IsBelow(last / int64_t{kPageTokens}, cache.table_width));
  const std::span pages(PagesOf(cache, slot), static_cast<size_t>(last) / kPageTokens + 1);
  Require(std::ranges::all_of(pages, [&](int32_t page) { return IsBelow(page, cache.pages); }));
}

struct HeadMemory {
  float *values, *keys;
};

HeadMemory MemoryOf(const Cache& cache, const CachedHeads& heads, size_t head) {
  float* values = cache.memory + (heads.place + head * (heads.depth + heads.width)) * kPageTokens;
  return {values, values + heads.width * kPageTokens};
}

}  // namespace

void Pass::Check(size_t own_floats, size_t source_floats) const {
  Require(own_floats <= own.page_floats / kPageTokens);
  Require(source_floats <= source.page_floats / kPageTokens);
  Require(slots.size() == positions.size());
  for (const int64_t token : selected) Require(IsBelow(token, slots.size()));
  for (size_t i = 0; i < slots.size(); ++i) {
    Require(positions[i] >= 0);
    for (const DistanceBias& bias : biases) Require(IsBelow(positions[i], bias.distances));
    const size_t next = i + 1;
    if (next < slots.size() && slots[next] == slots[i] && positions[next] > positions[i]) continue;
    if (own_floats) CheckPages(own, slots[i], positions[i]);
    if (!source_floats) continue;
    Require(IsBelow(slots[i], source_lengths.size()) && source_lengths[slots[i]] > 0);
    CheckPages(source, slots[i], source_lengths[slots[i]] - 1);
  }
}

void Store(const Pass& pass, const CachedHeads& heads, Rows keys, Rows values,
           const Kernels& kernels, ThreadPool& pool) {
  const size_t tokens = pass.slots.size();
  const size_t share = std::max(DivideUp(tokens, pool.threads()), kFewestSharedStores);
  pool.ForEach(DivideUp(tokens, share), [&](size_t task, size_t) {
    const size_t stop = std::min(tokens, (task + 1) * share);
    for (size_t first = task * share, count; first < stop; first += count) {
      const auto position = static_cast<size_t>(pass.positions[first]);
      const size_t lane = position % kPageTokens;
      count = 1;
      while (first + count < stop && lane + count < kPageTokens &&
             pass.slots[first + count] == pass.slots[first] &&
             static_cast<size_t>(pass.positions[first + count]) == position + count) {
        ++count;
      }
      const size_t page =
          PagesOf(pass.own, pass.slots[first])[position / kPageTokens] * pass.own.page_floats;
      for (size_t head = 0; head < heads.count; ++head) {
        const HeadMemory memory = MemoryOf(pass.own, heads, head);
        kernels.transpose(keys.data + first * keys.stride + head * heads.depth, keys.stride, count,
                          heads.depth, memory.keys + page + lane, kPageTokens);
        for (size_t i = 0; i < count; ++i) {
          std::memcpy(memory.values + page + (lane + i) * heads.width,
                      values.data + (first + i) * values.stride + head * heads.width,
                      heads.width * sizeof(float));
        }
      }
    }
  });
}

void Recall(const Pass& pass, const Recalling& attention, Rows queries, Rows out,
            const Kernels& kernels, ThreadPool& pool) {
  const CachedHeads& cached = attention.cached;
  const Cache& cache = attention.window ? pass.own : pass.source;
  const size_t rows = attention.selected ? pass.selected.size() : pass.slots.size();
  const auto token_of = [&](size_t row) {
    return attention.selected ? static_cast<size_t>(pass.selected[row]) : row;
  };
  const auto stop_of = [&](size_t token) {
    return static_cast<size_t>(attention.window ? pass.positions[token] + 1
                                                : pass.source_lengths[pass.slots[token]]);
  };
  size_t longest = 0;
  for (size_t row = 0; row < rows; ++row) longest = std::max(longest, stop_of(token_of(row)));
  if (!longest) return;

  // A task has some queries of the heads that share one cached head.
  const size_t group = attention.heads / cached.count, total = rows * group;
  const size_t floats = PagedScratch(longest, cached.width);
  const size_t fitting = std::clamp<size_t>(kScoreFloats / floats, 1, kMostPagedQueries);
  const size_t spread = RoundUp(DivideUp(total * cached.count, 4 * pool.threads()), group);
  const size_t most = std::min(fitting, spread),
               piece = EvenPiece(total, most, most < group ? 1 : group);
  const size_t pieces = DivideUp(total, piece);
  pool.ForEach(cached.count * pieces, [&](size_t task, size_t thread) {
    const size_t cached_head = task / pieces, first = task % pieces * piece;
    const size_t count = std::min(piece, total - first);
    PagedQuery own[kMostPagedQueries];
    for (size_t i = 0; i < count; ++i) {
      const size_t row = (first + i) / group, head = cached_head * group + (first + i) % group;
      const size_t token = token_of(row), stop = stop_of(token);
      const DistanceBias* bias = attention.bias;
      own[i] = {queries.data + row * queries.stride + head * cached.depth,
                out.data + row * out.stride + head * cached.width,
                PagesOf(cache, pass.slots[token]),
                attention.window && stop > attention.window ? stop - attention.window : 0,
                stop,
                bias ? bias->data + head * bias->distances : nullptr};
    }
    const HeadMemory memory = MemoryOf(cache, cached, cached_head);
    pool.scratch(thread).Reserve(sizeof(float) * std::max(kScoreFloats, std::bit_ceil(floats)));
    kernels.paged->attend(
        {memory.keys, memory.values, cache.page_floats, cached.depth, cached.width, attention.scale,
         attention.masked_to_zero, attention.nan_to_zero},
        own, count, pool.scratch(thread).as<float>());
  });
}

}  // namespace ot
