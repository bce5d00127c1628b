#include "ops/dense.h"

#include <nanobind/stl/pair.h>

#include <algorithm>

#include "bindings/features.h"
#include "ops/scores.h"

namespace ot {
namespace {

using Numbers = nb::ndarray<nb::ro, nb::device::cpu>;
using Result = nb::ndarray<nb::ndim<2>, nb::device::cpu>;
using Places = Dense<const int64_t, 1>;
using PythonInstruction =
    std::tuple<unsigned, size_t, size_t, size_t, unsigned, Dense<const double, 1>>;
using Pairs = std::vector<std::pair<size_t, size_t>>;

constexpr size_t kRowsUnderGil = 16;  // taking the GIL back would cost more than these do

// Some of a table's columns. It keeps their arrays alive.
struct Columns {
  // Adjacent columns, from the one that `places` and `bounds` have at `first`, in chunks of rows.
  using Piece = std::pair<size_t, std::vector<Numbers>>;

  std::vector<Piece> pieces;
  Places places;
  const Bounds* bounds;
  std::vector<std::vector<size_t>> starts = {};  // of each piece's chunks, and then its end

  static size_t WidthOf(const Numbers& chunk) { return chunk.ndim() == 2 ? chunk.shape(1) : 1; }

  void CheckAndIndex() {
    Require(!bounds || bounds->columns() == places.size(), "each column needs its bounds");
    for (const auto& [first, chunks] : pieces) {
      std::vector<size_t>& own = starts.emplace_back(1, 0);
      for (const Numbers& chunk : chunks) {
        Require(chunk.ndim() == 1 || chunk.ndim() == 2, "a chunk is no column or matrix");
        Require(first <= places.size() && WidthOf(chunk) <= places.size() - first &&
                    WidthOf(chunk) == WidthOf(chunks[0]),
                "a chunk has the wrong width");
        WithType(TypeOf(chunk.dtype()), [](auto) {});
        Require(chunk.shape(0) <= SIZE_MAX - own.back(), "a column is too long");
        own.push_back(own.back() + chunk.shape(0));
      }
    }
  }

  // Points the columns at this row, and returns how many rows follow before any chunk ends.
  size_t Locate(size_t row, std::vector<Column>& columns) const {
    size_t rows = SIZE_MAX;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto& [first, chunks] = pieces[i];
      Require(row < starts[i].back(), "its inputs differ in their rows");
      const size_t at = std::ranges::upper_bound(starts[i], row) - starts[i].begin() - 1;
      const Numbers* chunk = &chunks[at];
      const size_t skipped = row - starts[i][at];
      rows = std::min(rows, chunk->shape(0) - skipped);
      const auto item = static_cast<ptrdiff_t>(chunk->itemsize());
      const ptrdiff_t step = chunk->ndim() == 2 ? chunk->stride(1) * item : 0;
      const NumberType type = TypeOf(chunk->dtype());
      const auto* data = static_cast<const std::byte*>(chunk->data());
      for (size_t j = 0; j < WidthOf(*chunk); ++j) {
        const Column column{data + static_cast<ptrdiff_t>(j) * step, type, chunk->stride(0) * item,
                            bounds, first + j};
        columns.at(places(first + j)) = From(column, skipped);
      }
    }
    return rows;
  }
};

void NewProgram(DenseProgram* self, size_t columns, const Features& features,
                const Pairs& categories, const std::vector<std::pair<size_t, bool>>& registers,
                const std::vector<PythonInstruction>& instructions, const KernelName& kernels) {
  std::vector<FoldedCategory> own_categories;
  for (const auto& [column, codes] : categories) own_categories.push_back({column, codes});
  std::vector<Register> own_registers;
  for (const auto& [width, doubles] : registers) own_registers.push_back({width, doubles});
  std::vector<DenseInstruction> own;
  for (const auto& [kind, from, to, place, function, operands] : instructions) {
    Require(kind < DenseInstruction::kKinds && function < static_cast<unsigned>(Function::kCount),
            "an instruction is unknown");
    own.push_back({static_cast<DenseInstruction::Kind>(kind), from, to, place,
                   static_cast<Function>(function),
                   std::vector<double>(operands.data(), operands.data() + operands.size())});
  }
  new (self) DenseProgram(columns, features.features, std::move(own_categories),
                          std::move(own_registers), std::move(own), *KernelsNamed(kernels).dense);
}

bool Run(const DenseProgram& program, const std::vector<std::pair<const Columns*, size_t>>& sources,
         size_t rows, const std::vector<size_t>& registers, const std::vector<Result>& results) {
  Require(registers.size() == results.size(), "each result needs a register");
  std::vector<Destination> destinations;
  for (size_t i = 0; i < results.size(); ++i) {
    const Result& out = results[i];
    Require(out.shape(0) == rows && out.shape(1) == program.registers().at(registers[i]).width,
            "a result has the wrong shape");
    const auto item = static_cast<ptrdiff_t>(out.itemsize());
    destinations.push_back({registers[i], static_cast<std::byte*>(out.data()), TypeOf(out.dtype()),
                            out.stride(0) * item, out.stride(1) * item});
  }
  for (const auto& [source, start] : sources) {
    Require(source && start <= SIZE_MAX - rows, "a source is not valid");
  }
  std::optional<nb::gil_scoped_release> without_gil;
  if (rows > kRowsUnderGil) without_gil.emplace();
  std::vector<Column> columns(program.columns());
  for (size_t done = 0, count; done < rows; done += count) {
    count = rows - done;
    for (const auto& [source, start] : sources) {
      count = std::min(count, source->Locate(start + done, columns));
    }
    if (!program.Run(columns, count, destinations)) return false;
    for (Destination& out : destinations) {
      out.data += static_cast<ptrdiff_t>(count) * out.row_stride;
    }
  }
  return true;
}

template <class T>
using ByColumn = nb::ndarray<T, nb::ndim<2>, nb::f_contig, nb::device::cpu>;

template <class T>
void Normalize(const ByColumn<const T>& scores, const ByColumn<double>& out) {
  Require(scores.shape(0) == out.shape(0) && scores.shape(1) == out.shape(1), "the shapes differ");
  NormalizeRows(scores.data(), out.shape(0), out.shape(1), out.data());
}

}  // namespace

void BindDense(nb::module_& module) {
  module.def("normalize_rows", Normalize<float>, "scores"_a.noconvert(), "out"_a.noconvert());
  module.def("normalize_rows", Normalize<double>, "scores"_a.noconvert(), "out"_a.noconvert());

  nb::class_<Columns>(module, "Columns")
      .def(
          "__init__",
          [](Columns* self, std::vector<Columns::Piece> pieces, Places places,
             const Bounds* bounds) {
            Columns columns{std::move(pieces), std::move(places), bounds};
            columns.CheckAndIndex();
            new (self) Columns(std::move(columns));
          },
          "pieces"_a, "places"_a, "bounds"_a.none() = nb::none(), nb::keep_alive<1, 4>());

  nb::class_<DenseProgram>(module, "DenseProgram")
      .def("__init__", NewProgram, "columns"_a, "features"_a, "categories"_a, "registers"_a,
           "instructions"_a, "kernels"_a = nb::none())
      .def_prop_ro("scratch_bytes", &DenseProgram::scratch_bytes)
      .def("run", Run, "sources"_a, "rows"_a, "registers"_a, "results"_a.noconvert());
}

}  // namespace ot
