// The kernels of tree_kernels.h.
#pragma once

#include "kernels/lookup.h"
#include "kernels/tree_kernels.h"

namespace ot {
namespace {

constexpr size_t kByteLanes = 4 * kLanes;

// So many vectors of rows stay in registers while a tree's splits pass by.
constexpr size_t kSweptVectors = kLanes == 16 ? 4 : 8;

inline Bytes Repeated(uint32_t four_bytes) { return (Bytes)(Unsigned{} + four_bytes); }

template <class T>
void Rank(const T* values, size_t rows, const T* levels, size_t depth, uint32_t* keys) {
  using Values = typename Lanes<T>::Values;
  using Keys = typename Lanes<T>::Keys;
  constexpr size_t kCount = Lanes<T>::kCount;
  for (size_t i = 0; i < rows; i += kCount) Store(keys + i, Keys{});
  for (size_t width = 1; width >> depth == 0; width *= 2) {
    WithLookup<T>(width, [=](auto lookup) {
      for (size_t i = 0; i < rows; i += kCount) {
        const auto above = Load<Values>(values + i) > lookup(levels + width - 1, keys + i);
        Store(keys + i, 2 * Load<Keys>(keys + i) - __builtin_convertvector(above, Keys));
      }
    });
  }
  for (size_t i = 0; i < rows; i += kCount) {
    const auto value = Load<Values>(values + i);
    Store(keys + i, (Load<Keys>(keys + i) + 1) & __builtin_convertvector(value == value, Keys));
  }
}

void Order(const float* values, size_t rows, uint32_t* keys) {
  for (size_t i = 0; i < rows; i += kLanes) {
    const Ints bits = Load<Ints>(values + i), size = bits & 0x7FFFFFFF;
    const Ints key = (bits < 0 ? -size : size) ^ INT32_MIN;
    Store(keys + i, size > 0x7F800000 ? 0 : key);
  }
}

template <class T, class Leaf>
void AddLeaves(const Leaf* leaves, const T* table, size_t entries, bool largest,
               T* __restrict sums) {
  WithLookup<T>(entries, [=](auto lookup) {
    const auto add = [=](auto combine) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kBlockRows; i += Lanes<T>::kCount) {
        const auto value = lookup(table, leaves + i);
        Store(sums + i, combine(Load<typename Lanes<T>::Values>(sums + i), value));
      }
    };
    largest ? add([](auto a, auto b) { return b > a ? b : a; })
            : add([](auto a, auto b) { return a + b; });
  });
}

void ToBytes(const uint32_t* __restrict keys, int32_t first, bool zero_is_high,
             int8_t* __restrict plane) {
  const int32_t zero = zero_is_high ? INT32_MAX : 0;
  const auto shifted = [&](size_t i) {
    const Ints key = Load<Ints>(keys + i);
    return (key == 0 ? zero : key) - (first + 128);
  };
  for (size_t i = 0; i < kBlockRows; i += kByteLanes) {
    Store(plane + i, Narrowed(shifted(i), shifted(i + kLanes), shifted(i + 2 * kLanes),
                              shifted(i + 3 * kLanes)));
  }
}

void TestSet(const SetTest& given, int8_t* planes) {
  const SetTest test = given;
  for (size_t i = 0; i < kBlockRows; i += kByteLanes) {
    const Bytes values = Load<Bytes>(planes + test.source + i);
    const Bytes found =
        test.only < 0 ? AreMembers(test.bits, values) : values == static_cast<int8_t>(test.only);
    Store(planes + test.result + i,
          test.adds ? found | Load<Bytes>(planes + test.result + i) : found);
  }
}

