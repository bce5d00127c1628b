"""What the operators that we run ourselves have in common."""

from abc import ABC, abstractmethod
from typing import Any

import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.memory import WorkingMemory
from onnxtransform._core.types import Array, DType

Range = tuple[_native.File, int, int]


class NativeOp(ABC):
    """Stands in for ``node``, and for the nodes around it that it takes over."""

    name: str
    node: onnx.NodeProto
    inputs: list[str]
    output: str
    dtype: DType

    @abstractmethod
    def run(self, inputs: list[Any], pool: _native.ThreadPool, memory: WorkingMemory) -> Array:
        """Raises ValueError or IndexError for inputs that ONNX Runtime would refuse too."""

    def flops(self, sizes: TensorSizes) -> Array | float:
        return 0.0

    def scratch_bytes(self, sizes: TensorSizes) -> Array | float:
        """What it needs beyond its inputs and its output."""
        return 0.0
