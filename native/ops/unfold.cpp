#include "ops/unfold.h"

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"

namespace ot {

void Unfold(const Unfolding& shape, const float* in, float* out, ThreadPool* pool) {
  const size_t taps = shape.kernel[0] * shape.kernel[1], channels = shape.channels;
  if (channels == 0 || shape.images * shape.out[0] * shape.out[1] == 0) return;
  const auto unfold_line = [&](size_t line, size_t) {
    std::vector<float> patch(taps * channels);
    const size_t image = line / shape.out[0];
    for (size_t at = 0; at < shape.out[1]; ++at) {
      float* const own = out + (line * shape.out[1] + at) * patch.size();
      float* const lines = taps == 1 ? own : patch.data();
      for (size_t tap = 0; tap < taps; ++tap) {
        // In the padding before the image, these wrap around to beyond its end.
        const size_t y = line % shape.out[0] * shape.strides[0] +
                         tap / shape.kernel[1] * shape.dilations[0] - shape.pads[0];
        const size_t x =
            at * shape.strides[1] + tap % shape.kernel[1] * shape.dilations[1] - shape.pads[1];
        if (y < shape.height && x < shape.width) {
          const float* pixel = in + ((image * shape.height + y) * shape.width + x) * channels;
          std::copy_n(pixel, channels, lines + tap * channels);
        } else {
          std::fill_n(lines + tap * channels, channels, 0.0f);
        }
      }
      if (taps > 1) BestKernels().transpose(lines, channels, taps, channels, own, taps);
    }
  };
  const size_t lines = shape.images * shape.out[0];
  if (pool) return pool->ForEach(lines, unfold_line);
  for (size_t line = 0; line < lines; ++line) unfold_line(line, 0);
}

}  // namespace ot
