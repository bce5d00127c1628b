// table[index] for a vector of indices: by permutation while the table fits a few registers.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <utility>

#include "kernels/vector.h"

namespace ot {
namespace {

template <class T>
struct Lanes;
template <>
struct Lanes<float> {
  static constexpr size_t kCount = kLanes;
  using Values = Floats;
  using Indices = Ints;
  using Keys = Ints;
};
template <>
struct Lanes<double> {
  static constexpr size_t kCount = kLanes / 2;
  using Values = double __attribute__((vector_size(4 * kLanes)));
  using Indices = int64_t __attribute__((vector_size(4 * kLanes)));
  using Keys = int32_t __attribute__((vector_size(2 * kLanes)));
};
using Doubles = Lanes<double>::Values;
using Longs = Lanes<double>::Indices;

// GCC widens bytes one at a time unless it is given the instruction.
#if defined(__AVX512F__)
constexpr size_t kPermutedVectors = 2, kMostVectors = 16;

inline Floats Permute(const float* table, Ints at) {
  return _mm512_permutex2var_ps(Load<Floats>(table), (__m512i)at, Load<Floats>(table + 16));
}
inline Doubles Permute(const double* table, Longs at) {
  return _mm512_permutex2var_pd(Load<Doubles>(table), (__m512i)at, Load<Doubles>(table + 8));
}
inline Floats Gather(const float* table, Ints at) {
  return _mm512_mask_i32gather_ps(Floats{}, 0xFFFF, (__m512i)at, table, 4);
}
inline Doubles Gather(const double* table, Longs at) {
  return _mm512_mask_i64gather_pd(Doubles{}, 0xFF, (__m512i)at, table, 8);
}
inline Ints Widen(const uint8_t* bytes, float) {
  return (Ints)_mm512_maskz_cvtepu8_epi32(0xFFFF, Load<__m128i>(bytes));
}
inline Longs Widen(const uint8_t* bytes, double) {
  return (Longs)_mm512_maskz_cvtepu8_epi64(0xFF, _mm_cvtsi64_si128(Load<int64_t>(bytes)));
}
#elif defined(__AVX2__)
constexpr size_t kPermutedVectors = 1, kMostVectors = 8;

inline Floats Permute(const float* table, Ints at) {
  return _mm256_permutevar8x32_ps(Load<Floats>(table), (__m256i)at);
}
inline Doubles Permute(const double* table, Longs at) {
  const Longs halves = (at << 1) | (at << 33) | int64_t{1} << 32;
  return (Doubles)_mm256_permutevar8x32_ps(Load<Floats>(table), (__m256i)halves);
}
inline Ints Widen(const uint8_t* bytes, float) {
  return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(bytes)));
}
inline Longs Widen(const uint8_t* bytes, double) {
  return (Longs)_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(Load<int32_t>(bytes)));
}
#else
constexpr size_t kPermutedVectors = 1, kMostVectors = 0;
#endif

template <class T, class Index>
typename Lanes<T>::Indices Widen(const Index* at, T) {
  typedef Index Narrow __attribute__((vector_size(sizeof(Index) * Lanes<T>::kCount)));
  return __builtin_convertvector(Load<Narrow>(at), typename Lanes<T>::Indices);
}

template <size_t Vectors, class T, class Indices>
auto PermuteAll(const T* table, Indices at) {
  if constexpr (Vectors == kPermutedVectors) {
    return Permute(table, at);
  } else {
    constexpr int kHalf = Vectors / 2 * Lanes<T>::kCount;
    const auto low = PermuteAll<Vectors / 2>(table, at),
               high = PermuteAll<Vectors / 2>(table + kHalf, at);
    // A blend reads the sign bit.
    return at << (8 * sizeof(T) - 1 - __builtin_ctz(kHalf)) < 0 ? high : low;
  }
}

// For a table of at most this many vectors, or with 0 for one of any size.
//
// That one is read a lane at a time. The gather instruction is hardly faster on some processors,
// and several times slower on AMD's and on those that Intel has patched against Downfall.
template <size_t Vectors>
struct Lookup {
  template <class T, class Index>
  auto operator()(const T* table, const Index* at) const {
    if constexpr (Vectors == 0) {
      return [&]<size_t... Lane>(std::index_sequence<Lane...>) {
        return typename Lanes<T>::Values{table[at[Lane]]...};
      }(std::make_index_sequence<Lanes<T>::kCount>());
    } else {
      return PermuteAll<Vectors>(table, Widen(at, T{}));
    }
  }
};

// Calls `use` with the fastest lookup for a table of this many entries.
template <class T, size_t Vectors = kPermutedVectors, class Use>
void WithLookup(size_t entries, Use use) {
  if constexpr (Vectors > kMostVectors) {
    use(Lookup<0>{});
  } else if (entries <= Vectors * Lanes<T>::kCount) {
    use(Lookup<Vectors>{});
  } else {
    WithLookup<T, 2 * Vectors>(entries, use);
  }
}

}  // namespace
}  // namespace ot
