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

}  // namespace
}  // namespace ot
