#include "ops/vocabulary.h"

#include <bit>
#include <cstring>
#include <stdexcept>

namespace ot {
namespace {

// With few collisions, a lookup mispredicts no branch.
constexpr size_t kSlotsPerWord = 8;
constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;

uint64_t Word(const char* text) {
  uint64_t word;
  std::memcpy(&word, text, sizeof word);
  return word;
}

uint64_t Mix(uint64_t hash, uint64_t word) { return (std::rotl(hash, 29) ^ word) * kOdd; }

}  // namespace

Vocabulary::Vocabulary(std::vector<std::string> words) : words_(std::move(words)) {
  if (words_.size() > 1 << 24) throw std::invalid_argument("too many categories");
  unknown_ = static_cast<int32_t>(words_.size());
  slots_.assign(std::bit_ceil(kSlotsPerWord * (words_.size() + 1)), {0, 0, 0, unknown_});
  shift_ = 64 - std::countr_zero(slots_.size());
  for (int32_t code = 0; code < unknown_; ++code) {
    const std::string& word = words_[code];
    Slot slot = Summary(word.data(), word.size(), false);
    size_t at = Home(slot, word.data(), word.size());
    while (slots_[at].code != unknown_) at = (at + 1) & (slots_.size() - 1);
    slot.code = code;
    slots_[at] = slot;
  }
}

inline Vocabulary::Slot Vocabulary::Summary(const char* text, size_t length, bool padded) {
  static_assert(std::endian::native == std::endian::little);
  Slot slot{0, 0, static_cast<uint32_t>(length), 0};
  if (length >= 8 || padded) {
    const size_t head = std::min<size_t>(length, 8);
    const uint64_t mask = (uint64_t{1} << 4 * head << 4 * head) - 1;
    slot.head = Word(text) & mask, slot.tail = Word(text + length - head) & mask;
  } else {
    for (size_t i = 0; i < length; ++i)
      slot.head |= uint64_t{static_cast<uint8_t>(text[i])} << 8 * i;
    slot.tail = slot.head;
  }
  return slot;
}

inline size_t Vocabulary::Home(const Slot& summary, const char* text, size_t length) const {
  uint64_t hash = Mix(length, summary.head);
  for (size_t at = 8; at + 8 < length; at += 8) hash = Mix(hash, Word(text + at));
  return Mix(Mix(hash, summary.tail), 0) >> shift_;
}

int32_t Vocabulary::Find(const char* text, size_t length, bool padded) const {
  const Slot wanted = Summary(text, length, padded);
  for (size_t at = Home(wanted, text, length);; at = (at + 1) & (slots_.size() - 1)) {
    const Slot& slot = slots_[at];
    const bool alike =
        (slot.head == wanted.head) & (slot.tail == wanted.tail) & (slot.length == wanted.length);
    if (slot.code == unknown_ ||
        (alike && (length <= 16 || words_[slot.code] == std::string_view(text, length)))) {
      return slot.code;
    }
  }
}

template <class Offset>
[[gnu::flatten]] void Vocabulary::FindAll(const Offset* offsets, size_t count,
                                          std::string_view data, int32_t* codes) const {
  for (size_t i = 0; i < count; ++i) {
    const size_t start = offsets[i], end = offsets[i + 1];
    if (start > end || end > data.size())
      throw std::invalid_argument("a text is outside its buffer");
    codes[i] = Find(data.data() + start, end - start, start + 8 <= data.size());
  }
}

template void Vocabulary::FindAll(const int32_t*, size_t, std::string_view, int32_t*) const;
template void Vocabulary::FindAll(const int64_t*, size_t, std::string_view, int32_t*) const;

}  // namespace ot
