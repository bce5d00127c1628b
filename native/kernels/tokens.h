// What a transformer does to one token, and its attention.
#pragma once

#include "kernels/activations.h"
#include "kernels/layout.h"
#include "kernels/quantize.h"
#include "kernels/token_kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

inline float TotalOf(Floats values) {
  return Fold(values, [](Floats a, Floats b) { return a + b; });
}

void Normalize(const float* in, size_t count, bool centre, float epsilon, const float* gain,
               const float* bias, float* out) {
  Floats sums = {}, squares = {};
  for (size_t i = 0; centre && i < count; i += kLanes) sums += LoadUpTo(in + i, count - i, 0);
  const float mean = TotalOf(sums) / static_cast<float>(count);
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats centred = LoadUpTo(in + i, count - i, mean) - mean;
    squares += centred * centred;
  }
  const float factor = 1 / __builtin_sqrtf(TotalOf(squares) / static_cast<float>(count) + epsilon);
  for (size_t i = 0; i < count; i += kLanes) {
    Floats values = (LoadUpTo(in + i, count - i, 0) - mean) * factor;
    if (gain) values *= LoadUpTo(gain + i, count - i, 0);
    if (bias) values += LoadUpTo(bias + i, count - i, 0);
    StoreUpTo(out + i, count - i, values);
  }
}

void AddEach(const float* a, const float* b, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    StoreUpTo(out + i, count - i, LoadUpTo(a + i, count - i, 0) + LoadUpTo(b + i, count - i, 0));
  }
}

void MultiplyEach(const float* a, const float* b, size_t count, float* out) {
  for (size_t i = 0; i < count; i += kLanes) {
    StoreUpTo(out + i, count - i, LoadUpTo(a + i, count - i, 0) * LoadUpTo(b + i, count - i, 0));
  }
}

void Rotate(const float* in, const float* cosines, const float* sines, size_t half, float* out) {
  for (size_t i = 0; i < half; i += kLanes) {
    const auto at = [&](const float* from) { return LoadUpTo(from + i, half - i, 0); };
    const Floats first = at(in), second = at(in + half);
    StoreUpTo(out + i, half - i, first * at(cosines) - second * at(sines));
    StoreUpTo(out + half + i, half - i, second * at(cosines + half) + first * at(sines + half));
  }
}

float LogSumExp(const float* in, size_t count) {
  Floats tops = Splat(kMinusInfinity), sums = {};
  for (size_t i = 0; i < count; i += kLanes) {
    tops = Larger(tops, LoadUpTo(in + i, count - i, kMinusInfinity));
  }
  const float top = Fold(tops, Larger<Floats>), shift = top == kMinusInfinity ? 0 : top;
  for (size_t i = 0; i < count; i += kLanes) {
    sums += Exp(LoadUpTo(in + i, count - i, kMinusInfinity) - shift);
  }
  return shift + __builtin_logf(TotalOf(sums));
}

// Attention keeps a query in each lane. Keys and values are then read where they lie, and the
// softmax needs no sum across lanes, which would cost more than all the rest for a short sequence.

// c[row] (+)= the sum over k of a[row * row_step + k * k_step] * b[k], for lines of queries.
template <size_t Vectors, size_t Rows = kTileRows>
void MultiplyLines(const float* a, size_t row_step, size_t k_step, const Floats* b, Floats* c,
                   size_t rows, size_t depth, bool accumulate) {
  for (; rows >= Rows; rows -= Rows, a += Rows * row_step, c += Rows * Vectors) {
    Floats sums[Rows][Vectors] = {};
    for (size_t k = 0; k < depth; ++k) {
#pragma GCC unroll 6
      for (size_t row = 0; row < Rows; ++row) {
        const Floats left = Splat(a[row * row_step + k * k_step]);
#pragma GCC unroll 2
        for (size_t v = 0; v < Vectors; ++v) sums[row][v] += left * b[k * Vectors + v];
      }
    }
#pragma GCC unroll 12
    for (size_t i = 0; i < Rows * Vectors; ++i) {
      c[i] = accumulate ? c[i] + sums[i / Vectors][i % Vectors] : sums[i / Vectors][i % Vectors];
    }
  }
  if constexpr (Rows > 1) {
    MultiplyLines<Vectors, Rows - 1>(a, row_step, k_step, b, c, rows, depth, accumulate);
  }
}

