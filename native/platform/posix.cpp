#include "platform/posix.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>

namespace ot::platform {
namespace {

// macOS refuses a read of more than INT_MAX bytes.
constexpr size_t kLongestRead = 1 << 30;

[[noreturn]] void Fail() { throw FileError(std::generic_category().message(errno)); }

int64_t Nanoseconds(timespec time) {
  // Unsigned, since a file's time may be set to any year.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

const bool kOpenFilesCanBeReplaced = true, kTakesAdvice = true;

size_t PageBytes() { return sysconf(_SC_PAGESIZE); }

std::byte* MapPages(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  PreferHugePages(data, bytes);
  return static_cast<std::byte*>(data);
}

void UnmapPages(std::byte* data, size_t bytes) noexcept { munmap(data, bytes); }

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
OpenFile::OpenFile(const std::string& path)
    : handle_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (handle_ < 0) Fail();
}

OpenFile::~OpenFile() { close(handle_); }

FileStatus OpenFile::Status() const {
  struct stat status;
  if (fstat(handle_, &status) != 0) Fail();
  if (!S_ISREG(status.st_mode)) throw FileError("it is not a regular file");
  return {status.st_ino, static_cast<uint64_t>(status.st_size), Nanoseconds(WrittenAt(status)),
          Nanoseconds(ChangedAt(status))};
}

size_t OpenFile::ReadAt(size_t offset, size_t length, void* out) const {
  for (;;) {
    const ssize_t got = pread(handle_, out, std::min(length, kLongestRead), offset);
    if (got >= 0) return got;
    if (errno != EINTR) Fail();
  }
}

}  // namespace ot::platform
