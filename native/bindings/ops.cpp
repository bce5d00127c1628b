#include "bindings/bindings.h"
#include "bindings/weights.h"
#include "ops/attention.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/unfold.h"

namespace ot {
namespace {

using Vector = std::optional<Dense<const float, 1>>;
template <class T>
using Strided = nb::ndarray<T, nb::device::cpu>;

constexpr size_t kTransposedRows = 16;

std::vector<std::string> KernelSets() {
  std::vector<std::string> names;
  while (const Kernels* kernels = AvailableKernels(names.size())) names.push_back(kernels->name);
  return names;
}

void Multiply(const MatMul& weight, const std::vector<Dense<const float, 2>>& inputs,
              const std::vector<Dense<float, 2>>& outputs, const Vector& bias, ThreadPool& pool,
              const std::string& activation, bool accumulate) {
  Require(activation.empty() || activation == "Relu" || activation == "Gelu", "unknown activation");
  Require(inputs.size() == outputs.size(), "each input needs an output");
  Require(!bias || bias->size() == weight.columns(), "the bias does not match the weight");
  std::vector<Operands> batches;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Require(inputs[i].shape(1) == weight.depth() && outputs[i].shape(1) == weight.columns() &&
                inputs[i].shape(0) == outputs[i].shape(0),
            "the matrices' shapes do not match");
    batches.push_back({inputs[i].data(), outputs[i].data(), inputs[i].shape(0)});
  }
  const Activation after = activation == "Relu"   ? Activation::kRelu
                           : activation == "Gelu" ? Activation::kGelu
                                                  : Activation::kNone;
  weight.Multiply(batches, {bias ? bias->data() : nullptr, after, accumulate}, pool);
}

// The matrix at flat position `head` of the leading axes, which must be those of `out`.
template <class T>
MatrixView<T> HeadOf(const Strided<T>& array, const Strided<float>& out, size_t head, size_t rows,
                     size_t columns) {
  const size_t rank = out.ndim();
  Require(array.ndim() == rank && array.shape(rank - 2) == rows && array.shape(rank - 1) == columns,
          "the attention operands' shapes do not match");
  T* data = array.data();
  for (size_t axis = rank - 2; axis-- > 0; head /= out.shape(axis)) {
    Require(array.shape(axis) == out.shape(axis), "the attention operands' shapes do not match");
    data += static_cast<ptrdiff_t>(head % out.shape(axis)) * array.stride(axis);
  }
  Require(array.stride(rank - 2) >= 0 && array.stride(rank - 1) >= 0, "a stride is negative");
  return {data, rows == 1 ? 1 : static_cast<size_t>(array.stride(rank - 2)),
          columns == 1 ? 1 : static_cast<size_t>(array.stride(rank - 1))};
}

void AttendAll(const Strided<const float>& query, const Strided<const float>& key,
               const Strided<const float>& value, const Strided<float>& out, float scale,
               const std::optional<Strided<const float>>& add,
               const std::optional<Strided<const bool>>& keep, const std::string& zero_for,
               ThreadPool& pool, const KernelName& kernels) {
  const size_t rank = out.ndim();
  Require(rank >= 2 && key.ndim() == rank, "the attention operands' ranks do not match");
  Require(add || !keep, "keep needs add");
  if (out.size() == 0) return;
  Attention job{out.shape(rank - 2),
                key.shape(rank - 1),
                key.shape(rank - 2),
                out.shape(rank - 1),
                scale,
                !zero_for.empty(),
                zero_for == "nan",
                {}};
  Require(job.keys > 0 && job.depth > 0, "attention needs at least one key");
  for (size_t i = 0; i < out.size() / (job.queries * job.width); ++i) {
    AttentionHead& head = job.heads.emplace_back();
    head.query = HeadOf(query, out, i, job.queries, job.depth);
    head.key = HeadOf(key, out, i, job.depth, job.keys);
    head.value = HeadOf(value, out, i, job.keys, job.width);
    head.out = HeadOf(out, out, i, job.queries, job.width);
    if (add) head.add = HeadOf(*add, out, i, job.queries, job.keys);
    if (keep) head.keep = HeadOf(*keep, out, i, job.queries, job.keys);
    Require(head.query.column_stride == 1 && head.value.column_stride == 1 &&
                head.out.column_stride == 1 &&
                (head.key.column_stride == 1 || head.key.row_stride == 1),
            "the attention operands' rows are not contiguous");
  }
  Attend(job, KernelsNamed(kernels), pool);
}

}  // namespace

