// Compiled once per instruction set, with KERNEL_SET naming it.
//
// Each score is one chain of multiply-adds along the depth, and each result one along the
// positions. Tiles only decide which chains run side by side, so they cannot change a bit.
#include "kernels/exp.h"
#include "kernels/paged_kernels.h"
#include "platform/masks.h"

namespace ot {
namespace {

constexpr size_t kPageVectors = kPageTokens / kLanes;
constexpr size_t kTilePages = kTileVectors > kPageVectors ? kTileVectors / kPageVectors : 1;
// All queries take so many positions in turn, whose keys or values stay in L1 meanwhile.
constexpr size_t kBlockPages = 4, kBlock = kBlockPages * kPageTokens;

// Some neighbouring queries, with the scratch memory of the first.
struct Tile {
  const PagedQuery* queries;
  size_t rows;
  float* scores;  // by position
  float* sums;    // of the weighted values
  size_t stride;  // of both

  Tile Part(size_t first, size_t count) const {
    return {queries + first, count, scores + first * stride, sums + first * stride, stride};
  }
};

// The pages of the tile that comes next. A line of them is fetched for each line that is read, as
// the processor cannot guess where a page lies.
struct Ahead {
  const float* pages[kBlockPages];

  // The bytes from a page with this number in its sequence to the one that is fetched meanwhile.
  uintptr_t From(const float* page, size_t number) const {
    const float* const next = pages[number % kBlockPages];
    return next ? reinterpret_cast<uintptr_t>(next) - reinterpret_cast<uintptr_t>(page) : 0;
  }
};

inline Floats LoadAndFetch(const float* from, uintptr_t distance) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + distance), 0,
                     2);
  return Load<Floats>(from);
}

// Calls `use` with a type whose kValue is `count`, which is from 1 to Most.
template <size_t Most>
struct Count {
  static constexpr size_t kValue = Most;

  template <class Use>
  static void Fix(size_t count, Use use) {
    if constexpr (Most > 1) {
      if (count < Most) return Count<Most - 1>::Fix(count, use);
    }
    use(Count{});
  }
};

template <size_t Rows, size_t Pages>
void ScorePages(const PagedHead& head, const Tile& tile, size_t page, const Ahead& ahead) {
  constexpr size_t kVectors = Pages * kPageVectors;
  const float *keys[Pages], *in[Rows];
  uintptr_t distances[Pages];
  for (size_t i = 0; i < Pages; ++i) {
    keys[i] = head.keys + size_t(tile.queries->pages[page + i]) * head.page_floats;
    distances[i] = ahead.From(keys[i], page + i);
  }
  for (size_t row = 0; row < Rows; ++row) in[row] = tile.queries[row].in;
  Floats sums[Rows][kVectors] = {};
  for (size_t k = 0; k < head.depth; ++k) {
    Floats line[kVectors];
#pragma GCC unroll 4
    for (size_t v = 0; v < kVectors; ++v) {
      line[v] = LoadAndFetch(keys[v / kPageVectors] + k * kPageTokens + v % kPageVectors * kLanes,
                             distances[v / kPageVectors]);
    }
#pragma GCC unroll 6
    for (size_t row = 0; row < Rows; ++row) {
      const Floats left = Splat(in[row][k]);
#pragma GCC unroll 4
      for (size_t v = 0; v < kVectors; ++v) sums[row][v] = MultiplyAdd(left, line[v], sums[row][v]);
    }
  }
  float* const scores = tile.scores + page * kPageTokens;
  const size_t stride = tile.stride;
  const float scale = head.scale;
#pragma GCC unroll 24
  for (size_t i = 0; i < Rows * kVectors; ++i) {
    Store(scores + i / kVectors * stride + i % kVectors * kLanes,
          sums[i / kVectors][i % kVectors] * scale);
  }
}

void Score(const PagedHead& head, const Tile& tile, size_t start, size_t stop, const Ahead& ahead) {
  size_t last = 0;
  for (size_t row = 0; row < tile.rows; ++row) last = Larger(last, tile.queries[row].stop);
  const size_t pages = WholePagesOf(Min(last, stop)) / kPageTokens;
  for (size_t page = start / kPageTokens; page < pages; page += kTilePages) {
    Count<kTileRows>::Fix(tile.rows, [&](auto rows) {
      Count<kTilePages>::Fix(Min(kTilePages, pages - page), [&](auto count) {
        ScorePages<rows.kValue, count.kValue>(head, tile, page, ahead);
      });
    });
  }
}

