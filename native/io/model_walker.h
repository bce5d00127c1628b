// Copy a serialized ModelProto without the data of its large tensors.
//
// The walker follows the protobuf framing down to each large TensorProto, and turns it into
// external data that points back into the file. Everything else is copied as it is, for protobuf
// itself to parse, except the tables of a large tree ensemble in the main graph: those are left
// empty, and the node's doc_string becomes a NUL, its offset in the file, a space and its length.
#pragma once

#include <stdexcept>
#include <string>

#include "io/file.h"

namespace ot {

struct ModelLimits {
  size_t nodes, depth, rank;
};

// Its message is the name of the limit: "nodes", "depth" or "rank".
struct LimitPassed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The location of raw elements inside the model's file is a NUL, which no path can hold. That of a
// whole TensorProto with varint data is a NUL and "encoded".
// Throws std::invalid_argument if the file is no protobuf message. Limits are checked first, in
// constant memory.
std::string WithoutWeights(const File& file, size_t large_bytes, ModelLimits limits);

}  // namespace ot
