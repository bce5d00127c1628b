// Scratch memory for a call that has no thread pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace ot {

// It starts at a cache line, and is not initialized.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : memory_(new std::byte[bytes + kLineBytes]) {}

  std::byte* data() const {
    return memory_.get() + -reinterpret_cast<uintptr_t>(memory_.get()) % kLineBytes;
  }

 private:
  static constexpr size_t kLineBytes = 64;
  std::unique_ptr<std::byte[]> memory_;
};

}  // namespace ot