// Turns scores into weights, and gives their sum.
[[gnu::noinline]] float Exponentiate(const PagedQuery& query, float* scores) {
  const size_t first = query.start / kLanes * kLanes, stop = query.stop;
  if (const float* bias = query.bias) {
    for (size_t i = query.start; i < stop; ++i) scores[i] += bias[stop - 1 - i];
  }
  Ints lanes;
  for (size_t i = 0; i < kLanes; ++i) lanes[i] = int32_t(i);
  const auto hide = [&](size_t at, Ints unseen) {
    Store(scores + at, unseen ? Splat(kMinusInfinity) : Load<Floats>(scores + at));
  };
  hide(first, lanes < int32_t(query.start - first));
  hide((stop - 1) / kLanes * kLanes, lanes > int32_t((stop - 1) % kLanes));

  Floats tops = Splat(kMinusInfinity), sums = {};
  for (size_t i = first; i < stop; i += kLanes) tops = Larger(tops, Load<Floats>(scores + i));
  const float top = Fold(tops, Larger<Floats>), shift = top == kMinusInfinity ? 0 : top;
  for (size_t i = first; i < stop; i += kLanes) {
    const Floats weights = Exp(Load<Floats>(scores + i) - shift);
    Store(scores + i, weights);
    sums += weights;
  }
  return Fold(sums, [](Floats a, Floats b) { return a + b; });
}

template <size_t Rows, size_t Vectors>
void WeighColumns(const PagedHead& head, const Tile& tile, size_t start, size_t stop, size_t column,
                  const Ahead& ahead) {
  const size_t stride = tile.stride, width = head.width;
  const float* const weights = tile.scores;
  float* const out = tile.sums + column;
  Floats sums[Rows][Vectors];
#pragma GCC unroll 24
  for (size_t i = 0; i < Rows * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        Load<Floats>(out + i / Vectors * stride + i % Vectors * kLanes);
  }
  for (size_t at = start; at < stop;) {
    const float* page =
        head.values + size_t(tile.queries->pages[at / kPageTokens]) * head.page_floats;
    const float* values = page + at % kPageTokens * width + column;
    const uintptr_t distance = ahead.From(page, at / kPageTokens);
    for (const size_t end = Min(stop, WholePagesOf(at + 1)); at < end; ++at, values += width) {
      Floats line[Vectors];
#pragma GCC unroll 4
      for (size_t v = 0; v < Vectors; ++v) line[v] = LoadAndFetch(values + v * kLanes, distance);
#pragma GCC unroll 6
      for (size_t i = 0; i < Rows; ++i) {
        const Floats weight = Splat(weights[i * stride + at]);
#pragma GCC unroll 4
        for (size_t v = 0; v < Vectors; ++v) sums[i][v] = MultiplyAdd(weight, line[v], sums[i][v]);
      }
    }
  }
#pragma GCC unroll 24
  for (size_t i = 0; i < Rows * Vectors; ++i) {
    Store(out + i / Vectors * stride + i % Vectors * kLanes, sums[i / Vectors][i % Vectors]);
  }
}

// Adds the values at these positions, which all of the tile's queries see.
void WeighSeen(const PagedHead& head, const Tile& tile, size_t start, size_t stop,
               const Ahead& ahead) {
  for (size_t column = 0; start < stop && column < head.width; column += kPanelColumns) {
    const size_t vectors = (Min(kPanelColumns, head.width - column) + kLanes - 1) / kLanes;
    Count<kTileRows>::Fix(tile.rows, [&](auto rows) {
      Count<kTileVectors>::Fix(vectors, [&](auto count) {
        WeighColumns<rows.kValue, count.kValue>(head, tile, start, stop, column, ahead);
      });
    });
  }
}

