#include "io/attributes.h"

namespace ot {
namespace {

using Encoding = ValueList::Encoding;

// All numbers are from onnx.proto.
constexpr uint64_t kOpType = 4, kAttribute = 5, kDomain = 7;
constexpr uint64_t kName = 1, kTensor = 5, kFloats = 7, kInts = 8, kStrings = 9, kType = 20,
                   kReference = 21;
constexpr uint64_t kFloatsType = 6, kStringsType = 8;
constexpr uint64_t kDataType = 2, kFloatData = 4, kInt32Data = 5, kRawData = 9, kDoubleData = 10,
                   kDataLocation = 14;
constexpr uint64_t kFloat = 1, kUint8 = 2, kDouble = 11;

void ReadTensor(WireReader& reader, const Field& tensor, Attribute& attribute) {
  ValueList list{{tensor.body, 0}, tensor.end};
  bool raw = false;
  for (size_t at = tensor.body; at < tensor.end;) {
    const Field field = reader.FieldAt(at, tensor.end);
    at = field.end;
    if (field.number == kDataType) list.tensor_type = field.value;
    if (field.number == kDataLocation && field.value) attribute.is_plain = false;
    raw = raw || field.number == kRawData;
  }
  const uint64_t type = list.tensor_type;
  list.field = raw               ? kRawData
               : type == kFloat  ? kFloatData
               : type == kDouble ? kDoubleData
                                 : kInt32Data;
  list.encoding = type == kFloat    ? Encoding::kFloat
                  : type == kDouble ? Encoding::kDouble
                  : type != kUint8  ? Encoding::kOther
                  : raw             ? Encoding::kByte
                                    : Encoding::kVarint;
  attribute.values = list;
}

std::pair<std::string, Attribute> ReadAttribute(WireReader& reader, const Field& whole) {
  std::string name;
  Attribute attribute{whole, {{whole.body, 0}, whole.end}};
  bool has_tensor = false;
  for (size_t at = whole.body; at < whole.end;) {
    const Field field = reader.FieldAt(at, whole.end);
    at = field.number >= kFloats && field.number <= kStrings ? reader.SkipList(field, whole.end)
                                                             : field.end;
    if (field.number == kName) name = reader.Name(field);
    if (field.number == kType) attribute.type = field.value;
    if (field.number == kReference && field.end > field.body) attribute.is_plain = false;
    if (field.number == kTensor && field.wire_type == kDelimited) {
      ReadTensor(reader, field, attribute);
      has_tensor = true;
    }
  }
  if (!has_tensor) {
    const bool floats = attribute.type == kFloatsType, strings = attribute.type == kStringsType;
    attribute.values.field = floats ? kFloats : strings ? kStrings : kInts;
    attribute.values.encoding = floats    ? Encoding::kFloat
                                : strings ? Encoding::kText
                                          : Encoding::kVarint;
  }
  return {name, attribute};
}

}  // namespace

NodeFields ReadNode(WireReader& reader, size_t start, size_t end) {
  NodeFields node;
  std::vector<Field> attributes;
  for (size_t at = start; at < end;) {
    const Field field = reader.FieldAt(at, end);
    at = field.end;
    if (field.wire_type != kDelimited) continue;
    if (field.number == kOpType) node.op_type = reader.Name(field);
    if (field.number == kDomain) node.domain = reader.Name(field);
    if (field.number == kAttribute) attributes.push_back(field);
  }
  for (const Field& field : attributes) node.attributes.insert(ReadAttribute(reader, field));
  return node;
}

bool ValueCursor::Seek() {
  while (place.at >= place.packed_end) {
    if (place.at >= list_.end) return false;
    const Field field = reader_.FieldAt(place.at, list_.end);
    if (field.number != list_.field) {
      place.at = field.end;
      continue;
    }
    size_t after_tag = field.start;
    reader_.Varint(after_tag, field.end);
    const bool packed = field.wire_type == kDelimited && list_.encoding != Encoding::kText;
    place = {packed ? field.body : after_tag, field.end};
  }
  return true;
}

bool IsTreeTable(std::string_view name) {
  for (const char* start : {"nodes_", "class_", "target_", "leaf_", "membership_", "tree_"}) {
    if (name.starts_with(start)) return true;
  }
  return false;
}

}  // namespace ot
