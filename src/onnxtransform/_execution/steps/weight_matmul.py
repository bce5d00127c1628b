"""The base of the steps whose work is one matrix multiplication with a stored weight."""

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import FLOAT32, Array, DType
from onnxtransform._execution.scheduler.step import FileRange, Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

# Bytes of the file per second, when the weight is laid out to be held, and when it is tiled.
HOLD_RATE, TILE_RATE = 4e9, 8e9


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightMatMul(NativeStep[_native.MatMul]):
    """The kernel converts a float16 or quantized weight to float32 as it reads it."""

    threaded = joins_batches = True

    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str]
    stored: StoredWeight
    transposed: bool
    """Whether the file holds the right-hand matrix with a row for each of its columns."""
    bias: Array | None = None
    activation: str = ""

    @abstractmethod
    def left_matrix(self, inputs: list[Any], work: Workspace) -> tuple[Array, tuple[int, ...]]:
        """The left-hand matrix, and the shape to give the result."""

    def prefill(self, out: Array, inputs: list[Any]) -> bool:
        """Fill ``out`` with what the result is added to, bias included, or return False."""
        return False

    @abstractmethod
    def finish(self, out: Array, inputs: list[Any]) -> Array:
        """The operator's output, from the result of the multiplication."""

    @functools.cached_property
    def _file_shape(self) -> tuple[int, int]:
        first, *others = self.stored.weight.shape
        return first, math.prod(others)

    @property
    def depth(self) -> int:
        return self._file_shape[self.transposed]

    @property
    def columns(self) -> int:
        return self._file_shape[not self.transposed]

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.stored.dtype

    @property
    def ranges(self) -> list[FileRange]:  # type: ignore[override]
        weight = self.stored.weight
        return [(weight.file, weight.offset, weight.length)]

    def _kernel(self) -> _native.MatMul:
        stored, weight = self.stored, self.stored.weight
        return _native.MatMul(
            *(weight.file, weight.offset, *self._file_shape, weight.element_type, self.transposed),
            *(stored.scales, stored.zeros, stored.axis),
        )

    def weights(self) -> Weights:
        length = self.stored.weight.length
        return Weights(
            held=self._kernel().held_bytes,
            seconds=length / HOLD_RATE,
            pooled=True,
            tile_bytes=_native.SLAB_BYTES,
            tile_seconds=length / TILE_RATE,
        )

    def flops(self, sizes: BatchSizes) -> Amount:
        return sizes.total(*self.outputs) * (2 * self.depth / self.dtype.itemsize)

    def load(self, setup: Setup, work: Workspace) -> _native.MatMul:
        kernel = self._kernel()
        if not setup.tiled:
            kernel.hold(work.memory.empty((kernel.held_bytes // 4,), FLOAT32), work.pool)
        return kernel

    def compute(self, loaded: _native.MatMul, inputs: list[Any], work: Workspace) -> Array:
        return self.multiply(loaded, [inputs], work)[0]

    def run_wave(
        self, loaded: _native.MatMul, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        return [[out] for out in self._guarded(self.multiply, loaded, wave, work)]

    def multiply(
        self, kernel: _native.MatMul, wave: list[list[Any]], work: Workspace
    ) -> list[Array]:
        lefts, shapes = zip(*(self.left_matrix(each, work) for each in wave), strict=True)
        outs = work.memory.empties(shapes, FLOAT32)
        filled, *_ = map(self.prefill, outs, wave)
        flat = [out.reshape(-1, self.columns) for out in outs]
        kernel.multiply(
            lefts, flat, None if filled else self.bias, work.pool, self.activation, filled
        )
        return list(map(self.finish, outs, wave))
