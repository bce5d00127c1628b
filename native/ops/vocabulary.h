// Finds a category's code. Any value that is not a category gets the code after the last.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ot {

class Vocabulary {
 public:
  explicit Vocabulary(std::vector<std::string> words);

  int32_t Find(std::string_view text) const { return Find(text.data(), text.size(), false); }
  // For Arrow's layout, in which text i lies between offsets[i] and offsets[i + 1].
  template <class Offset>
  void FindAll(const Offset* offsets, size_t count, std::string_view data, int32_t* codes) const;

 private:
  // A text's first and last eight bytes, which are all of it in the usual case.
  struct Slot {
    uint64_t head, tail;
    uint32_t length;
    int32_t code;
  };

  // With `padded`, eight bytes can be read wherever the text starts.
  static Slot Summary(const char* text, size_t length, bool padded);
  size_t Home(const Slot& summary, const char* text, size_t length) const;
  int32_t Find(const char* text, size_t length, bool padded) const;

  std::vector<std::string> words_;
  std::vector<Slot> slots_;
  int32_t unknown_;
  int shift_;
};

}  // namespace ot
