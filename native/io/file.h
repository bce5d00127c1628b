// Checked reads from a model's file, or from bytes that stand in for one.
//
// Files are read, never mapped: a mapped file that shrinks kills the process with SIGBUS.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "platform/platform.h"

namespace ot {

struct ReadError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class File {
 public:
  // A series of reads, for which a file that is not kept open is opened once.
  class Reader {
   public:
    explicit Reader(const File& file);
    void Read(size_t offset, size_t length, void* out) const;
    // Starts to bring a range into the page cache. Best effort.
    void Advise(size_t offset, size_t length) const noexcept;

   private:
    const File& file_;
    std::shared_ptr<const platform::OpenFile> open_;  // null for bytes in memory
  };

  // Brackets a piece of work with BeginUse and EndUse.
  class Use {
   public:
    explicit Use(const File& file) : file_(file) { file.BeginUse(); }
    Use(const Use&) = delete;
    ~Use() { file_.EndUse(); }

   private:
    const File& file_;
  };

  // A model may have thousands of files, so not all can be kept open. Where an open file stands in
  // the way of its owner, none is, and a file stays open only from a read to the end of its uses.
  File(std::string path, bool keep_open);
  // The caller keeps `data` alive.
  File(std::string name, const std::byte* data, size_t size);
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const { return name_; }
  size_t size() const { return opened_as_.size; }

  void BeginUse() const;
  void EndUse() const;

  void CheckRange(size_t offset, size_t length) const;
  // Each as a Reader's.
  void Read(size_t offset, size_t length, void* out) const;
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
  std::shared_ptr<const platform::OpenFile> Open() const;
  platform::FileStatus Status() const;
  bool IsAsOpened(const platform::FileStatus& status) const;
  [[noreturn]] void Fail(const std::string& why) const;

  std::string name_;
  platform::FileStatus opened_as_{};
  std::shared_ptr<const platform::OpenFile> kept_;
  mutable std::mutex uses_lock_;
  mutable size_t uses_ = 0;
  mutable std::shared_ptr<const platform::OpenFile> used_;
  bool in_memory_ = false;
  const std::byte* data_ = nullptr;
  mutable std::atomic<uint64_t> bytes_read_{0}, nanoseconds_{0};
};

}  // namespace ot
