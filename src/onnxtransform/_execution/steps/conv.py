"""Conv with a large weight, as a matrix multiplication of the input's patches with that weight.

A session lays such a weight out anew each time it is built, which takes five times its size and
longer than running it. Results have their channels last in memory, behind a view with ONNX's axes,
so that a chain of these steps needs no transposition.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.weight_matmul import WeightMatMul
from onnxtransform._graph.tensors import BatchSizes


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(WeightMatMul):
    """A second input is a residual connection, which is added to the result."""

    name = "Conv"
    contiguous = False

    strides: list[int]
    dilations: list[int]
    pads: list[int]

    @property
    def _taps(self) -> list[int]:
        return list(self.stored.weight.shape[2:])

    @property
    def _pointwise(self) -> bool:
        return self._taps == self.strides == [1, 1] and not any(self.pads)

    def left_matrix(self, inputs: list[Any], work: Workspace) -> tuple[Array, tuple[int, ...]]:
        images, channels = inputs[0], self.stored.weight.shape[1]
        if images.ndim != 4 or images.shape[1] != channels:
            raise ValueError(f"shape {images.shape} is not that of images with {channels} channels")
        pixels = work.memory.contiguous(images.transpose(0, 2, 3, 1))
        sizes = [self._output_size(axis, size) for axis, size in enumerate(pixels.shape[1:3])]
        if min(sizes) < 1:
            raise ValueError(f"shape {images.shape} is smaller than the kernel")
        if not self._pointwise:
            patches = work.memory.empty((len(pixels), *sizes, self.depth), FLOAT32)
            window = self._taps, self.strides, self.dilations, self.pads[:2]
            _native.unfold(pixels, patches, *window, work.pool)
            pixels = patches
        return pixels.reshape(-1, self.depth), (len(pixels), *sizes, self.columns)

    def _output_size(self, axis: int, size: int) -> int:
        padded = size + self.pads[axis] + self.pads[axis + 2]
        reach = (self._taps[axis] - 1) * self.dilations[axis] + 1
        return (padded - reach) // self.strides[axis] + 1

    def multiply(
        self, kernel: _native.MatMul, wave: list[list[Any]], work: Workspace
    ) -> list[Array]:
        if all(map(self._residual_fits, wave)):
            return super().multiply(kernel, wave, work)
        # The Add broadcasts to a larger shape for these rows, so it cannot be done in the kernel.
        alone = replace(self, inputs=self.inputs[:1], activation="")
        results = alone.multiply(kernel, [inputs[:1] for inputs in wave], work)
        sums = [result + inputs[1] for result, inputs in zip(results, wave, strict=True)]
        return [np.maximum(each, 0, out=each) if self.activation else each for each in sums]

    def _residual_fits(self, inputs: list[Any]) -> bool:
        if len(inputs) == 1 or inputs[0].ndim != 4:
            return True
        sizes = (self._output_size(axis, size) for axis, size in enumerate(inputs[0].shape[2:]))
        return bool(inputs[1].shape == (len(inputs[0]), self.columns, *sizes))

    def prefill(self, out: Array, inputs: list[Any]) -> bool:
        if len(inputs) > 1:
            bias = 0 if self.bias is None else self.bias[:, None, None]
            np.add(inputs[1], bias, out=self.finish(out, inputs))
        return len(inputs) > 1

    def finish(self, out: Array, inputs: list[Any]) -> Array:
        return out.transpose(0, 3, 1, 2)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        patches_per_output = 0 if self._pointwise else self.depth / self.columns
        return sizes.total(*self.outputs) * patches_per_output + sizes.total(self.inputs[0])
