// The vector types of the instruction set being compiled for.
//
// Everything that simd.cpp includes has internal linkage and calls no inline library function:
// the linker would otherwise be free to keep the AVX-512 copy of one for all callers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {
namespace {

// A tile of the result is 6 rows by kTileVectors vectors, which leaves a register for each
// vector of b and one for a: 29 of the 32 that AVX-512 and NEON have, 15 of the others' 16.
#if defined(__AVX512F__)
constexpr size_t kLanes = 16, kTileVectors = 4;
#elif defined(__AVX2__)
constexpr size_t kLanes = 8, kTileVectors = 2;
#elif defined(__aarch64__)
constexpr size_t kLanes = 4, kTileVectors = 4;
#else
constexpr size_t kLanes = 4, kTileVectors = 2;
#endif
constexpr size_t kTileRows = 6;
constexpr size_t kPanelColumns = kLanes * kTileVectors;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

template <class T>
T Load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void Store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

inline Floats Splat(float value) { return value - Floats{}; }
inline size_t Min(size_t a, size_t b) { return a < b ? a : b; }

// `a`, where `b` is NaN.
template <class Vector>
inline Vector Larger(Vector a, Vector b) {
  return b > a ? b : a;
}

// The first `count` lanes, which may be more than there are. The others get `fill`.
inline Floats LoadUpTo(const float* from, size_t count, float fill) {
  if (__builtin_expect(count >= kLanes, true)) return Load<Floats>(from);
  Floats values = Splat(fill);
  for (size_t i = 0; i < count; ++i) values[i] = from[i];
  return values;
}

inline void StoreUpTo(float* to, size_t count, Floats values) {
  if (__builtin_expect(count >= kLanes, true)) return Store(to, values);
  for (size_t i = 0; i < count; ++i) to[i] = values[i];
}

// Combines all lanes into one.
template <class Vector, class Combine>
inline auto Fold(Vector v, Combine combine) {
#if defined(__AVX512F__)
  v = combine(v,
              __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
  v = combine(v,
              __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11));
  v = combine(v,
              __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
  v = combine(v,
              __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14));
#elif defined(__AVX2__)
  v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  v = combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6));
#else
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
  v = combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2));
#endif
  return v[0];
}

}  // namespace
}  // namespace ot
