// Conversions to float32. These are plain loops that the compiler vectorizes.
#pragma once

#include "kernels/kernels.h"
#include "kernels/vector.h"

namespace ot {
namespace {

inline float FromFloat16(uint16_t half) {
  const uint32_t magnitude = half & 0x7fffu, sign = (half & 0x8000u) << 16;
  // Subnormals go through an integer, so the result does not depend on flush-to-zero modes.
  const uint32_t subnormal =
      __builtin_bit_cast(uint32_t, static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24f);
  const uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00u ? 224u : 112u) << 23);
  const uint32_t is_subnormal = -static_cast<uint32_t>(magnitude < 0x400u);
  return __builtin_bit_cast(float, sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

template <class Stored, class Convert>
void WidenEach(const void* in, size_t count, float* __restrict out, Convert convert) {
  const char* bytes = static_cast<const char*>(in);
  for (size_t i = 0; i < count; ++i) out[i] = convert(Load<Stored>(bytes + i * sizeof(Stored)));
}

void ToFloat32(const void* in, Storage storage, size_t count, float* out) {
  const auto cast = [](auto value) { return static_cast<float>(value); };
  switch (storage) {
    case Storage::kFloat32:
      return WidenEach<float>(in, count, out, cast);
    case Storage::kUint8:
      return WidenEach<uint8_t>(in, count, out, cast);
    case Storage::kInt8:
      return WidenEach<int8_t>(in, count, out, cast);
    case Storage::kFloat16:
      return WidenEach<uint16_t>(in, count, out, [](uint16_t bits) { return FromFloat16(bits); });
    case Storage::kBfloat16:
      return WidenEach<uint16_t>(
          in, count, out, [](uint32_t bits) { return __builtin_bit_cast(float, bits << 16); });
  }
}

bool RoundDoubles(const void* doubles, size_t count, float bound, float* __restrict out) {
  const char* bytes = static_cast<const char*>(doubles);
  int32_t large = 0;
  for (size_t i = 0; i < count; ++i) {
    const float value = static_cast<float>(Load<double>(bytes + i * sizeof(double)));
    out[i] = value;
    large |= __builtin_fabsf(value) >= bound;
  }
  return !large;
}

void ScaleColumns(const float* in, size_t rows, size_t columns, const float* offsets,
                  const float* scales, float* __restrict out) {
  for (size_t row = 0; row < rows; ++row, in += columns, out += columns) {
    for (size_t i = 0; i < columns; ++i) out[i] = (in[i] - offsets[i]) * scales[i];
  }
}

}  // namespace
}  // namespace ot
