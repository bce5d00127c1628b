// Fetching the next piece of a weight at an even pace, so that memory and arithmetic overlap.
#pragma once

#include "kernels/product_kernels.h"

namespace ot {
namespace {

class Prefetcher {
 public:
  Prefetcher(Upcoming upcoming, size_t steps)
      : next_(upcoming.address), due_(next_), step_((upcoming.bytes + steps - 1) / steps) {}

  [[gnu::always_inline]] void Step() {
    for (due_ += step_; next_ < due_; next_ += kLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    }
  }

 private:
  static constexpr size_t kLineBytes = 64;
  uintptr_t next_, due_;
  size_t step_;
};

}  // namespace
}  // namespace ot
