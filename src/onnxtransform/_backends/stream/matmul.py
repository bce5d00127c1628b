"""MatMul and Gemm with a weight that is read tile by tile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.native_op import NativeOp, Range
from onnxtransform._backends.stream.stored import Constants, Stored
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model import graph as g

# A smaller weight costs next to nothing in an ONNX Runtime stage, which can fuse it.
_SMALLEST_BYTES = 64 * 1024
_PANEL_COLUMNS = 64


class MatMul(NativeOp):
    name = "MatMul"

    def __init__(
        self, node: onnx.NodeProto, stored: Stored, side: int, constants: Constants
    ) -> None:
        """``side`` is the weight's position among the inputs. W @ x is run as (x.T @ W.T).T."""
        self.node, self.dtype, self._weight_first = node, stored.dtype, side == 0
        flags = [bool(g.attribute(node, name)) for name in ("transA", "transB")]
        transposed = stored.transposed ^ flags[side] ^ self._weight_first
        self._flip_input = flags[1 - side] ^ self._weight_first
        self._alpha, self._beta = (g.attribute(node, name, 1.0) for name in ("alpha", "beta"))
        weight = stored.weight
        rows, columns = weight.shape
        self._depth, self._columns = (columns, rows) if transposed else (rows, columns)
        self.kernel = _native.MatMul(
            weight.file,
            weight.offset,
            rows,
            columns,
            weight.element_type,
            transposed,
            stored.scales,
            stored.zeros,
            stored.axis,
        )
        self.range: Range = (weight.file, weight.offset, weight.length)
        self.held_bytes = 4 * self._depth * -(-self._columns // _PANEL_COLUMNS) * _PANEL_COLUMNS

        self.inputs = [node.input[1 - side], *filter(None, node.input[2:])]
        self._bias = None
        bias = constants.array(self.inputs[1]) if len(self.inputs) > 1 else None
        if bias is not None and bias.shape == (self._columns,) and side and self._alpha == 1:
            self._bias = bias.astype(np.float32) * np.float32(self._beta)
            del self.inputs[1]

    def run(self, inputs: list[Any], pool: _native.ThreadPool) -> Array:
        return self.run_all([inputs], pool, lambda nbytes: np.empty(nbytes, np.uint8))[0]

    def run_all(
        self,
        batches: Sequence[list[Any]],
        pool: _native.ThreadPool,
        allocate: Callable[[int], Array],
    ) -> list[Array]:
        """All batches in one pass over the weight."""
        lefts = [self._left(inputs[0]) for inputs in batches]
        flat = [left.reshape(-1, self._depth) for left in lefts]
        outs = [
            allocate(4 * len(x) * self._columns).view(FLOAT32).reshape(-1, self._columns)
            for x in flat
        ]
        self.kernel.multiply(flat, outs, self._bias, pool)
        return [
            self._finish(out.reshape(*left.shape[:-1], self._columns), inputs[1:])
            for left, out, inputs in zip(lefts, outs, batches, strict=True)
        ]

    def _left(self, value: Array) -> Array:
        left = value.swapaxes(-1, -2) if self._flip_input and value.ndim > 1 else value
        if left.shape[-1:] != (self._depth,) or (self.node.op_type == "Gemm" and left.ndim != 2):
            raise ValueError(
                f"shape {value.shape} does not match a weight with {self._depth} inputs"
            )
        return np.ascontiguousarray(left, np.float32)

    def _finish(self, out: Array, addends: list[Array]) -> Array:
        if self._weight_first and out.ndim > 1:
            out = out.swapaxes(-1, -2)
        if self._alpha != 1:
            out *= np.float32(self._alpha)
        for addend in addends:
            out += addend * np.float32(self._beta)
        return np.ascontiguousarray(out, self.dtype)

    def flops(self, sizes: TensorSizes) -> Array:
        return sizes.total(self.node.output) / self.dtype.itemsize * 2 * self._depth

    def scratch_bytes(self, sizes: TensorSizes) -> Array | float:
        copies = self._flip_input or self._weight_first or self.dtype != FLOAT32
        both = sizes.total([self.inputs[0], self.node.output[0]])
        return both * 4 / self.dtype.itemsize if copies else 0.0


def match_matmul(node: onnx.NodeProto, constants: Constants) -> MatMul | None:
    if g.standard_op(node) not in ("MatMul", "Gemm") or len(node.input) < 2:
        return None
    for side in (1, 0):
        stored = constants.stored(node.input[side])
        if not stored or not stored.widens or stored.dtype not in (np.float32, np.float16):
            continue
        # With both sides dequantized, ONNX Runtime uses an integer kernel, which rounds differently.
        other = constants.made_by.get(node.input[1 - side])
        quantized = stored.scales is not None and other and other.op_type == "DequantizeLinear"
        if (
            len(stored.weight.shape) == 2
            and stored.weight.nbytes >= _SMALLEST_BYTES
            and not quantized
        ):
            return MatMul(node, stored, side, constants)
    return None