// A value that a query does not see is skipped, since 0 times it might be NaN.
void Weigh(const PagedHead& head, const Tile& tile, size_t start, size_t stop, const Ahead& ahead) {
  size_t first = start, last = stop;  // of those that all see
  for (size_t row = 0; row < tile.rows; ++row) {
    first = Larger(first, tile.queries[row].start), last = Min(last, tile.queries[row].stop);
  }
  last = Larger(first, last);
  const auto weigh_apart = [&](size_t from, size_t to) {
    for (size_t row = 0; from < to && row < tile.rows; ++row) {
      const PagedQuery& query = tile.queries[row];
      WeighSeen(head, tile.Part(row, 1), Larger(from, query.start), Min(to, query.stop), {});
    }
  };
  weigh_apart(start, first);
  WeighSeen(head, tile, first, last, ahead);
  weigh_apart(last, stop);
}

bool SharePages(const PagedQuery& a, const PagedQuery& b, size_t start) {
  if (a.pages == b.pages) return true;
  if (Min(a.stop, b.stop) < start + kBlock) return false;
  for (size_t page = start / kPageTokens; page < (start + kBlock) / kPageTokens; ++page) {
    if (a.pages[page] != b.pages[page]) return false;
  }
  return true;
}

// Some neighbouring queries, and a block of positions that they see in the same pages.
struct Visit {
  size_t at, first, stop;
};

// Goes through the blocks, and in each through the tiles. After the last, `at` is `stop`.
Visit VisitAfter(Visit visit, const Tile& all, size_t stop) {
  for (size_t at = visit.at, first = visit.stop; at < stop; at += kBlock, first = 0) {
    const auto sees = [&](size_t i) {
      return all.queries[i].start < at + kBlock && all.queries[i].stop > at;
    };
    while (first < all.rows && !sees(first)) ++first;
    if (first == all.rows) continue;
    size_t end = first + 1;
    while (end < Min(all.rows, first + kTileRows) && sees(end) &&
           SharePages(all.queries[first], all.queries[end], at)) {
      ++end;
    }
    return {at, first, end};
  }
  return {stop, 0, 0};
}

// `memory` has the keys or the values that `work` reads.
template <class Work>
void ForEachTile(const PagedHead& head, const Tile& all, size_t start, size_t stop,
                 const float* memory, Work work) {
  Visit visit = VisitAfter({start / kBlock * kBlock, 0, 0}, all, stop);
  while (visit.at < stop) {
    const Visit next = VisitAfter(visit, all, stop);
    const PagedQuery& query = all.queries[next.first];
    Ahead ahead = {};
    for (size_t i = 0; i < kBlockPages && next.at + i * kPageTokens < query.stop; ++i) {
      ahead.pages[i] = memory + size_t(query.pages[next.at / kPageTokens + i]) * head.page_floats;
    }
    work(head, all.Part(visit.first, visit.stop - visit.first), visit.at, visit.at + kBlock, ahead);
    visit = next;
  }
}

void AttendPages(const PagedHead& head, const PagedQuery* queries, size_t count, float* scratch) {
  size_t start = SIZE_MAX, stop = 0;
  for (size_t i = 0; i < count; ++i) {
    start = Min(start, queries[i].start), stop = Larger(stop, queries[i].stop);
  }
  const Tile all{queries, count, scratch, scratch + WholePagesOf(stop),
                 PagedScratch(stop, head.width)};
  ForEachTile(head, all, start, stop, head.keys, Score);
  float totals[kMostPagedQueries];
  for (size_t i = 0; i < count; ++i) {
    const Tile own = all.Part(i, 1);
    totals[i] = Exponentiate(queries[i], own.scores);
    for (size_t j = 0; j < head.width; j += kLanes) Store(own.sums + j, Floats{});
  }
  ForEachTile(head, all, start, stop, head.values, Weigh);
  for (size_t i = 0; i < count; ++i) {
    const float total = totals[i], factor = 1 / total;
    const bool blank = (head.masked_to_zero && total == 0) || (head.nan_to_zero && total != total);
    for (size_t j = 0; j < head.width; j += kLanes) {
      StoreUpTo(queries[i].out + j, head.width - j,
                blank ? Floats{} : Load<Floats>(all.Part(i, 1).sums + j) * factor);
    }
  }
}

}  // namespace

#define DEFINE_NAMED_KERNELS(name) extern const PagedKernels paged_##name = {AttendPages}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
