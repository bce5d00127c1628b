#include "ops/row_blocks.h"

#include <algorithm>

#include "ops/sizes.h"

namespace ot {

void RowBlocks::Check() const {
  const bool sized = rows > 0 && rows < 1 << 24 && stride < 1 << 24 && block > 0 && block < 1 << 24;
  if (!sized || first >= stride || !columns || columns > stride - first ||
      (bits != 4 && bits != 8)) {
    throw std::invalid_argument("the quantized weight has an unsupported form");
  }
  const size_t shared = DivideUp(rows, block) * stride;
  values.file->CheckRange(values.offset, DivideUp(rows * stride * bits, 8));
  scales.file->CheckRange(scales.offset, shared * sizeof(float));
  if (zeros) zeros->file->CheckRange(zeros->offset, DivideUp(shared * bits, 8));
}

void RowBlocks::CheckUnchanged() const {
  for (const Place& place : {values, scales, zeros.value_or(values)}) place.file->CheckUnchanged();
}

void RowBlocks::Read(const File::Reader& reader, size_t offset, size_t index, size_t count,
                     uint8_t* raw, float* out) const {
  const size_t start = index * bits / 8, odd = bits == 4 ? index % 2 : 0;
  reader.Read(offset + start, DivideUp((index + count) * bits, 8) - start, raw);
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  const auto value = [sign](int stored) { return static_cast<float>((stored ^ sign) - sign); };
  if (bits == 8) {
    for (size_t i = 0; i < count; ++i) out[i] = value(raw[i]);
    return;
  }
  if (odd) *out++ = value(*raw++ >> 4);
  const size_t pairs = (count - odd) / 2;
  for (size_t i = 0; i < pairs; ++i) {
    out[2 * i] = value(raw[i] & 15);
    out[2 * i + 1] = value(raw[i] >> 4);
  }
  if ((count - odd) % 2) out[2 * pairs] = value(raw[pairs] & 15);
}

const float* RowBlocks::Dequantize(size_t row, size_t count, size_t column, size_t width,
                                   Pages& scratch) const {
  scratch.Reserve(ScratchBytes(count, width));
  float* const result = scratch.as<float>();
  float *const own_scales = result + count * width, *const own_zeros = own_scales + width;
  auto* const raw = reinterpret_cast<uint8_t*>(own_zeros + width);
  std::fill_n(own_zeros, width, 0.0f);
  const File::Reader of_values(*values.file), of_scales(*scales.file),
      of_zeros(*zeros.value_or(values).file);
  for (size_t i = 0; i < count; ++i) {
    if (i == 0 || (row + i) % block == 0) {
      const size_t index = (row + i) / block * stride + first + column;
      of_scales.Read(scales.offset + index * sizeof(float), width * sizeof(float), own_scales);
      if (zeros) Read(of_zeros, zeros->offset, index, width, raw, own_zeros);
    }
    float* const line = result + i * width;
    Read(of_values, values.offset, (row + i) * stride + first + column, width, raw, line);
    for (size_t j = 0; j < width; ++j) line[j] = (line[j] - own_zeros[j]) * own_scales[j];
  }
  return result;
}

}  // namespace ot
