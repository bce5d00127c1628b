// Arithmetic without subnormal results, each of which costs an x86 processor over 100 cycles.
#pragma once

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

namespace ot::platform {

// While this lasts, the thread's subnormal results are zero. Subnormal operands still compare as
// they are. Arm's processors take no longer for them, and are left as they are.
class FlushToZero {
 public:
  FlushToZero(const FlushToZero&) = delete;
#ifdef __SSE2__
  FlushToZero() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#else
  FlushToZero() {}
#endif
};

}  // namespace ot::platform
