// What posix.cpp needs from linux.cpp or macos.cpp.
#pragma once

#include <sys/stat.h>

#include "platform/platform.h"

namespace ot::platform {

timespec WrittenAt(const struct stat& status);
timespec ChangedAt(const struct stat& status);
// These buffers are written from end to end, so page faults are most of their cost.
void PreferHugePages(void* data, size_t bytes);

}  // namespace ot::platform
