// The instructions of vectors.h, for AVX2.
#pragma once

#include <immintrin.h>

namespace ot {
namespace {

constexpr bool kSignedBytes = false;

#ifdef __AVXVNNI__
constexpr bool kShortSums = false;

// The instruction is spelled out, because GCC copies the sums around its own intrinsic.
template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}
#else
constexpr bool kShortSums = true;

template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  const auto pairs = [](auto x, auto y) { return Ints(_mm256_madd_epi16(__m256i(x), __m256i(y))); };
  if (Short) return sums + pairs(_mm256_maddubs_epi16(__m256i(a), __m256i(b)), 1 + Shorts{});
  const Shorts even = Shorts(UnsignedShorts(b) << 8) >> 8, odd = Shorts(b) >> 8;
  return sums + pairs(Shorts(a) & 0xff, even) + pairs(UnsignedShorts(a) >> 8, odd);
}
#endif

inline Ints Widen(const uint8_t* bytes, float) {
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(bytes))));
}
inline Longs Widen(const uint8_t* bytes, double) {
  return Longs(_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(Load<int32_t>(bytes))));
}

constexpr size_t kPermutedVectors = 1, kMostVectors = 8;

inline Floats Permute(const float* table, Ints at) {
  return _mm256_permutevar8x32_ps(Load<Floats>(table), __m256i(at));
}
inline Doubles Permute(const double* table, Longs at) {
  const Longs halves = (at << 1) | (at << 33) | int64_t{1} << 32;
  return Doubles(_mm256_permutevar8x32_ps(Load<Floats>(table), __m256i(halves)));
}

inline Bytes Narrowed(Ints a, Ints b, Ints c, Ints d) {
  const __m256i by_halves = _mm256_packs_epi16(_mm256_packs_epi32(__m256i(a), __m256i(b)),
                                               _mm256_packs_epi32(__m256i(c), __m256i(d)));
  return Bytes(_mm256_permutevar8x32_epi32(by_halves, __m256i(Ints{0, 4, 1, 5, 2, 6, 3, 7})));
}

inline Bytes AreMembers(const uint8_t* bits, Bytes values) {
  const auto pick = [](__m128i table, Bytes at) {
    return Bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), __m256i(at)));
  };
  const Bytes at = Bytes(Unsigned(values) >> 3) & 15;
  const Bytes byte =
      values < 0 ? pick(Load<__m128i>(bits + 16), at) : pick(Load<__m128i>(bits), at);
  return (byte & pick(_mm_set1_epi64x(0x8040201008040201), values & 7)) != 0;
}

// The blend instructions are slower than this.
inline Bytes Moved(Bytes at, Bytes left, Bytes right, Bytes bins, Bytes threshold) {
  return at ^ ((bins > threshold) & (left ^ right) & (at == left));
}

}  // namespace
}  // namespace ot
