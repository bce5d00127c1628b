#include <fcntl.h>
#include <malloc/malloc.h>
#include <sys/sysctl.h>

#include <algorithm>
#include <climits>

#include "platform/posix.h"

namespace ot::platform {

timespec WrittenAt(const struct stat& status) { return status.st_mtimespec; }
timespec ChangedAt(const struct stat& status) { return status.st_ctimespec; }

void PreferHugePages(void*, size_t) {}

void OpenFile::Advise(size_t offset, size_t length) const noexcept {
  radvisory range{static_cast<off_t>(offset), static_cast<int>(std::min<size_t>(length, INT_MAX))};
  fcntl(handle_, F_RDADVISE, &range);
}

// No zone means all zones, and no goal means as much as they can give.
void TrimHeap(size_t) { malloc_zone_pressure_relief(nullptr, 0); }

bool HasDotProduct() {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present;
}

}  // namespace ot::platform
