// The vector types of the instruction set being compiled for, and its header of instructions.
//
// Each of those headers defines what GCC's vector extensions cannot say, or say slowly:
//   kSignedBytes      whether Dot takes signed bytes on the left, and not unsigned ones
//   kShortSums        whether Dot<true> is faster than Dot<false>
//   Dot<Short>        adds to each sum the products of its four bytes of `a` and signed ones of
//   `b`.
//                     With Short, the sum of two neighbouring products must fit 16 bits.
//   Widen             a vector of bytes, each as an index as wide as a float or a double
//   Permute           table[index], for a table of kPermutedVectors vectors. Tables of up to
//                     kMostVectors are worth several.
//   Narrowed          four vectors of integers as one of bytes, with saturation
//   AreMembers        -1 for each byte whose bit is set among the 256
//   Moved             `right` where bins > threshold and at == left, else `at`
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

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Doubles = double __attribute__((vector_size(4 * kLanes)));
using Longs = int64_t __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Unsigned = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(4 * kLanes)));
using Bytes = int8_t __attribute__((vector_size(4 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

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

}  // namespace
}  // namespace ot

#if defined(__AVX512F__)
#include "platform/avx512.h"
#elif defined(__AVX2__)
#include "platform/avx2.h"
#elif defined(__aarch64__)
#include "platform/neon.h"
#else
#include "platform/portable.h"
#endif

namespace ot {
namespace {

// Whether DotLane is one instruction.
#ifdef __ARM_FEATURE_DOTPROD
constexpr bool kDotsByLane = true;
#else
constexpr bool kDotsByLane = false;
#endif

// As Dot, with one lane of `a` in the place of all.
template <int Lane>
inline Ints DotLane(Ints sums, Ints a, Ints b) {
#ifdef __ARM_FEATURE_DOTPROD
  return Ints(vdotq_laneq_s32(int32x4_t(sums), int8x16_t(b), int8x16_t(a), Lane));
#else
  return Dot<false>(sums, a[Lane] + Ints{}, b);
#endif
}

}  // namespace
}  // namespace ot
