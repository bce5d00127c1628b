#include "ops/blocks.h"

#include <algorithm>
#include <bit>

#include "kernels/product_kernels.h"

namespace ot {
namespace {

size_t ScaleBytes(const BlockMatrix& matrix) {
  return matrix.scale_storage == Storage::kFloat32 ? 4 : 2;
}

size_t ZeroBytes(const BlockMatrix& matrix) {
  const size_t blocks = matrix.blocks();
  return matrix.float_zeros ? blocks * ScaleBytes(matrix) : (blocks * matrix.bits + 7) / 8;
}

}  // namespace

void BlockMatrix::Check() const {
  const bool floats = scale_storage == Storage::kFloat32 || scale_storage == Storage::kFloat16;
  const bool sized = depth > 0 && depth < 1 << 24 && columns > 0 && block >= 16 && block < 1 << 24;
  if (!floats || !sized || (bits != 4 && bits != 8) || !std::has_single_bit(block)) {
    throw std::invalid_argument("the quantized weight has an unsupported form");
  }
  values.file->CheckRange(values.offset, CheckedProduct(columns, blocks() * block * bits / 8));
  scales.file->CheckRange(scales.offset, columns * blocks() * ScaleBytes(*this));
  if (zeros) zeros->file->CheckRange(zeros->offset, columns * ZeroBytes(*this));
}

void BlockMatrix::CheckUnchanged() const {
  for (const Place& place : {values, scales, zeros.value_or(values)}) place.file->CheckUnchanged();
}

size_t BlockMatrix::ScratchBytes(size_t count) const {
  return count * blocks() * (2 * sizeof(float) + block + block / 2);
}

BlockMatrix::Columns BlockMatrix::Read(size_t first, size_t count, const Kernels& kernels,
                                       std::byte* scratch) const {
  const size_t each = blocks(), all = count * each;
  float* const own_scales = reinterpret_cast<float*>(scratch);
  float* const own_zeros = own_scales + all;
  uint8_t* const bytes = reinterpret_cast<uint8_t*>(own_zeros + all);
  uint8_t* const raw = bytes + all * block;
  const auto read = [&](const Place& place, size_t column_bytes, uint8_t* to) {
    place.file->Read(place.offset + first * column_bytes, count * column_bytes, to);
  };
  read(scales, each * ScaleBytes(*this), raw);
  kernels.to_float32(raw, scale_storage, all, own_scales);
  if (zeros) read(*zeros, ZeroBytes(*this), raw);
  if (!zeros) {
    std::fill_n(own_zeros, all, static_cast<float>(1 << (bits - 1)));
  } else if (float_zeros || bits == 8) {
    kernels.to_float32(raw, float_zeros ? scale_storage : Storage::kUint8, all, own_zeros);
  } else {
    for (size_t column = 0; column < count; ++column) {
      const uint8_t* packed = raw + column * ZeroBytes(*this);
      for (size_t i = 0; i < each; ++i)
        own_zeros[column * each + i] = packed[i / 2] >> i % 2 * 4 & 15;
    }
  }
  read(values, each * block * bits / 8, bits == 8 ? bytes : raw);
  if (bits == 4) kernels.products->split_nibbles(raw, all * block / 2, bytes);
  return {bytes, own_scales, own_zeros};
}

}  // namespace ot
