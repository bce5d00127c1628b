#include "ops/unfold.h"

#include <algorithm>
#include <vector>

#include "kernels/kernels.h"

namespace ot {

void Unfold(const Unfolding& shape, const float* in, float* out) {
  const size_t taps = shape.kernel[0] * shape.kernel[1], channels = shape.channels;
  if (channels == 0 || shape.images * shape.out[0] * shape.out[1] == 0) return;
  std::vector<float> patch(taps * channels);
  for (size_t image = 0; image < shape.images; ++image) {
    for (size_t at = 0; at < shape.out[0] * shape.out[1]; ++at, out += patch.size()) {
      float* const lines = taps == 1 ? out : patch.data();
      for (size_t tap = 0; tap < taps; ++tap) {
        // In the padding before the image, these wrap around to beyond its end.
        const size_t y = at / shape.out[1] * shape.strides[0] +
                         tap / shape.kernel[1] * shape.dilations[0] - shape.pads[0];
        const size_t x = at % shape.out[1] * shape.strides[1] +
                         tap % shape.kernel[1] * shape.dilations[1] - shape.pads[1];
        if (y < shape.height && x < shape.width) {
          const float* pixel = in + ((image * shape.height + y) * shape.width + x) * channels;
          std::copy_n(pixel, channels, lines + tap * channels);
        } else {
          std::fill_n(lines + tap * channels, channels, 0.0f);
        }
      }
      if (taps > 1) BestKernels().transpose(lines, channels, taps, channels, out, taps);
    }
  }
}

}  // namespace ot
