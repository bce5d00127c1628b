// Memory taken from the operating system directly, so that freeing it lowers the resident size.
#pragma once

#include <cstddef>

namespace ot {

class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t bytes);
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data_);
  }
  size_t bytes() const { return bytes_; }

  // Makes room for `bytes`. The contents are lost if it has to grow.
  void Reserve(size_t bytes);

 private:
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

// a * b, or std::overflow_error.
size_t CheckedProduct(size_t a, size_t b);

}  // namespace ot
