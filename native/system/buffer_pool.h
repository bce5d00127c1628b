// Buffers for tensors, reused without the holes of malloc or the page faults of mmap.
//
// Idle pages are joined and split to fit any size. Where none fit, new ones are mapped and idle
// ones unmapped, so fragmentation costs time but never memory.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>

namespace ot {

class BufferPool {
 public:
  BufferPool() = default;
  BufferPool(const BufferPool&) = delete;
  ~BufferPool() { SetLimit(0); }

  std::span<std::byte> Take(size_t bytes);
  void Give(std::span<std::byte> buffer);

  // Idle pages are unmapped while the pool would hold more than this in all.
  void SetLimit(size_t bytes);
  // In use and idle.
  size_t bytes() const;

 private:
  void Evict();

  mutable std::mutex mutex_;
  std::map<std::byte*, size_t> idle_;
  size_t limit_ = 0, bytes_ = 0;
};

}  // namespace ot
