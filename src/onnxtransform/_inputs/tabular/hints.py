"""The hint for a null that an input cannot hold. Following it must not lead to a wrong result."""

from onnxtransform._core.types import STRING, DType, passed_as
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.feeder import PROPAGATE
from onnxtransform._graph.missing import MissingMarker


def fill_hint(binding: Binding, dtype: DType, marker: MissingMarker | None) -> str:
    def filled(value: object) -> str:
        columns = list(binding.columns)
        source = repr(columns[0]) if len(columns) == 1 else "[...]"
        shown = "..." if value is ... else repr(value)
        return f"inputs={{{binding.input!r}: Input({source}, fill={shown})}}"

    if passed_as(dtype).kind == "f":
        return (
            f"pass {filled(...)} with the value that stood for a missing one in training, or "
            f"{PROPAGATE} If the source takes NaN, as scikit-learn's forests do, export it with "
            "to_onnx(estimator, X), which keeps its rule."
        )
    if marker is None or isinstance(marker.value, str) != (dtype == STRING):
        return (
            f"pass {PROPAGATE} The model has no marker for a missing value here, so "
            f"{filled(...)} changes what it sees: it takes the fill for a real value."
        )
    operator = marker.node.op
    if dtype == STRING or float(marker.value).is_integer():
        value = marker.value if dtype == STRING else int(marker.value)
        return (
            f"the model's {operator} has {value!r} as its marker for a missing value, so pass "
            f"{filled(value)}. Or pass {PROPAGATE}"
        )
    cause = f"the model's {operator} replaces {marker.value}, which this input cannot carry to it."
    if (
        marker.replacement is not None
        and float(marker.replacement).is_integer()
        and len(binding.columns) == 1
    ):
        fix = f"Pass what it would put there, {filled(int(marker.replacement))}."
    else:
        fix = "Any fill would bypass it, so export the model with a float input for this column."
    return f"{cause} {fix} Or pass {PROPAGATE}"
