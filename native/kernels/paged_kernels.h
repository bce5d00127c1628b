// Attention to keys and values that lie in pages.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {

constexpr size_t kPageTokens = 16, kMostPagedQueries = 48;

// One head of one token. It sees the positions from `start` up to `stop`, and at least one.
struct PagedQuery {
  const float* in;
  float* out;
  const int32_t* pages;  // its sequence's page for each kPageTokens positions
  size_t start, stop;
  const float* bias;  // null, or what to add to a score by how far it is before the last
};

// A page of keys is [depth, kPageTokens], and one of values is [kPageTokens, width]. A vector can
// be read from the last value on.
struct PagedHead {
  const float *keys, *values;  // in the first page
  size_t page_floats;          // from one page to the next
  size_t depth, width;
  float scale;
  bool masked_to_zero, nan_to_zero;  // as in ops/attention.h
};

constexpr size_t WholePagesOf(size_t count) {
  return (count + kPageTokens - 1) / kPageTokens * kPageTokens;
}

// The floats of scratch memory for each query, if none sees more than `stop` positions.
constexpr size_t PagedScratch(size_t stop, size_t width) {
  return WholePagesOf(stop) + WholePagesOf(width);
}

struct PagedKernels {
  // A query's result has the same bits whichever queries come with it, and wherever its pages lie.
  // Neighbouring queries read the pages that they share once.
  void (*attend)(const PagedHead& head, const PagedQuery* queries, size_t count, float* scratch);
};

}  // namespace ot
