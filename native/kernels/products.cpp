// Compiled once per instruction set, with KERNEL_SET naming it.
#include "kernels/block_products.h"
#include "kernels/integer_panels.h"
#include "kernels/multiply.h"
#include "kernels/product_kernels.h"
#include "kernels/whole_products.h"
#include "kernels/widened_products.h"

namespace ot {
namespace {

void MultiplyFloats(const FloatTile& tile) {
  const size_t tiles = (tile.rows + kTileRows - 1) / kTileRows;
  Prefetcher prefetcher(tile.upcoming, tiles * ((tile.depth - 1) / kPrefetchDepth + 1));
  for (size_t row = 0; row < tile.rows; row += kTileRows) {
    MultiplyRows<true>(tile.in + row * tile.in_stride, tile.in_stride, tile.panel,
                       tile.panel_stride, tile.out + row * tile.out_stride, tile.out_stride,
                       Min(kTileRows, tile.rows - row), tile.depth, tile.columns, tile.earlier,
                       &prefetcher);
  }
}

void MultiplyIntegers(const IntegerLayout& layout, const IntegerTile& tile) {
  layout.whole ? MultiplyWhole(layout, tile) : MultiplyBlocks(layout, tile);
}

}  // namespace

#define DEFINE_NAMED_KERNELS(name)                                      \
  extern const ProductKernels products_##name = {                       \
      kIntegerColumns, kWidenedRows,  MultiplyFloats, MultiplyIntegers, \
      MultiplyWidened, Expand,        LayOutBlocks,   NarrowScales,     \
      Interleave,      LayOutColumns, FinishWhole,    SplitNibbles}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
