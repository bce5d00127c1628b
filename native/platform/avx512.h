// The instructions of vectors.h, for AVX-512.
#pragma once

#include <immintrin.h>

namespace ot {
namespace {

constexpr bool kSignedBytes = false;

#ifdef __AVX512VNNI__
constexpr bool kShortSums = false;

// The instruction is spelled out, because GCC copies the sums around its own intrinsic.
template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}
#else
constexpr bool kShortSums = true;

template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  const auto pairs = [](auto x, auto y) { return Ints(_mm512_madd_epi16(__m512i(x), __m512i(y))); };
  if (Short) return sums + pairs(_mm512_maddubs_epi16(__m512i(a), __m512i(b)), 1 + Shorts{});
  const Shorts even = Shorts(UnsignedShorts(b) << 8) >> 8, odd = Shorts(b) >> 8;
  return sums + pairs(Shorts(a) & 0xff, even) + pairs(UnsignedShorts(a) >> 8, odd);
}
#endif

inline Ints Widen(const uint8_t* bytes, float) {
  return Ints(_mm512_maskz_cvtepu8_epi32(0xFFFF, Load<__m128i>(bytes)));
}
inline Longs Widen(const uint8_t* bytes, double) {
  return Longs(_mm512_maskz_cvtepu8_epi64(0xFF, _mm_cvtsi64_si128(Load<int64_t>(bytes))));
}

constexpr size_t kPermutedVectors = 2, kMostVectors = 16;

inline Floats Permute(const float* table, Ints at) {
  return _mm512_permutex2var_ps(Load<Floats>(table), __m512i(at), Load<Floats>(table + 16));
}
inline Doubles Permute(const double* table, Longs at) {
  return _mm512_permutex2var_pd(Load<Doubles>(table), __m512i(at), Load<Doubles>(table + 8));
}

inline Bytes Narrowed(Ints a, Ints b, Ints c, Ints d) {
  const __m512i by_quarters = _mm512_packs_epi16(_mm512_packs_epi32(__m512i(a), __m512i(b)),
                                                 _mm512_packs_epi32(__m512i(c), __m512i(d)));
  const Ints order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return Bytes(_mm512_maskz_permutexvar_epi32(0xFFFF, __m512i(order), by_quarters));
}

inline Bytes AreMembers(const uint8_t* bits, Bytes values) {
  const auto pick = [](__m128i table, Bytes at) {
    return Bytes(_mm512_shuffle_epi8(_mm512_maskz_broadcast_i32x4(0xFFFF, table), __m512i(at)));
  };
  const Bytes at = Bytes(Unsigned(values) >> 3) & 15;
  const Bytes byte =
      values < 0 ? pick(Load<__m128i>(bits + 16), at) : pick(Load<__m128i>(bits), at);
  return (byte & pick(_mm_set1_epi64x(0x8040201008040201), values & 7)) != 0;
}

inline Bytes Moved(Bytes at, Bytes left, Bytes right, Bytes bins, Bytes threshold) {
  const __mmask64 above = _mm512_cmplt_epi8_mask(__m512i(threshold), __m512i(bins));
  const __mmask64 moves = _mm512_mask_cmpeq_epi8_mask(above, __m512i(at), __m512i(left));
  return Bytes(_mm512_mask_mov_epi8(__m512i(at), moves, __m512i(right)));
}

}  // namespace
}  // namespace ot
