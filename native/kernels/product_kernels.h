// The inner loops of products with a weight.
//
// Each element of a result is summed in an order that the depth alone fixes. So it has the same
// bits in a tile of any size, and beside any other rows and columns.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ot {

// A quantized weight is laid out in panels of `integer_columns` columns. Its values lie in groups
// of four bytes, with the groups of all columns side by side.
//
// As a whole, a panel has three 4-byte numbers for each column: -128 times the sum of its bytes,
// its scale and its zero. Signed bytes follow.
//
// By blocks, a panel has all its scales, then its unsigned values, and then any zeros as bytes. A
// group of 4-bit values is eight of them, as they are stored. Eight bytes are two groups: first the
// even ones, and then the odd ones. Arm's kernels store each such byte less 128.
struct IntegerLayout {
  size_t block, blocks;  // the depth of a block is a multiple of 4 as a whole, and else of 16
  size_t bits;
  bool whole, has_zeros;  // without zeros, a block's is the middle value
  size_t panel_bytes;
};

// Memory that will be needed next, and that is fetched little by little during the arithmetic.
struct Upcoming {
  uintptr_t address = 0;
  size_t bytes = 0;
};

constexpr size_t kMostIntegerRows = 96;

struct IntegerTile {
  const uint8_t* in;  // quantized rows, as token_kernels.h describes them
  size_t in_stride;   // in bytes
  const uint8_t* panel;
  const float* bias;  // or null
  float* out;
  size_t out_stride, rows, columns;  // at most kMostIntegerRows, and one panel's columns
  // Whether the panel's numbers need fewer bits than they have room for. A whole panel's values are
  // then so small that pairs of products cannot saturate. The scales of a panel of blocks are then
  // bfloat16, and lie in the second half of their room.
  bool narrow;
  Upcoming upcoming;
};

// What becomes of the values that a result already holds.
enum class Earlier {
  kReplaced,
  kAdded,     // to the finished sum
  kContinued  // they are the first part of the sum
};

// out[rows, columns] = in[rows, depth] * one float32 panel.
struct FloatTile {
  const float* in;
  size_t in_stride;
  const float* panel;
  size_t panel_stride;  // from one of its rows to the next
  float* out;
  size_t out_stride, rows, depth, columns;
  Earlier earlier;
  Upcoming upcoming;
};

// The columns of one panel, each in one piece, as MatMulNBits stores them.
struct StoredBlocks {
  const uint8_t *values, *zeros;
  const float* scales;
};

struct ProductKernels {
  size_t integer_columns;
  size_t widened_rows;  // the most that multiply_widened takes
  void (*multiply_floats)(const FloatTile& tile);
  void (*multiply_integers)(const IntegerLayout& layout, const IntegerTile& tile);
  // For contiguous float32 rows, whose depth is a multiple of 8. It widens the weight in registers,
  // and has the bits of `expand` and `multiply_floats` on runs of this depth, after the bias.
  void (*multiply_widened)(const IntegerLayout& layout, const IntegerTile& tile, size_t run);
  // Writes `depth` rows from `first` on as (value - zero) * scale, into the columns of a float32
  // panel from `out` on. Both numbers are rounded up to multiples of 8, or of 4 as a whole.
  void (*expand)(const IntegerLayout& layout, const uint8_t* panel, bool narrow, size_t first,
                 size_t depth, float* out, Upcoming upcoming);

  void (*lay_out_blocks)(const IntegerLayout& layout, const StoredBlocks& stored, uint8_t* panel);
  // Makes a panel of blocks narrow if that loses nothing, and tells whether it did.
  bool (*narrow_scales)(const IntegerLayout& layout, uint8_t* panel);
  // Four rows of bytes as groups of four, with `flip` xored in. A null row gives zeros.
  void (*interleave)(const uint8_t* const rows[4], size_t columns, uint8_t flip, uint8_t* out);
  // The same from a panel's columns, each of which is `layout.block` bytes in one piece.
  void (*lay_out_columns)(const IntegerLayout& layout, const uint8_t* columns, uint8_t flip,
                          uint8_t* out);
  // Fills in the first number of each column of a whole panel, and tells whether it is narrow.
  bool (*finish_whole)(const IntegerLayout& layout, uint8_t* panel);
  void (*split_nibbles)(const uint8_t* in, size_t bytes, uint8_t* out);
};

}  // namespace ot
