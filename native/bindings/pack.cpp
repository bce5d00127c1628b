#include "ops/pack.h"

#include <nanobind/stl/pair.h>

#include "bindings/bindings.h"
#include "ops/bounds.h"

namespace ot {
namespace {

using Numbers = nb::ndarray<nb::ro, nb::device::cpu>;
using Batch = nb::ndarray<nb::ndim<2>, nb::any_contig, nb::device::cpu>;
using Matrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::any_contig, nb::device::cpu>;
using Bitmap = Dense<const uint8_t, 1>;
using PythonChunk = std::tuple<Numbers, std::optional<Bitmap>, size_t>;

constexpr size_t kCheckedUnderGil = 16384;

// Keeps alive the arrays that the packer points into.
struct OwningPacker {
  Packer packer;
  std::vector<std::vector<PythonChunk>> arrays;

  void Add(size_t first, size_t columns, std::vector<PythonChunk> given) {
    std::vector<Chunk> chunks;
    for (const auto& [values, validity, first_bit] : given) {
      Require(values.ndim() == 1 ? columns == 1 : values.ndim() == 2 && values.shape(1) == columns,
              "a chunk has the wrong width");
      const size_t rows = values.shape(0), bits = validity ? validity->size() * 8 : 0;
      Require(!validity || (first_bit <= bits && rows <= bits - first_bit),
              "the validity bitmap is too short");
      const auto item = static_cast<ptrdiff_t>(values.itemsize());
      chunks.push_back({static_cast<const std::byte*>(values.data()), TypeOf(values.dtype()), rows,
                        values.stride(0) * item, values.ndim() == 2 ? values.stride(1) * item : 0,
                        validity ? validity->data() : nullptr, first_bit});
    }
    packer.Add(first, columns, std::move(chunks));
    arrays.push_back(std::move(given));
  }

  std::vector<std::tuple<std::string, size_t, size_t>> Pack(size_t start, const Batch& out) const {
    static constexpr const char* kNames[] = {"", "null", "fraction", "range", "rounded"};
    Require(out.shape(1) == packer.width() && out.itemsize() == packer.element_bytes() &&
                start <= SIZE_MAX - out.shape(0),
            "the batch has the wrong shape or type");
    std::vector<std::tuple<std::string, size_t, size_t>> findings;
    const bool by_column = out.shape(0) > 1 && out.shape(1) > 1 && out.stride(0) == 1;
    const auto pack = by_column ? &Packer::PackByColumn : &Packer::Pack;
    for (const Finding& found :
         (packer.*pack)(start, start + out.shape(0), static_cast<std::byte*>(out.data()))) {
      findings.emplace_back(kNames[static_cast<int>(found.fault)], found.row, found.column);
    }
    return findings;
  }

  // For a few rows, where making a packer from Python would take longer than the work.
  bool PackMatrix(const Numbers& values, const Batch& out) const {
    OwningPacker alone{Packer(packer.target(), packer.width()), {}};
    alone.Add(0, packer.width(), {{values, std::nullopt, 0}});
    return alone.Pack(0, out).empty();
  }
};

auto FirstOutside(const Bounds& bounds, const Matrix& matrix) {
  const size_t rows = matrix.shape(0), columns = matrix.shape(1);
  Require(reinterpret_cast<uintptr_t>(matrix.data()) % matrix.itemsize() == 0,
          "the matrix is not aligned");
  // Taking the GIL back would cost more than a small matrix does.
  std::optional<nb::gil_scoped_release> without_gil;
  if (matrix.size() > kCheckedUnderGil) without_gil.emplace();
  const bool by_column = rows > 1 && columns > 1 && matrix.stride(0) == 1;
  return bounds.FirstOutside({matrix.data(), TypeOf(matrix.dtype()), rows, columns, by_column});
}

}  // namespace

void BindPack(nb::module_& module) {
  module.def(
      "scale_columns",
      [](const Dense<const float, 2>& values, const Dense<const float, 1>& offsets,
         const Dense<const float, 1>& scales, const Dense<float, 2>& out) {
        const size_t rows = values.shape(0), columns = values.shape(1);
        Require(
            offsets.size() == columns && scales.size() == columns && out.size() == values.size(),
            "the arrays' shapes do not match");
        BestKernels().scale_columns(values.data(), rows, columns, offsets.data(), scales.data(),
                                    out.data());
      },
      "values"_a, "offsets"_a, "scales"_a, "out"_a.noconvert(), WithoutGil());

  nb::class_<OwningPacker>(module, "Packer")
      .def(
          "__init__",
          [](OwningPacker* self, size_t width, char kind, size_t bytes, int digits, double overflow,
             bool has_infinity, const nb::bytes& fill) {
            Target target{{kind, bytes}, digits, overflow, has_infinity, fill.size() > 0, {}};
            Require(bytes <= sizeof target.fill && (!target.has_fill || fill.size() == bytes),
                    "the fill value has the wrong size");
            std::memcpy(target.fill, fill.data(), fill.size());
            new (self) OwningPacker{Packer(target, width), {}};
          },
          "width"_a, "kind"_a, "itemsize"_a, "digits"_a, "overflow"_a, "has_infinity"_a, "fill"_a)
      .def("add", &OwningPacker::Add, "first"_a, "columns"_a, "chunks"_a)
      .def("pack", &OwningPacker::Pack, "start"_a, "out"_a.noconvert(), WithoutGil())
      .def("pack_matrix", &OwningPacker::PackMatrix, "values"_a, "out"_a.noconvert());

  nb::class_<Bounds>(module, "Bounds")
      .def(nb::init<std::vector<double>, std::vector<double>, const std::vector<bool>&,
                    std::vector<double>>(),
           "least"_a, "greatest"_a, "takes_nan"_a, "markers"_a)
      .def("first_outside", &FirstOutside, "matrix"_a);
}

}  // namespace ot
