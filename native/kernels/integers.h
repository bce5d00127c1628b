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

// Of each eight bytes, the even ones and then the odd ones. That is how masking eight stored 4-bit
// values gives them, so a weight needs no shuffling.
inline void PutEvensFirst(uint8_t* bytes, size_t count) {
  for (size_t i = 0; i < count; i += 8) {
    auto eight = Load<uint64_t>(bytes + i);
    uint64_t change = (eight ^ eight >> 8) & 0x0000ff000000ff00;
    eight ^= change ^ change << 8;
    change = (eight ^ eight >> 16) & 0x00000000ffff0000;
    Store(bytes + i, eight ^ change ^ change << 16);
  }
}

}  // namespace
}  // namespace ot
