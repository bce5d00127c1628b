"""The weight of a matrix multiplication, in each form in which models store one."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from onnx import TensorProto

from onnxtransform import _native
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.step import FileRange
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._model.weights import Weight, in_memory, read_rows

Kernel: TypeAlias = _native.MatMul | _native.IntegerMatMul
_NIBBLES = (TensorProto.INT4, TensorProto.UINT4)
LARGEST_INTEGER_BLOCK = 256
"""ONNX Runtime computes larger blocks in float32, whatever the accuracy level."""
_DEEPEST_BYTES = 2**16


@dataclass(frozen=True, eq=False)
class Dense:
    """A dense weight, maybe with a scale and a zero point for each row or column."""

    stored: StoredWeight
    integer: bool = False
    """Whether it is multiplied as integers, with activations that have one scale for a row."""
    span: range | None = None
    """The range of the stored weight's columns that this matrix uses."""

    @property
    def is_quantized(self) -> bool:
        """Whether ONNX Runtime has an operator for it that it cannot stream."""
        return self.integer

    @property
    def depth(self) -> int:
        return self.stored.weight.shape[self.stored.transposed]

    @property
    def _span(self) -> range:
        return self.span or range(self.stored.weight.shape[not self.stored.transposed])

    @property
    def columns(self) -> int:
        return len(self._span)

    @property
    def ranges(self) -> list[FileRange]:
        weight = self.stored.weight
        return [(weight.file, weight.offset, weight.length)] if self._span.start == 0 else []

    def _of_columns(self, values: Array | None, columns: Sequence[int]) -> Array | None:
        along_columns = self.stored.axis != self.stored.transposed
        return values[columns] if values is not None and along_columns else values

    @functools.cached_property
    def stays_integer(self) -> bool:
        """Whether it is held as bytes, for which each column needs a scale and a whole zero."""
        stored, zeros = self.stored, self.stored.zeros
        return self.integer or (
            stored.weight.element_type in (TensorProto.INT8, TensorProto.UINT8)
            and stored.axis != stored.transposed
            and self.depth <= _DEEPEST_BYTES
            and zeros is not None
            and bool(((zeros == np.round(zeros)) & (zeros >= -128) & (zeros < 256)).all())
        )

    def kernel(self, kernels: str | None = None) -> Kernel:
        stored, weight, span = self.stored, self.stored.weight, self._span
        scales, zeros = (self._of_columns(each, span) for each in (stored.scales, stored.zeros))
        shape, stride = (self.depth, len(span)), weight.shape[1]
        start = span.start * (stride if stored.transposed else 1) * weight.dtype.itemsize
        place = weight.file, weight.offset + start, *(shape[::-1] if stored.transposed else shape)
        if self.stays_integer:
            return _native.IntegerMatMul(
                *(*place, weight.element_type, scales, zeros, stride, kernels),
                float_rows=not self.integer,
                transposed=stored.transposed,
            )
        return _native.MatMul(
            *place,
            weight.element_type,
            stored.transposed,
            scales,
            zeros,
            stored.axis,
            kernels,
            stride,
        )

    def part(self, start: int, stop: int) -> Self:
        return replace(self, span=self._span[start:stop])

    def take(self, columns: Array) -> Self:
        """Read these columns, and no others, into memory."""
        stored, weight, columns = self.stored, self.stored.weight, columns + self._span.start
        values = (read_rows if stored.transposed else _read_columns)(weight, columns)
        scales, zeros = (
            self._of_columns(v, columns.tolist()) for v in (stored.scales, stored.zeros)
        )
        taken = replace(stored, weight=in_memory(values), scales=scales, zeros=zeros)
        return replace(self, stored=taken, span=None)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A weight as MatMulNBits stores it. Its three tensors have a row for each column."""

    values: Weight
    scales: Weight
    zeros: Weight | None
    depth: int
    bits: int
    block: int
    integer: bool
    """Whether the activations are quantized too, in the same blocks."""
    is_quantized = True

    @property
    def columns(self) -> int:
        return self.values.shape[0]

    @property
    def _weights(self) -> list[Weight]:
        return [self.values, self.scales, *filter(None, [self.zeros])]

    @property
    def ranges(self) -> list[FileRange]:
        return [(each.file, each.offset, each.length) for each in self._weights]

    def kernel(self, kernels: str | None = None) -> Kernel:
        values, scales, *zeros = ((each.file, each.offset) for each in self._weights)
        float_zeros = self.zeros is not None and self.zeros.element_type != TensorProto.UINT8
        matrix = _native.BlockMatrix(
            *(values, scales, zeros[0] if zeros else None, self.depth, self.columns),
            *(self.bits, self.block, self.scales.element_type, float_zeros),
        )
        if float_zeros or self.block > LARGEST_INTEGER_BLOCK:
            return _native.MatMul(matrix, kernels)
        return _native.IntegerMatMul(matrix, kernels, float_rows=not self.integer)

    def _with(self, weights: list[Weight]) -> Self:
        values, scales, *zeros = weights
        return replace(self, values=values, scales=scales, zeros=zeros[0] if zeros else None)

    def part(self, start: int, stop: int) -> Self:
        return self._with([each.rows(start, stop) for each in self._weights])

    def take(self, columns: Array) -> Self:
        """Read these columns, and no others, into memory."""
        return self._with([in_memory(read_rows(each, columns)) for each in self._weights])


@dataclass(frozen=True, eq=False)
class RowBlocks:
    """A weight behind a DequantizeLinear, with scales and zero points for each block of rows."""

    values: Weight
    scales: Weight
    zeros: Weight | None
    block: int
    span: range
    """The range of the stored weight's columns that this matrix uses."""
    is_quantized, integer = True, False

    @property
    def depth(self) -> int:
        return self.values.shape[0]

    @property
    def columns(self) -> int:
        return len(self.span)

    @property
    def ranges(self) -> list[FileRange]:
        weights = filter(None, [self.values, self.scales, self.zeros])
        return [(each.file, each.offset, each.length) for each in weights if not self.span.start]

    def kernel(self, kernels: str | None = None) -> Kernel:
        values, scales, zeros, kind = self.values, self.scales, self.zeros, self.values.element_type
        matrix = _native.RowBlocks(
            (values.file, values.offset),
            (scales.file, scales.offset),
            (zeros.file, zeros.offset) if zeros else None,
            rows=self.depth,
            stride=values.shape[1],
            first=self.span.start,
            columns=self.columns,
            block=self.block,
            bits=4 if kind in _NIBBLES else 8,
            is_signed=kind in (TensorProto.INT4, TensorProto.INT8),
        )
        return _native.MatMul(matrix, kernels)

    def part(self, start: int, stop: int) -> Self:
        return replace(self, span=self.span[start:stop])

    def take(self, columns: Array) -> Self:
        """Read these columns, and no others, into memory."""
        columns = columns + self.span.start
        values, scales, zeros = (
            each and in_memory(_read_columns(each, columns))
            for each in (self.values, self.scales, self.zeros)
        )
        assert values and scales
        return replace(self, values=values, scales=scales, zeros=zeros, span=range(len(columns)))


def _read_columns(weight: Weight, columns: Array) -> Array:
    places = np.arange(weight.shape[0])[:, None] * weight.shape[1] + columns
    if weight.element_type not in _NIBBLES:
        return read_rows(weight.reshaped((weight.shape[0] * weight.shape[1],)), places)
    pairs = replace(weight, element_type=TensorProto.UINT8, shape=(weight.length,))
    nibbles: Array = (read_rows(pairs, places // 2) >> places % 2 * 4 & 15).astype(np.uint8)
    return nibbles.view(weight.dtype)


Linear: TypeAlias = Dense | Blocks | RowBlocks
