// One call from a few rows, as Python holds them, through a plan's steps to the result.
//
// A program never changes, and a call has all its own memory, so threads share one without a lock.
#include "bindings/rows/endings.h"
#include "bindings/rows/reader.h"
#include "bindings/rows/steps.h"

namespace ot {
namespace {

// Taking the GIL back from a busy thread takes milliseconds, so a shorter step keeps it.
constexpr double kNanosecondsUnderGil = 25'000;

class RowProgram {
 public:
  using Numbers = std::vector<size_t>;
  using GivenStep = std::tuple<nb::object, Numbers, Numbers>;

  RowProgram(const std::vector<std::optional<RowType::Given>>& slots, const RowReader* by_name,
             const RowReader* by_position, const std::vector<GivenStep>& steps,
             const std::vector<std::pair<size_t, RowType::Given>>& results, nb::object markers,
             size_t most_rows)
      : markers_(std::move(markers)), most_rows_(most_rows) {
    Require(most_rows <= kMostFewRows, "those are too many rows");
    Require(PyFrozenSet_CheckExact(markers_.ptr()), "the markers are no frozenset");
    Require((!by_name || by_name->keys) && (!by_position || !by_position->keys), "a wrong reader");
    for (const auto& each : slots) layout_.Add(each);
    std::vector<bool> written(slots.size()), by_other(slots.size());
    if (by_name) by_name_.emplace(*by_name).Check(layout_, written);
    if (by_position) by_position_.emplace(*by_position).Check(layout_, by_other);
    Require(!by_name || !by_position || written == by_other, "the readers fill different slots");
    if (!by_name) written = by_other;
    for (const auto& [work, inputs, outputs] : steps) AddStep(work, inputs, outputs, written);
    for (const auto& [slot, type] : results) {
      Require(written.at(slot), "nothing gives a result");
      results_.push_back({slot, RowType(type)});
    }
  }

  nb::object Run(nb::handle table, const RowEnding* ending) const {
    try {
      std::optional<Slots> slots;
      if (!Read(table.ptr(), slots)) return nb::none();
      std::vector<Matrix> matrices;
      matrices.reserve(layout_.types.size());
      for (const Step& step : steps_) {
        step.native ? RunNative(step, *slots, matrices) : CallBack(step, *slots);
      }
      matrices.clear();
      for (const auto& [slot, type] : results_) {
        if (HoldsMarker(matrices.emplace_back(slots->View(slot, &type)))) return nb::none();
      }
      return ending ? ending->finish(matrices, slots->rows()) : Copies(matrices);
    } catch (const std::logic_error&) {
      return nb::none();
    }
  }

 private:
  struct Step {
    nb::object work;
    const RowStep* native;  // or else the work is a function, from a list of values to another
    Numbers inputs, outputs;
  };
  struct Result {
    size_t slot;
    RowType type;
  };

  void AddStep(const nb::object& work, const Numbers& inputs, const Numbers& outputs,
               std::vector<bool>& written) {
    const auto* native = nb::isinstance<RowStep>(work) ? nb::cast<const RowStep*>(work) : nullptr;
    Require(!native || native->outputs.size() == outputs.size(), "each output needs a slot");
    for (const size_t slot : inputs) Require(written.at(slot), "nothing gives a step's input");
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& own = layout_.types.at(outputs[i]);
      const bool fits = native ? own && own->type == native->outputs[i].type &&
                                     own->width == native->outputs[i].width
                               : !own;
      Require(fits && !written[outputs[i]], "an output does not fit its slot");
      written[outputs[i]] = true;
    }
    steps_.push_back({work, native, inputs, outputs});
  }

  bool Read(PyObject* table, std::optional<Slots>& slots) const {
    if (IsExactArray(table)) {
      ArrayView view;
      if (!by_position_ || !view.Open(table) || view.shape().size() != 2) return false;
      const Matrix& array = view.matrix();
      return 0 < array.rows && array.rows <= most_rows_ &&
             by_position_->ReadArray(array, layout_, slots.emplace(layout_, array.rows));
    }
    const bool is_list = PyList_CheckExact(table);
    const size_t count = is_list ? PyList_Size(table) : PyDict_CheckExact(table);
    if (count == 0 || count > most_rows_) return false;
    nb::object rows[kMostFewRows];
    for (size_t i = 0; i < count; ++i) {
      rows[i] = nb::borrow(is_list ? PyList_GetItem(table, i) : table);
    }
    const auto& reader = PyDict_CheckExact(rows[0].ptr()) ? by_name_ : by_position_;
    return reader && reader->ReadRows({rows, count}, layout_, slots.emplace(layout_, count));
  }

  static void RunNative(const Step& step, Slots& slots, std::vector<Matrix>& inputs) {
    inputs.clear();
    for (const size_t slot : step.inputs) inputs.push_back(slots.View(slot));
    std::vector<std::byte*> outputs(step.outputs.size());
    std::ranges::transform(step.outputs, outputs.begin(), [&](size_t i) { return slots.Data(i); });
    std::optional<nb::gil_scoped_release> without_gil;
    if (step.native->row_nanoseconds * slots.rows() > kNanosecondsUnderGil) without_gil.emplace();
    step.native->run(inputs, slots.rows(), outputs.data());
  }

  static void CallBack(const Step& step, Slots& slots) {
    nb::list inputs;
    for (const size_t slot : step.inputs) inputs.append(slots.Object(slot));
    const nb::object outputs = step.work(inputs);
    Require(PyList_CheckExact(outputs.ptr()) && nb::len(outputs) == step.outputs.size(),
            "a step gave other outputs");
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      slots.Set(step.outputs[i], nb::borrow(PyList_GetItem(outputs.ptr(), i)));
    }
  }

  // A marker in an output stands for a null, and so does anything else that is no text.
  bool HoldsMarker(const Matrix& matrix) const {
    for (size_t i = 0; matrix.type == kObjects && i < matrix.rows * matrix.columns; ++i) {
      PyObject* const cell = ObjectAt(CellAt(matrix, i / matrix.columns, i % matrix.columns));
      if (!PyUnicode_CheckExact(cell)) return true;
      const int found = PySet_Contains(markers_.ptr(), cell);
      if (found < 0) throw nb::python_error();
      if (found) return true;
    }
    return false;
  }

  nb::object Copies(std::span<const Matrix> matrices) const {
    nb::list copies;
    for (size_t i = 0; i < matrices.size(); ++i) {
      const RowType& own = results_[i].type;
      copies.append(Join(matrices.subspan(i, 1), matrices[i].rows, own.dtype, own.type, false));
    }
    return copies;
  }

  SlotLayout layout_;
  std::optional<RowReader> by_name_, by_position_;
  std::vector<Step> steps_;
  std::vector<Result> results_;
  nb::object markers_;
  size_t most_rows_;
};

}  // namespace

void BindRows(nb::module_& module) {
  module.attr("MOST_FEW_ROWS") = kMostFewRows;
  BindRowEndings(module);
  BindRowReader(module);
  BindRowSteps(module);
  nb::class_<RowProgram>(module, "RowProgram")
      .def(nb::init<const std::vector<std::optional<RowType::Given>>&, const RowReader*,
                    const RowReader*, const std::vector<RowProgram::GivenStep>&,
                    const std::vector<std::pair<size_t, RowType::Given>>&, nb::object, size_t>(),
           "slots"_a, "by_name"_a.none(), "by_position"_a.none(), "steps"_a, "results"_a,
           "markers"_a, "most_rows"_a)
      .def("run", &RowProgram::Run, "table"_a.none(), "ending"_a.none());
}

}  // namespace ot
