#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/variant.h>

#include "bindings/bindings.h"
#include "bindings/decoding.h"
#include "bindings/weights.h"
#include "tokens/program.h"

namespace ot {
namespace {

using Vector = std::optional<Dense<const float, 1>>;
using Integers = Dense<const int64_t, 1>;
using PythonOperand = std::tuple<size_t, size_t, size_t, size_t, size_t>;
using PythonInstruction = std::tuple<size_t, std::vector<PythonOperand>, PythonOperand,
                                     std::vector<size_t>, float, Vector, Vector, bool>;
using PythonPlace = std::tuple<const File*, size_t>;
// [sequences, heads or 1, queries or 1, keys]
using BatchMask = nb::ndarray<const float, nb::ndim<4>, nb::device::cpu>;

Operand OperandOf(const PythonOperand& given) {
  return std::apply([](auto... parts) { return Operand{parts...}; }, given);
}

Instruction InstructionOf(const PythonInstruction& given) {
  const auto& [kind, inputs, out, sizes, number, gain, bias, joins_next] = given;
  Require(kind < Instruction::kKinds, "an instruction is unknown");
  std::vector<Operand> operands;
  for (const PythonOperand& each : inputs) operands.push_back(OperandOf(each));
  return {static_cast<Instruction::Kind>(kind),
          operands,
          OperandOf(out),
          sizes,
          number,
          Copy(gain),
          Copy(bias),
          joins_next};
}

std::vector<Mask> MasksOf(const std::vector<BatchMask>& batches, size_t sequences) {
  std::vector<Mask> masks;
  for (const BatchMask& batch : batches) {
    if (batch.shape(0) == 0) continue;
    Require(batch.size() > 0 && (batch.shape(3) == 1 || batch.stride(3) == 1) &&
                batch.stride(1) >= 0 && batch.stride(2) >= 0,
            "an attention mask is not contiguous along its keys");
    const auto stride = [&](size_t axis) {
      return batch.shape(axis) == 1 ? 0 : static_cast<size_t>(batch.stride(axis));
    };
    for (size_t i = 0; i < batch.shape(0); ++i) {
      Require(masks.size() < sequences, "there are more masks than sequences");
      masks.push_back({batch.data() + static_cast<ptrdiff_t>(i) * batch.stride(0), batch.shape(1),
                       batch.shape(2), batch.shape(3), stride(1), stride(2)});
    }
  }
  return masks;
}

std::vector<double> Run(const TokenProgram& program, const Dense<float, 1>& arena,
                        const std::vector<Integers>& starts, const std::vector<Integers>& gathers,
                        const std::vector<std::vector<BatchMask>>& masks, ThreadPool& pool,
                        bool timed, const HeldPass* pass) {
  Require(!starts.empty() && starts[0].size() > 0, "a program needs the starts of its levels");
  Sequences sequences;
  for (const Integers& each : starts) sequences.starts.emplace_back(each.data(), each.size());
  for (const Integers& each : gathers) sequences.gathers.emplace_back(each.data(), each.size());
  for (const auto& each : masks) sequences.masks.push_back(MasksOf(each, starts[0].size() - 1));
  std::vector<double> seconds(timed ? Instruction::kKinds : 0);
  if (pass) sequences.pass = &pass->pass;
  program.Run({arena.data(), arena.size()}, sequences, pool, seconds, [&] {
    if (!pass) return;  // other runs are cancelled through their pool
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals()) throw nb::python_error();
  });
  return seconds;
}

Place PlaceOf(const PythonPlace& given) {
  Require(std::get<0>(given), "a place needs a file");
  return {std::get<0>(given), std::get<1>(given)};
}

}  // namespace

