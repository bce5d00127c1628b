"""Hand a tensor on under another name."""

from dataclasses import dataclass

from onnxtransform._core.types import Array, DType
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node


@dataclass(frozen=True, eq=False)
class Identity(NativeStep[None]):
    name = "Identity"

    node: Node
    inputs: tuple[str]
    outputs: tuple[str, ...]
    dtype: DType

    def compute(self, loaded: None, inputs: list[Array], work: Workspace) -> Array:
        return inputs[0]

    def add_to_rows(self, loaded: None, rows: RowSteps) -> list[int]:
        return [rows.slot(self.inputs[0])]
