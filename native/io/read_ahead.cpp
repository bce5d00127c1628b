#include "io/read_ahead.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

namespace ot {
namespace {

// Linux cuts one piece of advice down to the device's largest request, commonly 1,280 KiB.
constexpr size_t kAdviceBytes = 1 << 20;
constexpr std::chrono::milliseconds kPause{5};

}  // namespace

ReadAhead::ReadAhead(std::vector<Range> ranges, size_t window_bytes)
    : ranges_(std::move(ranges)), window_bytes_(window_bytes) {
  std::set<const File*> files;
  for (const Range& range : ranges_) {
    range.file->CheckRange(range.offset, range.length);
    files.insert(range.file);
  }
  files_.assign(files.begin(), files.end());
  read_before_ = BytesRead();
  thread_ = std::thread([this] { Run(); });
}

uint64_t ReadAhead::BytesRead() const {
  uint64_t total = 0;
  for (const File* file : files_) total += file->bytes_read();
  return total;
}

void ReadAhead::Run() {
  uint64_t advised = 0;
  for (const Range& range : ranges_) {
    for (size_t done = 0; done < range.length; done += kAdviceBytes) {
      {
        std::unique_lock lock(mutex_);
        while (!stopping_ && advised > BytesRead() - read_before_ + window_bytes_) {
          stop_requested_.wait_for(lock, kPause);
        }
        if (stopping_) return;
      }
      const size_t length = std::min(kAdviceBytes, range.length - done);
      range.file->Advise(range.offset + done, length);
      advised += length;
    }
  }
}

void ReadAhead::Stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_requested_.notify_all();
  if (thread_.joinable()) thread_.join();
}

}  // namespace ot
