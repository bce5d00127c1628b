// A thread that brings weights into the page cache shortly before they are read.
//
// The page cache is the kernel's to reclaim, so this adds nothing to the resident size.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "io/file.h"

namespace ot {

struct Range {
  const File* file;
  size_t offset, length;
};

class ReadAhead {
 public:
  // `ranges` come in the order in which they will be read; their files outlive this object.
  // The thread keeps at most `window_bytes` ahead of what has been read from those files.
  ReadAhead(std::vector<Range> ranges, size_t window_bytes);
  ~ReadAhead() { Stop(); }

  void Stop();

 private:
  void Run();
  uint64_t BytesRead() const;

  std::vector<Range> ranges_;
  std::vector<const File*> files_;
  size_t window_bytes_;
  uint64_t read_before_;
  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ot
