"""Look up each row's label by its position, which would otherwise need a session of its own."""

from dataclasses import dataclass

from onnx import TensorProto

from onnxtransform._core.types import STRING, Array, DType
from onnxtransform._execution.rules.rule import GraphView
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node

_MOST_LABELS = 2**12


@dataclass(frozen=True, eq=False)
class Labels(NativeStep[None]):
    name = "Labels"

    node: Node
    inputs: tuple[str]
    outputs: tuple[str]
    labels: Array

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.labels.dtype

    def compute(self, loaded: None, inputs: list[Array], work: Workspace) -> Array:
        return self.labels.take(inputs[0])

    def add_to_rows(self, loaded: None, rows: RowSteps) -> list[int]:
        return rows.take(self.labels, rows.slot(self.inputs[0]))


def labels_at(node: Node, view: GraphView) -> Labels | None:
    """Match a Gather from a short list by one position for each row, and an Identity after it."""
    gather = view.producer(node.inputs[0]) if node.op == "Identity" else node
    if not gather or gather.op != "Gather" or gather.attribute("axis", 0) != 0:
        return None
    table, positions = gather.inputs
    if (
        table not in view.analysis.constants
        or (tensor := view.graph.initializers.get(table)) is None
    ):
        return None
    given = view.shapes[positions]
    if given.element_type != TensorProto.INT64 or len(given.axes or ()) != 1:
        return None
    try:
        labels = (
            view.array(table) if len(tensor.dims) == 1 and tensor.dims[0] <= _MOST_LABELS else None
        )
    except UnicodeError:
        return None
    if labels is None or not (labels.dtype == STRING or labels.dtype.char in "?bBhHiIlLqQfd"):
        return None
    return Labels(gather, (positions,), (node.outputs[0],), labels)
