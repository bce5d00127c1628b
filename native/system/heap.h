// The process's resident size, and the part of it that malloc keeps without using.
#pragma once

#include <cstddef>

namespace ot {

// 0 where the system does not say.
size_t ResidentBytes();

// Hands malloc's free pages back, where the C library allows. That includes up to `top_bytes` at
// the top of the calling thread's own heap.
void TrimHeap(size_t top_bytes);

}  // namespace ot
