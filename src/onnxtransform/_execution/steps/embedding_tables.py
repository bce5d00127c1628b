"""Rows of an embedding table that stays in its file."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._model.weights import Weight, element_bits, read_rows

_SCANNED = 2**17  # elements
_FEW_ROWS = 16  # among which it does not pay to look for equal ones


def gather_stored(
    table: StoredWeight, indices: Array, empty: Callable[..., Array] = np.empty
) -> Array:
    read = _read_columns if table.transposed else read_rows
    rows = read(table.weight, indices, empty).astype(table.dtype, copy=False)
    if table.scales is not None and table.zeros is not None:
        axis = 1 - table.axis if table.transposed else table.axis
        later = [1] * (len(table.weight.shape) - 1 - axis)
        for apply, each in ((np.subtract, table.zeros), (np.multiply, table.scales)):
            own = each[indices] if axis == 0 else each
            apply(rows, np.reshape(own, (*np.shape(own), *later)), out=rows)
    return rows


def _read_columns(weight: Weight, indices: Array, empty: Callable[..., Array]) -> Array:
    """Read the whole table, piece by piece, if it is also a decoder's projection."""
    depth, count = weight.shape
    result, step = empty((*np.shape(indices), depth), weight.dtype), max(_SCANNED // count, 1)
    for start in range(0, depth, step):
        rows = read_rows(weight, np.arange(start, min(start + step, depth)))
        result[..., start : start + step] = np.moveaxis(rows.take(indices, axis=1), 0, -1)
    return result


@dataclass(frozen=True, eq=False)
class BlockTable:
    """The table of a GatherBlockQuantized: a matrix whose rows are cut into blocks."""

    values: Weight
    scales: Weight
    zeros: Weight | None
    bits: int
    block: int

    @functools.cached_property
    def width(self) -> int:
        return self.values.shape[1] * element_bits(self.values.element_type) // self.bits

    def __call__(self, indices: Array) -> Array:
        indices = np.asarray(indices)
        rows, places = indices.ravel(), None
        if len(rows) > _FEW_ROWS:
            rows, places = np.unique(rows, return_inverse=True)
        scales = read_rows(self.scales, rows)
        values = self._less_zeros(rows, scales.shape[1])
        values *= scales.repeat(self.block, axis=1)[:, : self.width]
        values = values if places is None else values[places]
        return np.asarray(values.reshape(*indices.shape, self.width), scales.dtype)

    def _less_zeros(self, rows: Array, blocks: int) -> Array:
        if self._in_bytes:
            in_bytes, numbers = self._in_bytes
            return numbers.take(read_rows(in_bytes, rows), axis=0).reshape(len(rows), self.width)
        values: Array = self._numbers(self.values, rows, self.width).astype(np.float32)
        if self.zeros:
            zeros = self._numbers(self.zeros, rows, blocks)
            values -= zeros.repeat(self.block, axis=1)[:, : self.width]
        return values

    @functools.cached_property
    def _in_bytes(self) -> tuple[Weight, Array] | None:
        """Without zero points, a row of whole bytes is looked up in the numbers of each byte."""
        if self.zeros or self.width * self.bits % 8:
            return None
        numbers = np.arange(256)[:, None] >> np.arange(0, 8, self.bits) & 2**self.bits - 1
        if self.values.element_type == TensorProto.INT4:
            numbers = (numbers ^ 8) - 8
        elif self.values.element_type == TensorProto.UINT8:
            numbers -= 1 << self.bits - 1
        shape = self.values.shape[0], self.width * self.bits // 8
        in_bytes = replace(self.values, element_type=TensorProto.UINT8, shape=shape)
        return in_bytes, numbers.astype(np.float32)

    def _numbers(self, weight: Weight, rows: Array, count: int) -> Any:
        if element_bits(weight.element_type) == 8:
            raw = read_rows(weight, rows)
            return raw if self.bits == 8 else _nibbles(raw)[:, :count]
        # Two elements share a byte across the end of a row too.
        rows = np.where(rows < 0, rows + weight.shape[0], rows)
        if len(rows) and not 0 <= rows.min() <= rows.max() < weight.shape[0]:
            raise IndexError("an index is out of the table's bounds")
        flat = Weight(
            weight.file, weight.offset, weight.length, TensorProto.UINT8, (weight.length,)
        )
        if count % 2:
            places = rows[:, None] * count + np.arange(count)
            numbers = read_rows(flat, places // 2) >> (places % 2 * 4).astype(np.uint8) & 15
        else:
            shape = (weight.shape[0], math.prod(weight.shape[1:]) // 2)
            numbers = _nibbles(read_rows(flat.reshaped(shape), rows))
        return (
            (numbers << 4).view(np.int8) >> 4
            if weight.element_type == TensorProto.INT4
            else numbers
        )


def _nibbles(raw: Array) -> Array:
    wide = raw.astype("<u2")
    return np.asarray(((wide | wide << 4) & 0x0F0F).view(np.uint8))
