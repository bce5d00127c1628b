#include "io/model_walker.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "io/attributes.h"

namespace ot {
namespace {

using namespace std::literals;

enum class Kind {
  kModel,
  kGraph,
  kFunction,
  kNode,
  kAttribute,
  kTensor,
  kValue,
  kType,
  kTensorType,
  kElement,
  kShape
};

struct Route {
  Kind from;
  uint64_t field;
  Kind to;
};

// The fields that lead to a node, a tensor or a shape. All numbers are from onnx.proto.
constexpr Route kRoutes[] = {
    {Kind::kModel, 7, Kind::kGraph},         {Kind::kModel, 25, Kind::kFunction},
    {Kind::kGraph, 1, Kind::kNode},          {Kind::kGraph, 5, Kind::kTensor},
    {Kind::kGraph, 11, Kind::kValue},        {Kind::kGraph, 12, Kind::kValue},
    {Kind::kGraph, 13, Kind::kValue},        {Kind::kFunction, 7, Kind::kNode},
    {Kind::kNode, 5, Kind::kAttribute},      {Kind::kAttribute, 5, Kind::kTensor},
    {Kind::kAttribute, 6, Kind::kGraph},     {Kind::kAttribute, 11, Kind::kGraph},
    {Kind::kValue, 2, Kind::kType},          {Kind::kType, 1, Kind::kTensorType},
    {Kind::kType, 4, Kind::kElement},        {Kind::kType, 9, Kind::kElement},
    {Kind::kElement, 1, Kind::kType},        {Kind::kTensorType, 2, Kind::kShape},
    {Kind::kFunction, 11, Kind::kAttribute}, {Kind::kAttribute, 10, Kind::kTensor},
};
constexpr size_t kMostLevels = 100;  // of messages, as in protobuf itself
constexpr size_t kLargeEnsembleBytes = 1 << 16;
constexpr uint64_t kDocString = 6, kName = 1, kTensor = 5, kType = 20, kTensorAttribute = 4;
constexpr uint64_t kDims = 1, kDataType = 2, kStringData = 6, kExternalData = 13,
                   kDataLocation = 14;

bool IsData(uint64_t field) {
  return field == 4 || field == 5 || field == 7 || field == 9 || field == 10 || field == 11;
}

// Packed, float_data of a float tensor and double_data of a double one are laid out like raw_data.
bool IsRaw(uint64_t field, uint64_t data_type) {
  return field == 9 || (field == 4 && data_type == 1) || (field == 10 && data_type == 11);
}

void PutVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

void PutDelimited(std::string& out, uint64_t field, std::string_view body) {
  PutVarint(out, field << 3 | kDelimited);
  PutVarint(out, body.size());
  out += body;
}

void PutInteger(std::string& out, uint64_t field, uint64_t value) {
  PutVarint(out, field << 3 | kVarint);
  PutVarint(out, value);
}

class Walker : WireReader {
 public:
  Walker(const File& file, size_t large_bytes, ModelLimits limits)
      : WireReader(file), file_(file), large_bytes_(large_bytes), limits_(limits) {}

  void CheckLimits(Kind kind, size_t start, size_t end, size_t depth) {
    if (kind == Kind::kNode && ++nodes_ > limits_.nodes) throw LimitPassed("nodes");
    if (depth > limits_.depth) throw LimitPassed("depth");
    size_t rank = 0;
    for (size_t at = start; at < end;) {
      const Field field = FieldAt(at, end);
      at = field.end;
      if (const auto inner = Follow(kind, field)) {
        const bool nests =
            kind == Kind::kElement || (kind == Kind::kAttribute && inner == Kind::kGraph);
        CheckLimits(*inner, field.body, field.end, depth + nests);
      } else if (kind == Kind::kAttribute) {
        at = SkipList(field, end);
      } else if (field.number == kDims && (kind == Kind::kTensor || kind == Kind::kShape)) {
        const bool packed = kind == Kind::kTensor && field.wire_type == kDelimited;
        size_t next = field.body;
        do {
          if (++rank > limits_.rank) throw LimitPassed("rank");
          if (packed && next < field.end) Varint(next, field.end);
        } while (packed && next < field.end);
      }
    }
  }

