// Waiting for another thread without the operating system.
#pragma once

namespace ot::platform {

// One turn of a waiting loop, which leaves the core to its other hardware thread.
inline void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace ot::platform
