#include "system/pages.h"

#include <sys/mman.h>

#include <new>
#include <stdexcept>
#include <utility>

namespace ot {

std::byte* MapPages(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // These buffers are written from end to end, so page faults are most of their cost.
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return static_cast<std::byte*>(data);
}

Pages::Pages(size_t bytes) : data_(bytes ? MapPages(bytes) : nullptr), bytes_(bytes) {}

Pages::Pages(Pages&& other) noexcept { *this = std::move(other); }

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Pages::~Pages() {
  if (data_) munmap(data_, bytes_);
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
