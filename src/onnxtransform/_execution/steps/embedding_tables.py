"""Rows of an embedding table that stays in its file."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._model.weights import Weight, element_bits, read_rows

_SCANNED = 2**17  # elements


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

    @property
    def width(self) -> int:
        return self.values.shape[1] * element_bits(self.values.element_type) // self.bits

    def __call__(self, indices: Array) -> Array:
        distinct, places = np.unique(np.ravel(indices), return_inverse=True)
        scales = read_rows(self.scales, distinct)
        values = self._numbers(self.values, distinct, self.width).astype(np.float32)
        if self.zeros:
            zeros = self._numbers(self.zeros, distinct, scales.shape[1])
            values -= zeros.repeat(self.block, axis=1)[:, : self.width]
        elif self.values.element_type == TensorProto.UINT8:
            values -= 1 << self.bits - 1
        values *= scales.repeat(self.block, axis=1)[:, : self.width]
        return np.asarray(values[places].reshape(*np.shape(indices), -1), scales.dtype)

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
