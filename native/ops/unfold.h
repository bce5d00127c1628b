// Lay out the patches of images as the rows of a matrix, to convolve by matrix multiplication.
#pragma once

#include <array>
#include <cstddef>

#include "system/thread_pool.h"

namespace ot {

struct Unfolding {
  size_t images, height, width, channels;
  // Each for the height and the width. `pads` are those at the start.
  std::array<size_t, 2> out, kernel, strides, dilations, pads;
};

// From in[images, height, width, channels] to out[images, out..., channels, kernel...], which is
// the order of a Conv weight's elements.
void Unfold(const Unfolding& shape, const float* in, float* out, ThreadPool* pool);

}  // namespace ot