// Adds a relative term to some scores. `lines` has the queries or the keys that it multiplies, and
// `rows` the table's row for each of them and each of the `others`. A row that the table lacks adds
// nothing. Neighbours use much the same rows, so only the range between them is multiplied.
template <size_t Vectors>
void AddRelative(const RelativeTerm& term, const float* rows, const Floats* lines, size_t depth,
                 size_t own, size_t others, Floats* products, float* scores, size_t own_step,
                 size_t other_step) {
  constexpr size_t kOwn = Vectors * kLanes, kMostRows = kAttentionKeys + 32;
  const float last = static_cast<float>(term.table_rows) - 1;
  Floats lows = Splat(-last), highs = {};  // the lows are negated
  for (size_t i = 0; i < own; ++i) {
    for (size_t j = 0; j < others; j += kLanes) {
      const float* from = rows + i * term.rows_stride + j;
      const Floats values = LoadUpTo(from, others - j, *from);
      lows = Larger(lows, -values), highs = Larger(highs, values);
    }
  }
  const float low = -Fold(lows, Larger<Floats>), high = Fold(highs, Larger<Floats>);
  const size_t stop = Min(high < last ? size_t(high) + 1 : term.table_rows, term.table_rows);
  for (size_t first = low > 0 ? size_t(low) : 0; first < stop; first += kMostRows) {
    const size_t count = Min(kMostRows, stop - first);
    MultiplyLines<Vectors>(term.table + first * term.table_stride, term.table_stride, 1, lines,
                           products, count, depth, false);
    for (size_t i = 0; i < Vectors; ++i) products[count * Vectors + i] = Floats{};
    for (size_t i = 0; i < own; ++i) {
      const float* const column = reinterpret_cast<const float*>(products) + i;
      for (size_t j = 0; j < others; j += kLanes) {
        const Floats row = LoadUpTo(rows + i * term.rows_stride + j, others - j, 0) - float(first);
        const Floats inside = ((row >= 0) & (row < float(count))) ? row : Splat(float(count));
        int32_t places[kLanes];
        Store(places, __builtin_convertvector(inside, Ints) * int32_t{kOwn});
        float* const out = scores + i * own_step + j * other_step;
        for (size_t k = 0; k < Min(kLanes, others - j); ++k)
          out[k * other_step] += column[places[k]];
      }
    }
  }
}

// The terms of disentangled attention, for some queries and keys. `spare` is scratch memory.
template <size_t Vectors>
void AddRelatives(const AttentionBlock& head, const Floats* lines, size_t position, size_t queries,
                  size_t key, size_t keys, float* scores, Floats* spare) {
  constexpr size_t kQueries = Vectors * kLanes, kKeys = 2 * kLanes;
  if (const RelativeTerm& term = head.of_queries; term.table) {
    AddRelative<Vectors>(term, term.rows + position * term.rows_stride + key, lines, head.depth,
                         queries, keys, spare, scores, 1, kQueries);
  }
  const RelativeTerm& term = head.of_keys;
  for (size_t at = 0; term.table && at < keys; at += kKeys) {
    const size_t own = Min(kKeys, keys - at);
    for (size_t i = 0; own < kKeys && i < 2 * head.depth; ++i) spare[i] = Floats{};
    Transpose(head.key + (key + at) * head.key_stride, head.key_stride, own, head.depth,
              reinterpret_cast<float*>(spare), kKeys);
    AddRelative<2>(term, term.rows + (key + at) * term.rows_stride + position, spare, head.depth,
                   own, queries, spare + 2 * head.depth, scores + at * kQueries, kQueries, 1);
  }
}

