#include "system/heap.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace ot {

size_t ResidentBytes() {
  char text[128] = {};
  const int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  size_t pages = 0;
  if (read(descriptor, text, sizeof text - 1) > 0) std::sscanf(text, "%*u %zu", &pages);
  close(descriptor);
  return pages * sysconf(_SC_PAGESIZE);
}

void TrimHeap([[maybe_unused]] size_t top_bytes) {
#ifdef __GLIBC__
  // malloc_trim leaves the top of any heap but the main thread's, and free() keeps up to 64 MiB
  // there. Borrowing that memory is the one way to release it without changing malloc's settings
  // for the whole process.
  constexpr size_t kLoanBytes = 512 << 10, kMostBytes = 128 << 20;
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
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

}  // namespace ot
