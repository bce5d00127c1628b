#include "system/buffer_pool.h"

#include <algorithm>

#include "platform/platform.h"
#include "system/pages.h"

namespace ot {
namespace {

size_t WholePages(size_t bytes) {
  static const size_t page = platform::PageBytes();
  return CheckedProduct((std::max<size_t>(bytes, 1) - 1) / page + 1, page);
}

}  // namespace

std::span<std::byte> BufferPool::Take(size_t bytes) {
  bytes = WholePages(bytes);
  std::lock_guard lock(mutex_);
  auto best = idle_.end();
  for (auto each = idle_.begin(); each != idle_.end(); ++each) {
    if (each->second >= bytes && (best == idle_.end() || each->second < best->second)) best = each;
  }
  if (best == idle_.end()) {
    std::byte* data = platform::MapPages(bytes);  // not resident until it is written
    bytes_ += bytes;
    Evict();
    return {data, bytes};
  }
  best->second -= bytes;
  std::byte* data = best->first + best->second;
  if (best->second == 0) idle_.erase(best);
  return {data, bytes};
}

void BufferPool::Give(std::span<std::byte> buffer) {
  std::lock_guard lock(mutex_);
  const auto join_next = [&](auto range) {
    const auto next = std::next(range);
    if (next == idle_.end() || range->first + range->second != next->first) return;
    range->second += next->second;
    idle_.erase(next);
  };
  const auto range = idle_.emplace(buffer.data(), buffer.size()).first;
  join_next(range);
  if (range != idle_.begin()) join_next(std::prev(range));
  Evict();
}

void BufferPool::SetLimit(size_t bytes) {
  std::lock_guard lock(mutex_);
  limit_ = bytes;
  Evict();
}

size_t BufferPool::bytes() const {
  std::lock_guard lock(mutex_);
  return bytes_;
}

void BufferPool::Evict() {
  while (bytes_ > limit_ && !idle_.empty()) {
    const auto smallest = std::ranges::min_element(idle_, {}, [](auto& r) { return r.second; });
    const size_t cut = std::min(smallest->second, WholePages(bytes_ - limit_));
    smallest->second -= cut;
    platform::UnmapPages(smallest->first + smallest->second, cut);
    bytes_ -= cut;
    if (smallest->second == 0) idle_.erase(smallest);
  }
}

}  // namespace ot
