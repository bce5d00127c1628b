// The instructions of vectors.h, for 64-bit Arm.
#pragma once

#include <arm_neon.h>

namespace ot {
namespace {

// Arm multiplies two signed bytes or two unsigned ones, but not one of each.
constexpr bool kSignedBytes = true;

#ifdef __ARM_FEATURE_DOTPROD
constexpr bool kShortSums = false;

template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  return Ints(vdotq_s32(int32x4_t(sums), int8x16_t(b), int8x16_t(a)));
}
#else
constexpr bool kShortSums = true;

template <bool Short>
inline Ints Dot(Ints sums, Ints a, Ints b) {
  const int16x8_t low = vmull_s8(vget_low_s8(int8x16_t(a)), vget_low_s8(int8x16_t(b))),
                  high = vmull_high_s8(int8x16_t(a), int8x16_t(b));
  if (Short) return Ints(vpadalq_s16(int32x4_t(sums), vpaddq_s16(low, high)));
  return sums + Ints(vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)));
}
#endif

inline Ints Widen(const uint8_t* bytes, float) {
  const uint8x8_t four = vreinterpret_u8_u32(vdup_n_u32(Load<uint32_t>(bytes)));
  return Ints(vmovl_u16(vget_low_u16(vmovl_u8(four))));
}

constexpr size_t kPermutedVectors = 4, kMostVectors = 8;

// TBL picks bytes, so an index becomes the numbers of its element's bytes.
inline uint8x16_t PickBytes(const void* table, Unsigned numbers) {
  return vqtbl4q_u8(vld1q_u8_x4(static_cast<const uint8_t*>(table)), uint8x16_t(numbers));
}
inline Floats Permute(const float* table, Ints at) {
  return Floats(PickBytes(table, Unsigned(at & 15) * 0x04040404 + 0x03020100));
}
inline Doubles Permute(const double* table, Longs at) {
  const Unsigned twice = __builtin_shufflevector(Unsigned(at), Unsigned(at), 0, 0, 2, 2) & 7;
  return Doubles(PickBytes(
      table, twice * 0x08080808 + Unsigned{0x03020100, 0x07060504, 0x03020100, 0x07060504}));
}

inline Bytes Narrowed(Ints a, Ints b, Ints c, Ints d) {
  const auto pair = [](Ints x, Ints y) {
    return vqmovn_high_s32(vqmovn_s32(int32x4_t(x)), int32x4_t(y));
  };
  return Bytes(vqmovn_high_s16(vqmovn_s16(pair(a, b)), pair(c, d)));
}

inline Bytes AreMembers(const uint8_t* bits, Bytes values) {
  const uint8x16_t byte = vqtbl2q_u8(vld1q_u8_x2(bits), vshrq_n_u8(uint8x16_t(values), 3));
  return Bytes(vtstq_u8(byte, vshlq_u8(vdupq_n_u8(1), int8x16_t(values & 7))));
}

inline Bytes Moved(Bytes at, Bytes left, Bytes right, Bytes bins, Bytes threshold) {
  const Bytes moves = (bins > threshold) & (at == left);
  return Bytes(vbslq_s8(uint8x16_t(moves), int8x16_t(right), int8x16_t(at)));
}

}  // namespace
}  // namespace ot
