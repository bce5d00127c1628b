// Reads a node's attributes where they lie in the model's file, one value at a time.
#pragma once

#include <bit>
#include <map>
#include <string_view>
#include <vector>

#include "io/wire.h"

namespace ot {

// The list of values in an attribute, or in its tensor.
struct ValueList {
  enum class Encoding { kVarint, kByte, kFloat, kDouble, kText, kOther };
  // Where the next value is. A copy of this is enough to come back to it.
  struct Place {
    size_t at = 0, packed_end = 0;
  };

  Place first;
  size_t end = 0;
  uint64_t field = 0;
  Encoding encoding = Encoding::kVarint;
  uint64_t tensor_type = 0;  // TensorProto.DataType, or 0 if it is no tensor
};

struct Attribute {
  Field field;
  ValueList values;
  uint64_t type = 0;     // AttributeProto.AttributeType
  bool is_plain = true;  // false if it refers to another attribute, or to external data
};

struct NodeFields {
  std::string op_type, domain;
  std::multimap<std::string, Attribute, std::less<>> attributes;
};

NodeFields ReadNode(WireReader& reader, size_t start, size_t end);

// Whether this attribute of a tree ensemble grows with its trees.
bool IsTreeTable(std::string_view name);

class ValueCursor {
 public:
  ValueCursor(const File& file, const ValueList& list)
      : place(list.first),
        reader_(file),
        list_(list),
        tag_(list.field << 3 | WireTypeOf(list.encoding)) {}

  bool AtEnd() { return place.at >= place.packed_end && !AtTag() && !Seek(); }

  // These throw std::invalid_argument past the end of the list.
  int64_t Integer() {
    const size_t end = Enter();
    const bool is_byte = list_.encoding == Encoding::kByte;
    return static_cast<int64_t>(is_byte ? reader_.Fixed<uint8_t>(place.at, end)
                                        : reader_.Varint(place.at, end));
  }

  double Real() {
    const size_t end = Enter();
    return list_.encoding == Encoding::kDouble ? reader_.Fixed<double>(place.at, end)
                                               : reader_.Fixed<float>(place.at, end);
  }

  // Valid until the next call. A long text is cut.
  std::string_view Word() {
    const size_t end = Enter();
    const size_t length = reader_.Varint(place.at, end);
    return reader_.Text(place.at, end, length);
  }

  ValueList::Place place;

 private:
  using Encoding = ValueList::Encoding;

  static WireType WireTypeOf(Encoding encoding) {
    if (encoding == Encoding::kText || encoding == Encoding::kByte) return kDelimited;
    return encoding == Encoding::kFloat    ? kFixed32
           : encoding == Encoding::kDouble ? kFixed64
                                           : kVarint;
  }

  // Attributes are not packed, so as a rule each value has the same one-byte tag before it.
  bool AtTag() {
    return place.at < list_.end && reader_.ByteAt(place.at) == tag_ &&
           list_.encoding != Encoding::kByte;
  }

  // Goes to the next value, and returns where that must end.
  size_t Enter() {
    if (place.at < place.packed_end) return place.packed_end;
    if (AtTag()) return ++place.at, list_.end;
    if (!Seek()) throw std::invalid_argument("its lists differ in length");
    return place.packed_end;
  }

  // Skips other fields. A value with a tag of its own is then read like a packed run of one.
  bool Seek();

  WireReader reader_;
  ValueList list_;
  uint64_t tag_;
};

}  // namespace ot