void BindTokens(nb::module_& module) {
  nb::class_<BlockMatrix>(module, "BlockMatrix")
      .def(
          "__init__",
          [](BlockMatrix* self, const PythonPlace& values, const PythonPlace& scales,
             const std::optional<PythonPlace>& zeros, size_t depth, size_t columns, size_t bits,
             size_t block, int scale_type, bool float_zeros) {
            const BlockMatrix matrix{PlaceOf(values),
                                     PlaceOf(scales),
                                     zeros ? std::optional(PlaceOf(*zeros)) : std::nullopt,
                                     depth,
                                     columns,
                                     bits,
                                     block,
                                     static_cast<Storage>(scale_type),
                                     float_zeros};
            matrix.Check();
            new (self) BlockMatrix(matrix);
          },
          "values"_a, "scales"_a, "zeros"_a.none(), "depth"_a, "columns"_a, "bits"_a, "block"_a,
          "scale_type"_a, "float_zeros"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(),
          nb::keep_alive<1, 4>());

  nb::class_<RowBlocks>(module, "RowBlocks")
      .def(
          "__init__",
          [](RowBlocks* self, const PythonPlace& values, const PythonPlace& scales,
             const std::optional<PythonPlace>& zeros, size_t rows, size_t stride, size_t first,
             size_t columns, size_t block, size_t bits, bool is_signed) {
            const auto own_zeros = zeros ? std::optional(PlaceOf(*zeros)) : std::nullopt;
            const RowBlocks matrix{PlaceOf(values), PlaceOf(scales), own_zeros, rows, stride,
                                   first,           columns,         block,     bits, is_signed};
            matrix.Check();
            new (self) RowBlocks(matrix);
          },
          "values"_a, "scales"_a, "zeros"_a.none(), "rows"_a, "stride"_a, "first"_a, "columns"_a,
          "block"_a, "bits"_a, "is_signed"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>(),
          nb::keep_alive<1, 4>());

  nb::class_<IntegerMatMul> integers(module, "IntegerMatMul");
  integers
      .def(
          "__init__",
          [](IntegerMatMul* self, const BlockMatrix& matrix, const KernelName& name,
             bool float_rows) {
            const Kernels& kernels = KernelsNamed(name);
            new (self) IntegerMatMul({matrix, kernels}, float_rows, kernels);
          },
          "blocks"_a, "kernels"_a = nb::none(), "float_rows"_a = false, nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](IntegerMatMul* self, const File& file, size_t offset, size_t rows, size_t columns,
             int element_type, const Vector& scales, const Vector& zeros, size_t stride,
             const KernelName& name, bool float_rows, bool transposed) {
            const Kernels& kernels = KernelsNamed(name);
            StoredMatrix stored{&file,        offset,      rows,
                                columns,      stride,      static_cast<Storage>(element_type),
                                Copy(scales), Copy(zeros), !transposed};
            new (self) IntegerMatMul({std::move(stored), transposed, kernels}, float_rows, kernels);
          },
          "file"_a, "offset"_a, "rows"_a, "columns"_a, "element_type"_a, "scales"_a, "zeros"_a,
          "stride"_a, "kernels"_a = nb::none(), "float_rows"_a = false, "transposed"_a = false,
          nb::keep_alive<1, 2>());
  BindWeight(integers);

  BindDecoding(module);
  nb::class_<TokenProgram>(module, "TokenProgram")
      .def(
          "__init__",
          [](TokenProgram* self, const std::vector<PythonInstruction>& given,
             std::vector<Linear> linears, std::vector<size_t> floats, const KernelName& kernels) {
            std::vector<Instruction> instructions;
            for (const PythonInstruction& each : given) instructions.push_back(InstructionOf(each));
            new (self) TokenProgram(std::move(instructions), std::move(linears), std::move(floats),
                                    KernelsNamed(kernels));
          },
          "instructions"_a, "linears"_a, "floats"_a, "kernels"_a = nb::none())
      .def("run", Run, "arena"_a.noconvert(), "starts"_a, "gathers"_a, "masks"_a, "pool"_a,
           "timed"_a = false, "cached"_a.none() = nb::none(), WithoutGil());
}

}  // namespace ot