template <size_t Vectors>
void AttendLanes(const AttentionBlock& head, size_t first, float* scratch) {
  constexpr size_t kQueries = Vectors * kLanes;
  const size_t queries = Min(kQueries, head.queries - first),
               position = head.first_position + first;
  Floats* const lines = reinterpret_cast<Floats*>(scratch);
  Floats* const results = lines + head.depth * Vectors;
  Floats* const scores = results + head.width * Vectors;
  Floats* const masks = scores + kAttentionKeys * Vectors;
  const auto transpose_in = [&](const float* from, size_t stride, size_t count, Floats* to) {
    for (size_t i = 0; queries < kQueries && i < count * Vectors; ++i) to[i] = Floats{};
    Transpose(from, stride, queries, count, reinterpret_cast<float*>(to), kQueries);
  };
  transpose_in(head.query + first * head.query_stride, head.query_stride, head.depth, lines);

  const size_t start = head.window && position >= head.window ? position + 1 - head.window : 0;
  const size_t stop = head.window ? Min(head.keys, position + queries) : head.keys;
  Floats tops[Vectors], sums[Vectors] = {};
  for (Floats& top : tops) top = Splat(kMinusInfinity);
  for (size_t key = start; key < stop; key += kAttentionKeys) {
    const size_t keys = Min(kAttentionKeys, stop - key);
    MultiplyLines<Vectors>(head.key + key * head.key_stride, head.key_stride, 1, lines, scores,
                           keys, head.depth, false);
    AddRelatives<Vectors>(head, lines, position, queries, key, keys,
                          reinterpret_cast<float*>(scores), masks);
    if (head.mask && head.mask_stride) {
      transpose_in(head.mask + first * head.mask_stride + key, head.mask_stride, keys, masks);
    }
    for (size_t v = 0; v < Vectors; ++v) {
      Unsigned ahead;  // of the first key, for each query
      for (size_t i = 0; i < kLanes; ++i) ahead[i] = uint32_t(position + v * kLanes + i - key);
      Floats top = tops[v];
      for (size_t k = 0; k < keys; ++k) {
        Floats score = scores[k * Vectors + v] * head.scale;
        if (head.mask)
          score += head.mask_stride ? masks[k * Vectors + v] : Splat(head.mask[key + k]);
        if (head.window) {
          score = ahead - uint32_t(k) < uint32_t(head.window) ? score : Splat(kMinusInfinity);
        }
        scores[k * Vectors + v] = score;
        top = Larger(top, score);
      }
      // While every score so far is masked out, they all weigh 0 rather than exp(-inf + inf).
      const Floats shift = top == kMinusInfinity ? Floats{} : top,
                   correction = Exp(tops[v] - shift);
      Floats sum = {};
      for (size_t k = 0; k < keys; ++k) {
        sum += scores[k * Vectors + v] = Exp(scores[k * Vectors + v] - shift);
      }
      for (size_t i = 0; key > start && i < head.width; ++i) results[i * Vectors + v] *= correction;
      sums[v] = sums[v] * correction + sum;
      tops[v] = top;
    }
    MultiplyLines<Vectors>(head.value + key * head.value_stride, 1, head.value_stride, scores,
                           results, head.width, keys, key > start);
  }
  for (size_t v = 0; v < Vectors; ++v) {
    const Floats factor = 1 / sums[v];
    const Ints blank = ((sums[v] == 0) & -int32_t{head.masked_to_zero}) |
                       ((sums[v] != sums[v]) & -int32_t{head.nan_to_zero});
    for (size_t i = 0; i < head.width; ++i) {
      results[i * Vectors + v] = blank ? Floats{} : results[i * Vectors + v] * factor;
    }
  }
  Transpose(reinterpret_cast<float*>(results), kQueries, head.width, queries,
            head.out + first * head.out_stride, head.out_stride);
}

void AttendHead(const AttentionBlock& head, float* scratch) {
  for (size_t first = 0; first < head.queries; first += 2 * kLanes) {
    (head.queries - first > kLanes ? AttendLanes<2> : AttendLanes<1>)(head, first, scratch);
  }
}

constexpr TokenKernels kTokenKernels = {QuantizeBlocks, QuantizeWhole, ExtendRange,
                                        Normalize,      AddEach,       MultiplyEach,
                                        Rotate,         LogSumExp,     AttendHead};

}  // namespace
}  // namespace ot
