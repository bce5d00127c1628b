#include "system/pages.h"

#include <stdexcept>
#include <utility>

#include "platform/platform.h"

namespace ot {

Pages::Pages(size_t bytes) : data_(bytes ? platform::MapPages(bytes) : nullptr), bytes_(bytes) {}

Pages::Pages(Pages&& other) noexcept { *this = std::move(other); }

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Pages::~Pages() {
  if (data_) platform::UnmapPages(data_, bytes_);
}

void Pages::Reserve(size_t bytes) {
  if (bytes > bytes_) *this = Pages(bytes);
}

size_t CheckedProduct(size_t a, size_t b) {
  size_t product;
  if (__builtin_mul_overflow(a, b, &product)) throw std::overflow_error("a size overflows");
  return product;
}

}  // namespace ot
