// The instructions that only products with weights of 4 bits need.
//
//   SmallSums      sums of at most 32 products of a weight below 16 with a signed byte, each
//   AddSmall       adds the products of four such weights with four bytes to each column's sum
//   ShortProducts  a * b, for `a` from 0 to 255 and `b` that fits 16 bits
#pragma once

#include "platform/vectors.h"

namespace ot {
namespace {

inline Ints AddSmall(Ints sums, Ints weights, Ints bytes) {
  return Dot<true>(sums, weights, bytes);
}

#if defined(__AVX512F__)
inline Shorts BytePairs(Ints a, Ints b) {
  return Shorts(_mm512_maddubs_epi16(__m512i(a), __m512i(b)));
}
inline Ints ShortProducts(Ints a, Ints b) {
  return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}
#elif defined(__AVX2__)
inline Shorts BytePairs(Ints a, Ints b) {
  return Shorts(_mm256_maddubs_epi16(__m256i(a), __m256i(b)));
}
inline Ints ShortProducts(Ints a, Ints b) {
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}
#else
inline Ints ShortProducts(Ints a, Ints b) { return a * b; }
#endif

#if defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512VNNI__)
// Each column has two sums of 16 bits, which saves a multiplication in every step.
using SmallSums = Shorts;

inline Shorts AddSmall(Shorts sums, Ints weights, Ints bytes) {
  sums += BytePairs(weights, bytes);
  asm("" : "+v"(sums));  // or GCC adds the products in a tree, for which it has no registers
  return sums;
}
inline Ints Widened(Shorts sums) { return ShortProducts(Ints(1 + Shorts{}), Ints(sums)); }
#else
using SmallSums = Ints;
#endif

}  // namespace
}  // namespace ot
