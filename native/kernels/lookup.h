// table[index] for a vector of indices: by permutation while the table fits a few registers.
#pragma once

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
  using Values = Doubles;
  using Indices = Longs;
  using Keys = int32_t __attribute__((vector_size(2 * kLanes)));
};

// For the indices that have no instruction of their own.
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
