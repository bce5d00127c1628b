// All that differs between operating systems. CMakeLists.txt picks the files that implement it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace ot::platform {

size_t PageBytes();
// Zeroed pages, which are not resident until they are written. Throws std::bad_alloc.
std::byte* MapPages(size_t bytes);
// Any run of mapped pages: part of one mapping, or several that lie side by side.
void UnmapPages(std::byte* data, size_t bytes) noexcept;

// Hands malloc's free pages back, where the C library allows. That includes up to `top_bytes` at
// the top of the calling thread's own heap.
void TrimHeap(size_t top_bytes);

// Whether an Arm processor has SDOT. Only the operating system may ask it.
bool HasDotProduct();

// The system's own words for what went wrong, without a full stop.
struct FileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct FileStatus {
  uint64_t number, size;  // no other file on the volume has this number
  int64_t written_ns;
  int64_t changed_ns;  // which also moves with the file's name, links and permissions
};

// Whether another program can rename a file over one that is open, or rename its folder.
extern const bool kOpenFilesCanBeReplaced;
// Whether OpenFile::Advise does anything.
extern const bool kTakesAdvice;

// A file that is open for reading, by any number of threads. Others may delete it. They may also
// write to it, but only on systems where its status shows that at once.
class OpenFile {
 public:
  // The path is as Python's os.fsencode gives it, which is UTF-8 on Windows.
  explicit OpenFile(const std::string& path);
  OpenFile(const OpenFile&) = delete;
  ~OpenFile();

  // Throws FileError unless it is a regular file.
  FileStatus Status() const;
  // The number of bytes that were read, which may be fewer than `length` and is 0 at the end.
  size_t ReadAt(size_t offset, size_t length, void* out) const;
  // Starts to bring a range into the page cache.
  void Advise(size_t offset, size_t length) const noexcept;

 private:
  intptr_t handle_;
};

}  // namespace ot::platform
