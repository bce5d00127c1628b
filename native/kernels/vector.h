// What all kernels do with vectors.
//
// Everything that simd.cpp includes has internal linkage and calls no inline library function:
// the linker would otherwise be free to keep the AVX-512 copy of one for all callers.
#pragma once

#include <utility>

#include "platform/vectors.h"

namespace ot {
namespace {

constexpr size_t kTileRows = 6;
constexpr size_t kPanelColumns = kLanes * kTileVectors;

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

// Exchanges the lanes that are `Distance` apart.
template <size_t Distance, class Vector, size_t... Lane>
inline Vector Swapped(Vector v, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(v, v, (Lane ^ Distance)...);
}

// Combines all lanes into one.
template <size_t Distance = kLanes / 2, class Vector, class Combine>
inline auto Fold(Vector v, Combine combine) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    return Fold<Distance / 2>(combine(v, Swapped<Distance>(v, std::make_index_sequence<kLanes>())),
                              combine);
  }
}

}  // namespace
}  // namespace ot
