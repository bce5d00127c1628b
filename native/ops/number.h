// The element types of columns and batches, as values and as template arguments.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace ot {

struct NumberType {
  char kind;  // NumPy's: 'b', 'i', 'u' or 'f'
  size_t bytes;
};

// Calls `visit` with a value of the C++ type that `type` stands for.
template <class Visit>
auto WithType(NumberType type, Visit visit) {
  const bool is_signed = type.kind == 'i';
  if (type.kind == 'b' && type.bytes == 1) return visit(bool{});
  if (type.kind == 'f' && type.bytes == 4) return visit(float{});
  if (type.kind == 'f' && type.bytes == 8) return visit(double{});
  if (is_signed || type.kind == 'u') {
    if (type.bytes == 1) return is_signed ? visit(int8_t{}) : visit(uint8_t{});
    if (type.bytes == 2) return is_signed ? visit(int16_t{}) : visit(uint16_t{});
    if (type.bytes == 4) return is_signed ? visit(int32_t{}) : visit(uint32_t{});
    if (type.bytes == 8) return is_signed ? visit(int64_t{}) : visit(uint64_t{});
  }
  throw std::invalid_argument("unsupported element type");
}

}  // namespace ot
