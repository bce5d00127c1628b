#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ot {
namespace {

// A tile of scores is 96 KiB, and shares L2 with its keys and values.
constexpr size_t kTileQueries = 48, kTileKeys = 512;
// Each task lays out all keys and values once, so it should serve many queries.
constexpr size_t kTaskQueries = 20 * kTileQueries;
constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

void ApplyMask(const AttentionHead& head, size_t query, size_t first_key, size_t keys, float scale,
               float* scores) {
  if (head.keep.data) {
    const size_t stride = head.keep.column_stride;
    const bool* keep = head.keep.data + query * head.keep.row_stride + first_key * stride;
    for (size_t i = 0; i < keys; ++i) scores[i] = keep[i * stride] ? scores[i] : 0;
  }
  const size_t stride = head.add.column_stride;
  const float* add = head.add.data + query * head.add.row_stride + first_key * stride;
  if (stride == 1) {
    for (size_t i = 0; i < keys; ++i) scores[i] = scores[i] * scale + add[i];
  } else {
    for (size_t i = 0; i < keys; ++i) scores[i] = scores[i] * scale + add[i * stride];
  }
}

void AttendQueries(const Attention& job, const AttentionHead& head, size_t first, size_t last,
                   const Kernels& kernels, Pages& scratch) {
  const size_t panel = kernels.panel_columns;
  const size_t key_floats = kTileKeys * job.depth;
  const size_t value_floats = kTileKeys * ((job.width + panel - 1) / panel * panel);
  scratch.Reserve(sizeof(float) *
                  (key_floats + value_floats + kTileQueries * kTileKeys + 2 * kTaskQueries));
  float* const scores = scratch.as<float>() + key_floats + value_floats;
  float* const largest = scores + kTileQueries * kTileKeys;
  float* const sums = largest + kTaskQueries;
  std::fill_n(largest, last - first, kMinusInfinity);
  std::fill_n(sums, last - first, 0.0f);

  for (size_t key = 0; key < job.keys; key += kTileKeys) {
    const size_t keys = std::min(kTileKeys, job.keys - key);
    const Panels key_panels{scratch.as<float>(), job.depth * panel};
    const Panels value_panels{scratch.as<float>() + key_floats, keys * panel};
    const float* key_data = head.key.data + key * head.key.column_stride;
    if (head.key.column_stride == 1) {
      kernels.pack(key_data, head.key.row_stride, job.depth, keys, key_panels);
    } else {
      kernels.pack_transposed(key_data, head.key.column_stride, job.depth, keys, key_panels);
    }
    kernels.pack(head.value.data + key * head.value.row_stride, head.value.row_stride, keys,
                 job.width, value_panels);

    for (size_t query = first; query < last; query += kTileQueries) {
      const size_t queries = std::min(kTileQueries, last - query);
      float* const out = head.out.data + query * head.out.row_stride;
      kernels.multiply(head.query.data + query * head.query.row_stride, head.query.row_stride,
                       key_panels, scores, keys, queries, job.depth, keys, false);
      for (size_t i = 0; i < queries; ++i) {
        float* const line = scores + i * keys;
        if (head.add.data) ApplyMask(head, query + i, key, keys, job.scale, line);
        const size_t at = query - first + i;
        const float correction = kernels.softmax_step(line, keys, head.add.data ? 1 : job.scale,
                                                      largest + at, sums + at);
        if (key == 0 || correction == 1) continue;
        for (size_t j = 0; j < job.width; ++j) out[i * head.out.row_stride + j] *= correction;
      }
      kernels.multiply(scores, keys, value_panels, out, head.out.row_stride, queries, keys,
                       job.width, key > 0);
    }
  }

  for (size_t query = first; query < last; ++query) {
    float* const out = head.out.data + query * head.out.row_stride;
    const float sum = sums[query - first], factor = 1 / sum;
    if ((job.masked_to_zero && sum == 0) || (job.nan_to_zero && std::isnan(sum))) {
      std::fill_n(out, job.width, 0.0f);
    } else {
      for (size_t j = 0; j < job.width; ++j) out[j] *= factor;
    }
  }
}

}  // namespace

void Attend(const Attention& attention, const Kernels& kernels, ThreadPool& pool) {
  const size_t parts = (attention.queries + kTaskQueries - 1) / kTaskQueries;
  pool.ForEach(attention.heads.size() * parts, [&](size_t task, size_t thread) {
    const size_t part = task % parts;
    AttendQueries(attention, attention.heads[task / parts], attention.queries * part / parts,
                  attention.queries * (part + 1) / parts, kernels, pool.scratch(thread));
  });
}

}  // namespace ot
