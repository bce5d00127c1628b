// Reads protobuf's wire format from a file, through a small window.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "io/file.h"

namespace ot {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t number, wire_type, value;
  size_t start, body, end;
};

// Every read throws std::invalid_argument if it would pass `end`, which is inside the file.
class WireReader {
 public:
  explicit WireReader(const File& file) : file_(file) {}

  [[gnu::always_inline]] Field FieldAt(size_t at, size_t end) {
    const size_t start = at;
    const uint64_t tag = Varint(at, end);
    uint64_t value = 0, length = 0;
    switch (tag & 7) {
      case kVarint:
        value = Varint(at, end);
        break;
      case kDelimited:
        length = Varint(at, end);
        break;
      case kFixed64:
        length = 8;
        break;
      case kFixed32:
        length = 4;
        break;
      default:
        throw std::invalid_argument("it is not in protobuf format");
    }
    if (length > end - at || tag >> 3 == 0) CutShort();
    return {tag >> 3, tag & 7, value, start, at, at + length};
  }

  // The end of `field`, or of some fields after it that continue its list. A forest has millions.
  size_t SkipList(const Field& field, size_t end) {
    constexpr size_t kLongest = 2 + 127;
    const uint64_t tag = field.number << 3 | field.wire_type;
    if (tag > 127 || field.end < window_start_) return field.end;
    const auto* bytes = reinterpret_cast<const uint8_t*>(window_.data());
    const size_t stop = std::min(window_bytes_, end - window_start_);
    size_t at = field.end - window_start_;
    while (at + kLongest <= stop && bytes[at] == tag) {
      if (field.wire_type == kFixed32) {
        at += 5;
      } else if (field.wire_type == kVarint && (bytes[at + 1] & bytes[at + 2]) < 0x80) {
        at += 2 + bytes[at + 1] / 0x80;
      } else if (field.wire_type == kDelimited && bytes[at + 1] < 0x80) {
        at += 2 + bytes[at + 1];
      } else {
        break;
      }
    }
    return window_start_ + at;
  }

  // These three move `at` past what they read.
  [[gnu::always_inline]] uint64_t Varint(size_t& at, size_t end) {
    if (at < end && ByteAt(at) < 0x80) return ByteAt(at++);
    return LongVarint(at, end);
  }

  template <class T>
  T Fixed(size_t& at, size_t end) {
    static_assert(std::endian::native == std::endian::little);
    T value;
    std::memcpy(&value, Text(at, end, sizeof value).data(), sizeof value);
    return value;
  }

  // Only the start of a long text, which is enough to tell ONNX's own names apart. It is valid
  // until the next read.
  std::string_view Text(size_t& at, size_t end, size_t length) {
    if (length > end - at) CutShort();
    const size_t start = std::exchange(at, at + length), kept = std::min<size_t>(length, 64);
    if (start < window_start_ || start + kept > window_start_ + window_bytes_) MoveWindow(start);
    return {window_.data() + (start - window_start_), kept};
  }

  std::string Name(Field field) {
    return std::string(Text(field.body, field.end, field.end - field.body));
  }

  uint8_t ByteAt(size_t at) {
    if (at - window_start_ >= window_bytes_) MoveWindow(at);
    return static_cast<uint8_t>(window_[at - window_start_]);
  }

 private:
  uint64_t LongVarint(size_t& at, size_t end) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && at < end; shift += 7) {
      const uint8_t byte = ByteAt(at++);
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    CutShort();
  }

  [[gnu::noinline]] void MoveWindow(size_t at) {
    window_start_ = at;
    window_bytes_ = std::min(window_.size(), file_.size() - at);
    file_.Read(at, window_bytes_, window_.data());
  }

  [[noreturn]] static void CutShort() {
    throw std::invalid_argument("it is cut short, or not in protobuf format");
  }

  const File& file_;
  std::array<char, 8192> window_;
  size_t window_start_ = 0, window_bytes_ = 0;
};

}  // namespace ot
