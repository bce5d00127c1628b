#include "io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <system_error>
#include <utility>

namespace ot {
namespace {

std::string LastError() { return std::generic_category().message(errno); }

}  // namespace

// The file's own descriptor if it keeps one, else one that lasts as long as the handle.
class File::Handle {
 public:
  explicit Handle(const File& file) : descriptor_(file.descriptor_), owned_(descriptor_ < 0) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    if (owned_) descriptor_ = open(file.name_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor_ < 0) file.Fail(LastError());
  }
  Handle(const Handle&) = delete;
  ~Handle() {
    if (owned_) close(descriptor_);
  }
  int get() const { return descriptor_; }
  int Release() {
    owned_ = false;
    return descriptor_;
  }

 private:
  int descriptor_;
  bool owned_;
};

File::File(std::string path, bool keep_open) : name_(std::move(path)) {
  if (name_.find('\0') != std::string::npos) Fail("its name holds a NUL character");
  Handle handle(*this);
  identity_ = Identify(handle.get());
  if (keep_open) descriptor_ = handle.Release();
}

File::File(std::string name, const std::byte* data, size_t size)
    : name_(std::move(name)), in_memory_(true), data_(data) {
  identity_.size = size;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::Fail(const std::string& why) const {
  throw ReadError("Cannot read '" + name_ + "': " + why + ".");
}

File::Identity File::Identify(int descriptor) const {
  struct stat status;
  if (fstat(descriptor, &status) != 0) Fail(LastError());
  if (!S_ISREG(status.st_mode)) Fail("it is not a regular file");
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  return {status.st_ino, static_cast<uint64_t>(status.st_size), modified.tv_sec, modified.tv_nsec};
}

void File::CheckRange(size_t offset, size_t length) const {
  if (offset > size() || length > size() - offset) {
    Fail(std::to_string(length) + " bytes are expected at offset " + std::to_string(offset) +
         ", but it ends after " + std::to_string(size()));
  }
}

void File::Read(size_t offset, size_t length, void* out) const {
  CheckRange(offset, length);
  if (length == 0) return;
  if (in_memory_) {
    std::memcpy(out, data_ + offset, length);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  Handle handle(*this);
  for (size_t done = 0; done < length;) {
    const ssize_t got =
        pread(handle.get(), static_cast<char*>(out) + done, length - done, offset + done);
    if (got == 0) Fail("it was truncated while in use");
    if (got < 0 && errno != EINTR) Fail(LastError());
    if (got > 0) done += got;
  }
  bytes_read_ += length;
  nanoseconds_ += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
}

void File::Advise(size_t offset, size_t length) const noexcept {
  if (in_memory_) return;
  try {
    Handle handle(*this);
#ifdef __APPLE__
    radvisory range{static_cast<off_t>(offset), static_cast<int>(length)};
    fcntl(handle.get(), F_RDADVISE, &range);
#else
    posix_fadvise(handle.get(), offset, length, POSIX_FADV_WILLNEED);
#endif
  } catch (const std::exception&) {
    // The read that follows reports it.
  }
}

bool File::Changed() const {
  try {
    return !in_memory_ && Identify(Handle(*this).get()) != identity_;
  } catch (const ReadError&) {
    return true;
  }
}

int64_t File::StatusTime() const {
  if (in_memory_) return 0;
  struct stat status;
  if (fstat(Handle(*this).get(), &status) != 0) Fail(LastError());
#ifdef __APPLE__
  const timespec time = status.st_ctimespec;
#else
  const timespec time = status.st_ctim;
#endif
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

void File::CheckUnchanged() const {
  if (Changed()) Fail("it was changed while in use");
}

}  // namespace ot
