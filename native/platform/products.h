// The instructions that only products with quantized weights need.
//
//   Settled        the same vector, behind a barrier against fusing and reordering
//   LowBytes       the lowest byte of each integer
//   SmallSums      sums of at most 32 products of a weight below 16 with a signed byte, each
//   AddSmall       adds the products of four such weights with four bytes to each column's sum
//   AddLarge       the same for weights of 8 bits, from which it subtracts kLargeShortBy. No byte
//                  may be -128.
//   ShortProducts  a * b, for `a` from 0 to 255 and `b` that fits 16 bits
#pragma once

#include "platform/vectors.h"

namespace ot {
namespace {

template <class Vector>
[[gnu::always_inline]] inline Vector Settled(Vector value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#elif defined(__aarch64__)
  asm("" : "+w"(value));
#else
  asm("" : "+m"(value));
#endif
  return value;
}

inline LaneBytes LowBytes(Ints values) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // GCC would take them out one by one.
  const __m256i halves = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0c080400));
  const __m128i both =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  return Load<LaneBytes>(&both);
#else
  return __builtin_convertvector(values, LaneBytes);
#endif
}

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
// `values`, negated where `signs` is negative. Where that is zero, they may be anything.
inline Ints WithSigns(Ints values, Bytes signs) {
#ifdef __AVX512F__
  return Ints(_mm512_mask_sub_epi8(__m512i(values), _mm512_movepi8_mask(__m512i(signs)), __m512i{},
                                   __m512i(values)));
#else
  return Ints(_mm256_sign_epi8(__m256i(values), __m256i(signs)));
#endif
}

// Each column has two sums of 16 bits, which saves a multiplication in every step.
using SmallSums = Shorts;

inline Shorts AddSmall(Shorts sums, Ints weights, Ints bytes) {
  // Otherwise GCC adds the products in a tree, for which it has no registers.
  return Settled(sums + BytePairs(weights, bytes));
}
inline Ints Widened(Shorts sums) { return ShortProducts(Ints(1 + Shorts{}), Ints(sums)); }

constexpr int32_t kLargeShortBy = 128;

// Once the weights' signs have moved to the bytes, a pair of products fits 16 bits.
inline Ints AddLarge(Ints sums, Ints weights, Ints bytes) {
  const Bytes centered = Bytes(weights) ^ -128;
  return Settled(Dot<true>(sums, WithSigns(Ints(centered), centered), WithSigns(bytes, centered)));
}
#else
using SmallSums = Ints;

// Arm's weights are already stored so.
constexpr int32_t kLargeShortBy = kSignedBytes ? 128 : 0;

inline Ints AddLarge(Ints sums, Ints weights, Ints bytes) {
  return Dot<kSignedBytes>(sums, weights, bytes);
}
#endif

}  // namespace
}  // namespace ot
