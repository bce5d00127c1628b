"""MatMul and Gemm with a weight that is read tile by tile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.native_op import NativeOp, Range
from onnxtransform._backends.stream.stored import Lookup, Stored
from onnxtransform._backends.stream.memory import CallMemory
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model import graph as g

# A smaller weight costs next to nothing in an ONNX Runtime stage, which can fuse it.
_SMALLEST_BYTES = 64 * 1024
_PANEL_COLUMNS = 64


class MatMul(NativeOp):
    name = "MatMul"

    def __init__(
        self, node: onnx.NodeProto, stored: Stored, side: int, lookup: Lookup
    ) -> None:
        """``side`` is the weight's position among the inputs. W @ x is run as (x.T @ W.T).T."""
        self.node, self.output, self.dtype = node, node.output[0], stored.dtype
        self._weight_first = side == 0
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
        bias = lookup.array(self.inputs[1]) if len(self.inputs) > 1 else None
        if bias is not None and bias.shape == (self._columns,) and side and self._alpha == 1:
            self._bias = bias.astype(np.float32) * np.float32(self._beta)
            del self.inputs[1]

    def absorb(self, add: onnx.NodeProto, bias: Array | None) -> bool:
        """Take over the Add that follows, if it adds one constant per column."""
        plain = self.node.op_type == "MatMul" and not self._weight_first and self.dtype == FLOAT32
        if not plain or bias is None or bias.shape != (self._columns,):
            return False
        self._bias, self.output = bias, add.output[0]
        return True

    def run(self, inputs: list[Any], pool: _native.ThreadPool, memory: CallMemory) -> Array:
        return self.run_all([inputs], pool, memory)[0]

    def run_all(
        self,
        batches: Sequence[list[Any]],
        pool: _native.ThreadPool,
        memory: CallMemory,
    ) -> list[Array]:
        """All batches in one pass over the weight."""
        lefts = [self._left(inputs[0]) for inputs in batches]
        flat = [left.reshape(-1, self._depth) for left in lefts]
        outs = [
            memory.empty((len(x), self._columns), FLOAT32)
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


def match_matmul(node: onnx.NodeProto, lookup: Lookup) -> MatMul | None:
    if g.standard_op(node) == "Add":
        for product, bias in (node.input, node.input[::-1]):
            maker = lookup.private_maker(product)
            op = match_matmul(maker, lookup) if maker and maker.op_type == "MatMul" else None
            if op and op.absorb(node, lookup.array(bias)):
                return op
    if g.standard_op(node) not in ("MatMul", "Gemm") or len(node.input) < 2:
        return None
    for side in (1, 0):
        stored = lookup.stored(node.input[side])
        if not stored or not stored.widens or stored.dtype not in (np.float32, np.float16):
            continue
        # With both sides dequantized, ONNX Runtime uses an integer kernel, which rounds differently.
        other = lookup.made_by.get(node.input[1 - side])
        quantized = stored.scales is not None and other and other.op_type == "DequantizeLinear"
        if (
            len(stored.weight.shape) == 2
            and stored.weight.nbytes >= _SMALLEST_BYTES
            and not quantized
        ):
            return MatMul(node, stored, side, lookup)
    return None
