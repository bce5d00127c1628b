// Between vectors of rows and masks with a bit for each row, and arithmetic with one rounding.
//
//   Above         a bit for each lane of `a` that is above that of `b`
//   Where         `a` in the lanes whose bits are set, counting from bit `first`, and `b`
//                 elsewhere. `first` is a multiple of the number of lanes.
//   MultiplyAdd   a * b + c. If the processor can fuse the two, they are always fused, whereas the
//                 compiler would decide anew for each copy of a loop.
#pragma once

#include "platform/vectors.h"

namespace ot {
namespace {

using FourFloats = float __attribute__((vector_size(16)));
using EightFloats = float __attribute__((vector_size(32)));

// How many vectors can stay in registers beside the few that a short loop needs.
constexpr size_t kKeptVectors = kTileRows * kTileVectors;

#if defined(__AVX512F__)
inline uint64_t Above(Floats a, Floats b) { return _mm512_cmp_ps_mask(b, a, _CMP_LT_OQ); }
inline uint64_t Above(Doubles a, Doubles b) { return _mm512_cmp_pd_mask(b, a, _CMP_LT_OQ); }
#elif defined(__AVX2__)
inline uint64_t Above(Floats a, Floats b) { return unsigned(_mm256_movemask_ps(Floats(a > b))); }
inline uint64_t Above(Doubles a, Doubles b) { return unsigned(_mm256_movemask_pd(Doubles(a > b))); }
#elif defined(__SSE2__)
inline uint64_t Above(Floats a, Floats b) { return unsigned(_mm_movemask_ps(Floats(a > b))); }
inline uint64_t Above(Doubles a, Doubles b) { return unsigned(_mm_movemask_pd(Doubles(a > b))); }
#else
inline uint64_t Above(Floats a, Floats b) {
  const Ints bits = (a > b) & Ints{1, 2, 4, 8};
  return bits[0] + bits[1] + bits[2] + bits[3];
}
inline uint64_t Above(Doubles a, Doubles b) { return (a[0] > b[0]) + 2 * (a[1] > b[1]); }
#endif

template <size_t Lanes>
struct LaneMasks {
  alignas(64) int32_t of[1 << Lanes][Lanes];
  constexpr LaneMasks() : of() {
    for (size_t i = 0; i < Lanes << Lanes; ++i)
      of[i / Lanes][i % Lanes] = -(i / Lanes >> i % Lanes & 1);
  }
};
template <size_t Lanes>
constexpr LaneMasks<Lanes> kLaneMasks;

template <class Vector>
inline Vector Where(const uint8_t* bits, size_t first, Vector a, Vector b) {
#ifdef __AVX512F__
  return Vector(_mm512_mask_blend_ps(Load<__mmask16>(bits + first / 8), Floats(b), Floats(a)));
#else
  const size_t own = bits[first / 8] >> first % 8 & ((1 << kLanes) - 1);
  return Vector(Ints(b) ^ ((Ints(a) ^ Ints(b)) & Load<Ints>(kLaneMasks<kLanes>.of[own])));
#endif
}

#if defined(__FMA__)
inline FourFloats MultiplyAdd(FourFloats a, FourFloats b, FourFloats c) {
  return _mm_fmadd_ps(a, b, c);
}
inline EightFloats MultiplyAdd(EightFloats a, EightFloats b, EightFloats c) {
  return _mm256_fmadd_ps(a, b, c);
}
#elif defined(__aarch64__)
inline FourFloats MultiplyAdd(FourFloats a, FourFloats b, FourFloats c) {
  return FourFloats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}
#else
inline FourFloats MultiplyAdd(FourFloats a, FourFloats b, FourFloats c) { return a * b + c; }
#endif
#ifdef __AVX512F__
inline Floats MultiplyAdd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
#endif

}  // namespace
}  // namespace ot
