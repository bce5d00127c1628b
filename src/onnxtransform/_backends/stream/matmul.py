"""MatMul and Gemm with a weight that is read tile by tile."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.memory import WorkingMemory
from onnxtransform._backends.stream.native_op import NativeOp, Range
from onnxtransform._backends.stream.stored import Lookup, Stored
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model import graph as g

# A smaller weight costs next to nothing in an ONNX Runtime stage, which can fuse it.
_SMALLEST_ELEMENTS = 16 * 1024


class WeightProduct(NativeOp):
    """An operator whose work is one matrix product with a stored weight."""

    def __init__(self, node: onnx.NodeProto, stored: Stored, transposed: bool) -> None:
        self.node, self.output, self.dtype = node, node.output[0], stored.dtype
        weight = stored.weight
        rows, columns = weight.shape[0], math.prod(weight.shape[1:])
        self._depth, self._columns = (columns, rows) if transposed else (rows, columns)
        self.kernel = _native.MatMul(
            *(weight.file, weight.offset, rows, columns, weight.element_type, transposed),
            *(stored.scales, stored.zeros, stored.axis),
        )
        self.range: Range = (weight.file, weight.offset, weight.length)
        self._bias: Array | None = None
        self.activation = ""

    @property
    def is_final(self) -> bool:
        """Whether the kernel's result is the operator's, so that more can be done in the kernel."""
        return not self.activation

    @abstractmethod
    def absorb_add(self, other: str, constant: Array | None, same_shape: bool) -> bool:
        """Take over the addition of ``other`` to the result, if possible."""

    @abstractmethod
    def _operands(self, inputs: list[Any], memory: WorkingMemory) -> tuple[Array, tuple[int, ...]]:
        """The left matrix, and the shape of the product."""

    def _start(self, out: Array, inputs: list[Any]) -> bool:
        """Whether this has filled ``out`` with what the product is added to, bias included."""
        return False

    @abstractmethod
    def _finish(self, out: Array, inputs: list[Any]) -> Array: ...

    def run(self, inputs: list[Any], pool: _native.ThreadPool, memory: WorkingMemory) -> Array:
        return self.run_all([inputs], pool, memory)[0]

    def run_all(
        self, batches: Sequence[list[Any]], pool: _native.ThreadPool, memory: WorkingMemory
    ) -> list[Array]:
        """All batches in one pass over the weight."""
        lefts, shapes = zip(*(self._operands(inputs, memory) for inputs in batches), strict=True)
        outs = memory.empties(shapes, FLOAT32)
        started, *_ = map(self._start, outs, batches)
        flat = [out.reshape(-1, self._columns) for out in outs]
        self.kernel.multiply(
            lefts, flat, None if started else self._bias, pool, self.activation, started
        )
        return list(map(self._finish, outs, batches))

    def flops(self, sizes: TensorSizes) -> Array:
        return sizes.total([self.output]) / self.dtype.itemsize * 2 * self._depth


class MatMul(WeightProduct):
    name = "MatMul"

    def __init__(self, node: onnx.NodeProto, stored: Stored, side: int, lookup: Lookup) -> None:
        """``side`` is the weight's position among the inputs. W @ x is run as (x.T @ W.T).T."""
        self._weight_first = side == 0
        flags = [bool(g.attribute(node, name)) for name in ("transA", "transB")]
        super().__init__(node, stored, stored.transposed ^ flags[side] ^ self._weight_first)
        self._flip_input = flags[1 - side] ^ self._weight_first
        self._alpha, self._beta = (g.attribute(node, name, 1.0) for name in ("alpha", "beta"))
        self.inputs = [node.input[1 - side], *filter(None, node.input[2:] if self._beta else ())]
        bias = lookup.array(self.inputs[1]) if len(self.inputs) > 1 else None
        if bias is not None and bias.shape == (self._columns,) and side and self._alpha == 1:
            self._bias = bias.astype(np.float32) * np.float32(self._beta)
            del self.inputs[1]

    @property
    def is_final(self) -> bool:
        return (
            super().is_final
            and len(self.inputs) == 1
            and self._alpha == 1
            and self.dtype == FLOAT32
        )

    def absorb_add(self, other: str, constant: Array | None, same_shape: bool) -> bool:
        """A bias."""
        taken = self._bias is not None or self._weight_first
        if taken or constant is None or constant.shape != (self._columns,):
            return False
        self._bias = constant
        return True

    def _operands(self, inputs: list[Any], memory: WorkingMemory) -> tuple[Array, tuple[int, ...]]:
        value = inputs[0]
        left = value.swapaxes(-1, -2) if self._flip_input and value.ndim > 1 else value
        if left.shape[-1:] != (self._depth,) or (self.node.op_type == "Gemm" and left.ndim != 2):
            raise ValueError(f"shape {value.shape} does not fit a weight of depth {self._depth}")
        flat = np.ascontiguousarray(left, np.float32).reshape(-1, self._depth)
        return flat, (*left.shape[:-1], self._columns)

    def _finish(self, out: Array, inputs: list[Any]) -> Array:
        if self._weight_first and out.ndim > 1:
            out = out.swapaxes(-1, -2)
        if self._alpha != 1:
            out *= np.float32(self._alpha)
        for addend in inputs[1:]:
            out += addend * np.float32(self._beta)
        return out.astype(self.dtype, copy=False)

    def scratch_bytes(self, sizes: TensorSizes) -> Array | float:
        copies = self._flip_input or self._weight_first or self.dtype != FLOAT32
        return sizes.total([self.inputs[0], self.output]) * float(4 / self.dtype.itemsize * copies)


def match_matmul(node: onnx.NodeProto, lookup: Lookup) -> MatMul | None:
    for side in (1, 0) if g.standard_op(node) in ("MatMul", "Gemm") else ():
        stored = lookup.weight_operand(node, side)
        shape = stored.weight.shape if stored else ()
        if stored and len(shape) == 2 and math.prod(shape) >= _SMALLEST_ELEMENTS:
            return MatMul(node, stored, side, lookup)
    return None