void BindOps(nb::module_& module) {
  module.def("kernel_sets", KernelSets);
  module.attr("SLAB_BYTES") = MatMul::kSlabBytes;

  nb::class_<MatMul> matmul(module, "MatMul");
  BindWeight(matmul);
  matmul
      .def(
          "__init__",
          [](MatMul* self, const File& file, size_t offset, size_t rows, size_t columns,
             int element_type, bool transposed, const Vector& scales, const Vector& zeros,
             int scale_axis, const KernelName& kernels, size_t stride) {
            new (self)
                MatMul({&file, offset, rows, columns, stride ? stride : columns,
                        static_cast<Storage>(element_type), Copy(scales), Copy(zeros), scale_axis},
                       transposed, KernelsNamed(kernels));
          },
          "file"_a, "offset"_a, "rows"_a, "columns"_a, "element_type"_a, "transposed"_a = false,
          "scales"_a = nb::none(), "zeros"_a = nb::none(), "scale_axis"_a = 0,
          "kernels"_a = nb::none(), "stride"_a = 0, nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](MatMul* self, const BlockMatrix& matrix, const KernelName& kernels) {
            new (self) MatMul(matrix, KernelsNamed(kernels));
          },
          "blocks"_a, "kernels"_a = nb::none(), nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](MatMul* self, const RowBlocks& matrix, const KernelName& kernels) {
            new (self) MatMul(matrix, KernelsNamed(kernels));
          },
          "blocks"_a, "kernels"_a = nb::none(), nb::keep_alive<1, 2>())
      .def("release", &MatMul::Release)
      .def("multiply", Multiply, "inputs"_a, "outputs"_a.noconvert(), "bias"_a.none(), "pool"_a,
           "activation"_a = "", "accumulate"_a = false, WithoutGil());

  module.def(
      "gather",
      [](const File& file, size_t offset, size_t table_rows, const Dense<const int64_t, 1>& indices,
         const Dense<uint8_t, 2>& out) {
        Require(out.shape(0) == indices.size(), "each index needs an output row");
        Gather(file, offset, table_rows, out.shape(1), {indices.data(), indices.size()},
               reinterpret_cast<std::byte*>(out.data()));
      },
      "file"_a, "offset"_a, "table_rows"_a, "indices"_a, "out"_a.noconvert(), WithoutGil());

  module.def(
      "transpose",
      [](const Dense<const float, 3>& in, const Dense<float, 3>& out) {
        const size_t rows = in.shape(1), columns = in.shape(2);
        Require(out.shape(0) == in.shape(0) && out.shape(1) == columns && out.shape(2) == rows,
                "the matrices' shapes do not match");
        for (size_t first = 0; first < in.size(); first += rows * columns) {
          // A few rows at a time, so that the lines that are read stay in cache.
          for (size_t row = 0; row < rows; row += kTransposedRows) {
            BestKernels().transpose(in.data() + first + row * columns, columns,
                                    std::min(kTransposedRows, rows - row), columns,
                                    out.data() + first + row, rows);
          }
        }
      },
      "matrices"_a, "out"_a.noconvert(), WithoutGil());

  using Pair = std::array<size_t, 2>;
  module.def(
      "unfold",
      [](const Dense<const float, 4>& in, const Dense<float, 4>& out, Pair kernel, Pair strides,
         Pair dilations, Pair pads, ThreadPool* pool) {
        const size_t taps = CheckedProduct(kernel[0], kernel[1]);
        Require(out.shape(0) == in.shape(0) && out.shape(3) == CheckedProduct(in.shape(3), taps),
                "the patches do not match the images");
        Unfold({in.shape(0),
                in.shape(1),
                in.shape(2),
                in.shape(3),
                {out.shape(1), out.shape(2)},
                kernel,
                strides,
                dilations,
                pads},
               in.data(), out.data(), pool);
      },
      "images"_a, "out"_a.noconvert(), "kernel"_a, "strides"_a, "dilations"_a, "pads"_a,
      "pool"_a.none() = nb::none(), WithoutGil());

  module.def("attend", AttendAll, "query"_a, "key"_a, "value"_a, "out"_a.noconvert(), "scale"_a,
             "add"_a.none(), "keep"_a.none(), "zero_for"_a, "pool"_a, "kernels"_a = nb::none(),
             WithoutGil());
}

}  // namespace ot
