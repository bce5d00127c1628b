"""The hint for a null that an input cannot hold. Following it must not lead to a wrong result."""

from onnxtransform._core.message import Message, Words, fix, spec_call
from onnxtransform._core.types import STRING, DType, passed_as
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.feeder import PROPAGATE
from onnxtransform._graph.missing import MissingMarker


def fill_hint(binding: Binding, dtype: DType, marker: MissingMarker | None) -> Message:
    def filled(value: object) -> Message:
        source = binding.columns[0] if len(binding.columns) == 1 else [...]
        return fix(inputs={binding.input: spec_call("Input", source, fill=value)})

    if passed_as(dtype).kind == "f":
        return Message(
            "pass " + filled(...) + " with the value that stood for a missing one in training, or ",
            PROPAGATE,
            " If the source takes NaN, as scikit-learn's forests do, export it with "
            "to_onnx(estimator, X), which keeps its rule.",
        )
    if marker is None or isinstance(marker.value, str) != (dtype == STRING):
        return Message(
            "pass " + PROPAGATE + " The model has no marker for a missing value here, so ",
            filled(...) + " changes what it sees: it takes the fill for a real value.",
        )
    operator = marker.node.op
    if dtype == STRING or float(marker.value).is_integer():
        value = marker.value if dtype == STRING else int(marker.value)
        return Message(
            f"the model's {operator} has {value!r} as its marker for a missing value, so pass ",
            filled(value) + ". Or pass " + PROPAGATE,
        )
    cause = f"the model's {operator} replaces {marker.value}, which this input cannot carry to it."
    if (
        marker.replacement is not None
        and float(marker.replacement).is_integer()
        and len(binding.columns) == 1
    ):
        way: Words = "Pass what it would put there, " + filled(int(marker.replacement)) + "."
    else:
        way = "Any fill would bypass it, so export the model with a float input for this column."
    return Message(cause, " ", way, " Or pass ", PROPAGATE)
