// Checked reads from a model's file, or from bytes that stand in for one.
//
// Files are read, never mapped: a mapped file that shrinks kills the process with SIGBUS.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace ot {

struct ReadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class File {
 public:
  // Without `keep_open` the file is opened for each read: a model may have thousands of files.
  File(std::string path, bool keep_open);
  // The caller keeps `data` alive.
  File(std::string name, const std::byte* data, size_t size);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::string& name() const { return name_; }
  size_t size() const { return identity_.size; }

  void CheckRange(size_t offset, size_t length) const;
  void Read(size_t offset, size_t length, void* out) const;
  // Starts to bring a range into the page cache. Best effort.
  void Advise(size_t offset, size_t length) const noexcept;

  bool Changed() const;
  // In nanoseconds. Unlike the modification time, no program can set it back. But it also moves on
  // a chmod, a link or a rename, so only the file's contents can tell whether it was written to.
  int64_t StatusTime() const;
  // Call after a series of reads: if it passes, they all saw the file as it was when opened.
  void CheckUnchanged() const;

  // Totals over all threads.
  uint64_t bytes_read() const { return bytes_read_; }
  double seconds_reading() const { return nanoseconds_ * 1e-9; }

 private:
  struct Identity {
    uint64_t inode = 0, size = 0;
    int64_t modified_s = 0, modified_ns = 0;
    bool operator==(const Identity&) const = default;
  };
  class Handle;

  Identity Identify(int descriptor) const;
  [[noreturn]] void Fail(const std::string& why) const;

  std::string name_;
  Identity identity_;
  int descriptor_ = -1;
  bool in_memory_ = false;
  const std::byte* data_ = nullptr;
  mutable std::atomic<uint64_t> bytes_read_{0}, nanoseconds_{0};
};

}  // namespace ot
