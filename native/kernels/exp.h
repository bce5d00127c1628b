// The exponential of a vector.
#pragma once

#include "kernels/vector.h"

namespace ot {
namespace {

constexpr float kMinusInfinity = -__builtin_inff();

// exp(x) for x <= 0, to about 2e-7. NaN stays NaN, and what would be subnormal becomes 0.
inline Floats Exp(Floats x) {
  constexpr float kRound = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  const Floats shifted = x * 1.44269504f + kRound, power = shifted - kRound;
  // ln 2 in two parts; the first has few enough bits for its product to be exact.
  const Floats r = x - power * 0.693359375f + power * 2.12194440e-4f;
  Floats series = Splat(1.0f / 720);
  series = series * r + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;
  const Ints exponent = (((__builtin_bit_cast(Ints, shifted) & 0xff) + 127) & 0xff) << 23;
  return x < -87.0f ? Floats{} : series * __builtin_bit_cast(Floats, exponent);
}

}  // namespace
}  // namespace ot