  std::string Copy(Kind kind, size_t start, size_t end, size_t level) {
    if (level > kMostLevels) throw LimitPassed("depth");  // the file changed since the check
    if (kind == Kind::kTensor) return CopyTensor(start, end);
    std::string out;
    size_t copied = start;
    for (size_t at = start; at < end;) {
      const Field field = FieldAt(at, end);
      at = field.end;
      const auto inner = Follow(kind, field);
      if (!inner || field.end - field.body < large_bytes_) continue;
      Append(out, copied, field.start);
      const bool in_main_graph = kind == Kind::kGraph && level == 1;
      const auto ensemble =
          in_main_graph && inner == Kind::kNode ? CopyEnsemble(field) : std::nullopt;
      PutDelimited(out, field.number,
                   ensemble ? *ensemble : Copy(*inner, field.body, field.end, level + 1));
      copied = field.end;
    }
    Append(out, copied, end);
    return out;
  }

 private:
  static std::optional<Kind> Follow(Kind kind, const Field& field) {
    if (field.wire_type != kDelimited) return {};
    for (const Route& route : kRoutes) {
      if (route.from == kind && route.field == field.number) return route.to;
    }
    return {};
  }

  // Only a tensor with all its data in one field, and no word of external data, is left behind.
  std::string CopyTensor(size_t start, size_t end) {
    uint64_t data_type = 0;
    Field found{};
    const Field* data = nullptr;
    std::string out;
    for (size_t at = start; at < end;) {
      const Field field = FieldAt(at, end);
      at = field.end;
      const bool is_data = IsData(field.number);
      if (field.number == kDataType) data_type = field.value;
      const bool external =
          field.number == kExternalData || (field.number == kDataLocation && field.value);
      if (external || field.number == kStringData ||
          (is_data && (data || field.wire_type != kDelimited))) {
        data = nullptr;
        break;
      }
      if (is_data) data = &(found = field);
    }
    Append(out, start, data ? data->start : end);
    if (!data) return out;
    Append(out, data->end, end);
    const bool raw = IsRaw(data->number, data_type);
    const auto put = [&](std::string_view key, std::string_view value) {
      std::string entry;
      PutDelimited(entry, 1, key);
      PutDelimited(entry, 2, value);
      PutDelimited(out, kExternalData, entry);
    };
    put("location", raw ? "\0"sv : "\0encoded"sv);
    put("offset", std::to_string(raw ? data->body : start));
    put("length", std::to_string(raw ? data->end - data->body : end - start));
    PutInteger(out, kDataLocation, 1);  // EXTERNAL
    return out;
  }

  // A large tree ensemble with its tables left empty, or nothing for any other node.
  std::optional<std::string> CopyEnsemble(const Field& whole) {
    if (whole.end - whole.body < kLargeEnsembleBytes) return {};
    const NodeFields node = ReadNode(*this, whole.body, whole.end);
    if (node.domain != "ai.onnx.ml" || !node.op_type.starts_with("TreeEnsemble")) return {};
    std::map<size_t, std::pair<Field, std::string>> emptied;
    for (const auto& [name, attribute] : node.attributes) {
      if (!attribute.is_plain) return {};
      if (!IsTreeTable(name)) continue;
      std::string empty, tensor;
      PutDelimited(empty, kName, name);
      PutInteger(empty, kType, attribute.type);
      PutInteger(tensor, kDims, 0);
      PutInteger(tensor, kDataType, attribute.values.tensor_type);
      if (attribute.type == kTensorAttribute) PutDelimited(empty, kTensor, tensor);
      emptied[attribute.field.start] = {attribute.field, empty};
    }
    std::string out;
    size_t copied = whole.body;
    for (const auto& [start, replacement] : emptied) {
      Append(out, copied, start);
      PutDelimited(out, replacement.first.number, replacement.second);
      copied = replacement.first.end;
    }
    Append(out, copied, whole.end);
    PutDelimited(out, kDocString,
                 "\0"s + std::to_string(whole.body) + " " + std::to_string(whole.end - whole.body));
    return out;
  }

  void Append(std::string& out, size_t start, size_t end) {
    const size_t size = out.size();
    out.resize(size + end - start);
    file_.Read(start, end - start, out.data() + size);
  }

  const File& file_;
  size_t large_bytes_;
  ModelLimits limits_;
  size_t nodes_ = 0;
};

}  // namespace

std::string WithoutWeights(const File& file, size_t large_bytes, ModelLimits limits) {
  const File::Use use(file);
  Walker walker(file, large_bytes, limits);
  walker.CheckLimits(Kind::kModel, 0, file.size(), 0);
  std::string copy = walker.Copy(Kind::kModel, 0, file.size(), 0);
  file.CheckUnchanged();
  return copy;
}

}  // namespace ot
