#include "system/pages.h"

#include <sys/mman.h>

#include <new>
#include <stdexcept>
#include <utility>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace ot {

Pages::Pages(size_t bytes) {
  if (bytes == 0) return;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  // These buffers are written once from end to end, so page faults are most of their cost.
  madvise(data, bytes, MADV_HUGEPAGE);
#endif
  data_ = data;
  bytes_ = bytes;
}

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

void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

size_t CheckedProduct(size_t a, size_t b) {
  size_t product;
  if (__builtin_mul_overflow(a, b, &product)) throw std::overflow_error("a size overflows");
  return product;
}

}  // namespace ot
