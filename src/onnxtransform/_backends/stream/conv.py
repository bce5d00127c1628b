"""Conv with a large weight, as a product of the input's patches and that weight.

A session lays such a weight out anew each time it is built, which takes five times its size and
longer than running it. Results have channels last in memory, behind a view with ONNX's axes, so
that a chain of these needs no transposition.
"""

from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.matmul import WeightProduct
from onnxtransform._backends.stream.memory import WorkingMemory
from onnxtransform._backends.stream.stored import Lookup, Stored
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model import graph as g

# Smaller ones work on large images, where ONNX Runtime's direct convolution wins.
_SMALLEST_ELEMENTS = MIB // 4


class Conv(WeightProduct):
    name = "Conv"

    def __init__(self, node: onnx.NodeProto, stored: Stored, bias: Array | None) -> None:
        super().__init__(node, stored, transposed=True)
        self.inputs, self._bias = [node.input[0]], bias
        self._channels, *self._taps = stored.weight.shape[1:]
        self._strides, self._dilations = (
            g.attribute(node, n, [1, 1]) for n in ("strides", "dilations")
        )
        self._pads = g.attribute(node, "pads", [0] * 4)
        self._pointwise = self._taps == self._strides == [1, 1] and not any(self._pads)

    def absorb_add(self, other: str, constant: Array | None, same_shape: bool) -> bool:
        """A residual connection."""
        if not same_shape or constant is not None or len(self.inputs) > 1:
            return False
        self.inputs.append(other)
        return True

    def _operands(self, inputs: list[Any], memory: WorkingMemory) -> tuple[Array, tuple[int, ...]]:
        if inputs[0].ndim != 4 or inputs[0].shape[1] != self._channels:
            raise ValueError(
                f"shape {inputs[0].shape} is not that of images with {self._channels} channels"
            )
        pixels = memory.contiguous(inputs[0].transpose(0, 2, 3, 1))
        sizes = [self._output_size(axis, size) for axis, size in enumerate(pixels.shape[1:3])]
        if min(sizes) < 1:
            raise ValueError(f"shape {inputs[0].shape} is smaller than the kernel")
        if not self._pointwise:
            patches = memory.empty((len(pixels), *sizes, self._depth), FLOAT32)
            _native.unfold(
                pixels, patches, self._taps, self._strides, self._dilations, self._pads[:2]
            )
            pixels = patches
        return pixels.reshape(-1, self._depth), (len(pixels), *sizes, self._columns)

    def _output_size(self, axis: int, size: int) -> int:
        padded = size + self._pads[axis] + self._pads[axis + 2]
        reach = (self._taps[axis] - 1) * self._dilations[axis] + 1
        return int((padded - reach) // self._strides[axis] + 1)

    def _start(self, out: Array, inputs: list[Any]) -> bool:
        if len(inputs) > 1:
            np.add(
                inputs[1],
                0 if self._bias is None else self._bias[:, None, None],
                out=self._finish(out, inputs),
            )
        return len(inputs) > 1

    def _finish(self, out: Array, inputs: list[Any]) -> Array:
        return out.transpose(0, 3, 1, 2)

    def scratch_bytes(self, sizes: TensorSizes) -> Array:
        patches: Array = (
            sizes.total([self.output]) * self._depth / self._columns * (not self._pointwise)
        )
        return patches + sizes.total(self.inputs[:1])


def match_conv(node: onnx.NodeProto, lookup: Lookup) -> Conv | None:
    stored = lookup.weight_operand(node, 1) if g.standard_op(node) == "Conv" else None
    if not stored or stored.dtype != FLOAT32 or stored.axis != 0 or len(stored.weight.shape) != 4:
        return None
    shape = stored.weight.shape
    plain = (
        g.attribute(node, "group", 1) == 1 and g.attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"
    )
    steps = [*g.attribute(node, "strides", [1, 1]), *g.attribute(node, "dilations", [1, 1])]
    pads = g.attribute(node, "pads", [0] * 4)
    valid = len(steps) == len(pads) == 4 and min(steps) > 0 and min(pads) >= 0
    bias = lookup.array(node.input[2]) if any(node.input[2:]) else np.zeros(shape[0], np.float32)
    if (
        not plain
        or not valid
        or bias is None
        or bias.shape != shape[:1]
        or np.prod(shape) < _SMALLEST_ELEMENTS
    ):
        return None
    return Conv(node, stored, bias)
