// Compiled once per instruction set, with KERNEL_SET naming it.
#include "kernels/activations.h"
#include "kernels/convert.h"
#include "kernels/kernels.h"
#include "kernels/layout.h"
#include "kernels/multiply.h"
#include "kernels/tokens.h"
#include "kernels/trees.h"

#define DEFINE_NAMED_KERNELS(name)                                   \
  extern const DenseKernels dense_##name;                            \
  extern const PagedKernels paged_##name;                            \
  extern const ProductKernels products_##name;                       \
  extern const ShapKernels shap_##name;                              \
  extern const Kernels kernels_##name = {                            \
      #name,          kPanelColumns, Multiply,     Pack,             \
      PackTransposed, Transpose,     ToFloat32,    RoundDoubles,     \
      ScaleColumns,   SoftmaxStep,   Activate,     &kTreeKernels,    \
      &kTokenKernels, &dense_##name, &shap_##name, &products_##name, \
      &paged_##name}
#define DEFINE_KERNELS(name) DEFINE_NAMED_KERNELS(name)

namespace ot {

DEFINE_KERNELS(KERNEL_SET);

}  // namespace ot
