#include <fcntl.h>
#include <malloc.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "platform/posix.h"

namespace ot::platform {

timespec WrittenAt(const struct stat& status) { return status.st_mtim; }
timespec ChangedAt(const struct stat& status) { return status.st_ctim; }

void PreferHugePages(void* data, size_t bytes) { madvise(data, bytes, MADV_HUGEPAGE); }

void OpenFile::Advise(size_t offset, size_t length) const noexcept {
  posix_fadvise(handle_, offset, length, POSIX_FADV_WILLNEED);
}

void TrimHeap([[maybe_unused]] size_t top_bytes) {
#ifdef __GLIBC__
  // malloc_trim leaves the top of any heap but the main thread's, and free() keeps up to 64 MiB
  // there. Borrowing that memory is the one way to release it without changing malloc's settings
  // for the whole process.
  constexpr size_t kLoanBytes = 512 << 10, kMostBytes = 128 << 20;
  const uintptr_t page = PageBytes();
  std::vector<void*> loans(std::min(top_bytes, kMostBytes) / kLoanBytes);
  for (void*& loan : loans) {
    if (!(loan = std::malloc(kLoanBytes))) break;
    const auto start = reinterpret_cast<uintptr_t>(loan);
    const uintptr_t first = (start + page - 1) / page * page;
    madvise(reinterpret_cast<void*>(first), (start + kLoanBytes - first) / page * page,
            MADV_DONTNEED);
  }
  for (void* loan : loans) std::free(loan);
  malloc_trim(0);
#endif
}

bool HasDotProduct() {
#ifdef __aarch64__
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

}  // namespace ot::platform
