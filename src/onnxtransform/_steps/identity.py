"""Hand a tensor on under another name."""

from dataclasses import dataclass

from onnxtransform._core.types import Array, DType
from onnxtransform._graph.node import Node
from onnxtransform._runtime.workspace import Workspace
from onnxtransform._steps.native import NativeStep


@dataclass(frozen=True, eq=False)
class Identity(NativeStep[None]):
    name = "Identity"

    node: Node
    inputs: tuple[str]
    outputs: tuple[str, ...]
    dtype: DType

    def compute(self, loaded: None, inputs: list[Array], work: Workspace) -> Array:
        return inputs[0]
