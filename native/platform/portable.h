// The instructions of vectors.h, for SSE2 and for processors that have no header of their own.
#pragma once

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace ot {
namespace {

constexpr bool kSignedBytes = false, kShortSums = false;

// Each pair of neighbouring products, summed.
inline Ints PairSums(Shorts a, Shorts b) {
#ifdef __SSE2__
  return Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const auto low = [](Shorts x) { return Ints(Unsigned(x) << 16) >> 16; };
  return low(a) * low(b) + (Ints(a) >> 16) * (Ints(b) >> 16);
#endif
}

template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  const Shorts even = Shorts(UnsignedShorts(b) << 8) >> 8, odd = Shorts(b) >> 8;
  return sums + PairSums(Shorts(a) & 0xff, even) + PairSums(Shorts(UnsignedShorts(a) >> 8), odd);
}

inline Ints Widen(const uint8_t* bytes, float) {
  return __builtin_convertvector(Load<LaneBytes>(bytes), Ints);
}

constexpr size_t kPermutedVectors = 1, kMostVectors = 0;

inline Bytes Narrowed(Ints a, Ints b, Ints c, Ints d) {
  const auto quarter = [](Ints values) {
    values = values < -128 ? -128 : values;
    return __builtin_bit_cast(int32_t,
                              __builtin_convertvector(values > 127 ? 127 : values, LaneBytes));
  };
  return Bytes(Ints{quarter(a), quarter(b), quarter(c), quarter(d)});
}

inline Bytes AreMembers(const uint8_t* bits, Bytes values) {
  Bytes found;
  for (size_t i = 0; i < sizeof found; ++i) {
    const auto value = static_cast<uint8_t>(values[i]);
    found[i] = static_cast<int8_t>(-(bits[value / 8] >> value % 8 & 1));
  }
  return found;
}

inline Bytes Moved(Bytes at, Bytes left, Bytes right, Bytes bins, Bytes threshold) {
  return at ^ ((bins > threshold) & (left ^ right) & (at == left));
}

}  // namespace
}  // namespace ot
