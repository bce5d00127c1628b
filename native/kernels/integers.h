// What the kernels of quantized activations and weights share.
#pragma once

#include "kernels/vector.h"

namespace ot {
namespace {

constexpr size_t kIntegerColumns = 2 * kLanes;
// The bytes of a panel that hold one group for each column.
constexpr size_t kGroupBytes = 4 * kIntegerColumns;

// What an unsigned byte is stored short by, and so its zero too.
constexpr int32_t kShortBy = kSignedBytes ? 128 : 0;

inline Ints SplatInt(int32_t value) { return value + Ints{}; }
inline Floats ToFloats(Ints values) { return __builtin_convertvector(values, Floats); }

}  // namespace
}  // namespace ot