// `step` turns a split, the rows' bytes and their leaves so far into their next leaves.
template <class Step>
void SweepWith(const Split* splits, size_t count, const int8_t* planes, uint8_t* leaves,
               Step step) {
  for (size_t first = 0; first < kBlockRows; first += kSweptVectors * kByteLanes) {
    Bytes at[kSweptVectors] = {};
    for (const Split* split = splits; split != splits + count; ++split) {
      const int8_t* plane = planes + first + split->plane;
#pragma GCC unroll 8
      for (size_t i = 0; i < kSweptVectors; ++i) {
        at[i] = step(*split, Load<Bytes>(plane + i * kByteLanes), at[i]);
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kSweptVectors; ++i) Store(leaves + first + i * kByteLanes, at[i]);
  }
}

void Sweep(const Split* splits, size_t count, const int8_t* planes, uint8_t* leaves) {
  SweepWith(splits, count, planes, leaves, [](const Split& split, Bytes bins, Bytes at) {
    return Moved(at, Repeated(split.left), Repeated(split.right), bins, Repeated(split.threshold));
  });
}

void SweepLevels(const Split* splits, size_t count, const int8_t* planes, uint8_t* leaves) {
  SweepWith(splits, count, planes, leaves, [](const Split& split, Bytes bins, Bytes at) {
    return bins > Repeated(split.threshold) ? at | Repeated(split.right) : at;
  });
}

// Between two checks for walks that have ended, each takes this many steps.
constexpr int kStepsInTurn = 6;
// So many take each step together. The processor then has their loads in flight at once.
constexpr size_t kAbreast = 8;

// Many walks advance in turn, so that their cache misses overlap and no branch depends on the data.
// Walk i is at nodes[i], which has room for kAbreast more. It ends in leaves[i].
template <bool OneRow>
void WalkAll(Walk walk, uint32_t* nodes, size_t count, uint32_t* leaves) {
  const uint32_t distance_mask = (1u << walk.distance_bits) - 1,
                 plane_shift = 32 + walk.distance_bits;
  uint32_t places[kBlockRows + kAbreast];
  for (uint32_t i = 0; i < count; ++i) places[i] = i;
  while (count) {
    for (size_t i = count; i < count + kAbreast; ++i) nodes[i] = nodes[0], places[i] = places[0];
    for (size_t first = 0; first < count; first += kAbreast) {
      size_t at[kAbreast];
#pragma GCC unroll 8
      for (size_t i = 0; i < kAbreast; ++i) at[i] = nodes[first + i];
#pragma GCC unroll 1
      for (int step = 0; step < kStepsInTurn; ++step) {
#pragma GCC unroll 8
        for (size_t i = 0; i < kAbreast; ++i) {
          const WalkNode node = walk.nodes[at[i]];
          const size_t key = (node >> plane_shift) * kBlockRows + (OneRow ? 0 : places[first + i]);
          at[i] += (node + walk.keys[key]) >> 32 & distance_mask;
        }
      }
#pragma GCC unroll 8
      for (size_t i = 0; i < kAbreast; ++i) nodes[first + i] = static_cast<uint32_t>(at[i]);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; ++i) {
      const uint32_t at = nodes[i], place = places[i];
      const WalkNode node = walk.nodes[at];
      leaves[place] = static_cast<uint32_t>(node);
      nodes[kept] = at, places[kept] = place;
      kept += node >> 32 != 0;
    }
    count = kept;
  }
}

void WalkRows(Walk walk, uint32_t root, size_t rows, uint32_t* leaves) {
  uint32_t nodes[kBlockRows + kAbreast];
  for (size_t row = 0; row < rows; ++row) nodes[row] = root;
  WalkAll<false>(walk, nodes, rows, leaves);
}

void WalkTrees(Walk walk, const uint32_t* roots, size_t trees, uint32_t* leaves) {
  uint32_t nodes[kBlockRows + kAbreast];
  __builtin_memcpy(nodes, roots, trees * sizeof *roots);
  WalkAll<true>(walk, nodes, trees, leaves);
}

template <class T>
constexpr TypedTreeKernels<T> kTyped = {Rank<T>, AddLeaves<T, uint8_t>, AddLeaves<T, uint32_t>};
constexpr TreeKernels kTreeKernels = {kTyped<float>, kTyped<double>, Order,    ToBytes,  TestSet,
                                      Sweep,         SweepLevels,    WalkRows, WalkTrees};

}  // namespace
}  // namespace ot
