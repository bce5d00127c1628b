// Cutting a size into pieces.
#pragma once

#include <cstddef>

namespace ot {

inline size_t DivideUp(size_t a, size_t b) { return (a + b - 1) / b; }
inline size_t RoundUp(size_t a, size_t unit) { return DivideUp(a, unit) * unit; }

// The size, in whole units, that cuts `total` evenly into pieces of at most `most`, or of one unit.
inline size_t EvenPiece(size_t total, size_t most, size_t unit) {
  return RoundUp(DivideUp(total, DivideUp(total, most < unit ? unit : most / unit * unit)), unit);
}

}  // namespace ot
