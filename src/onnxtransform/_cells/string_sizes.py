"""Measure the strings in a column's cells, without copying them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform import _native
from onnxtransform._core.columns import Rows, is_list, positions, row_count, run_positions
from onnxtransform._core.types import Array

_VIEW_BYTES = 16  # a view starts with its string's length


def string_bytes(values: Any, rows: Rows) -> Array:
    """For each of these rows, the bytes of all strings in its cell, at any depth."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind != "O":
            return _of_numpy_text(values, rows)
        cells = values[rows].tolist()
        sizes = _native.measure_texts(cells)
        for place in np.flatnonzero(sizes < 0).tolist():
            sizes[place] = _of_object(cells[place])
        return sizes
    start, stop = (
        (rows.start, rows.stop)
        if isinstance(rows, slice)
        else (int(rows.min()), int(rows.max()) + 1)
    )
    span = values[start:stop]
    lengths: Array = np.concatenate([*map(_of_arrow, getattr(span, "chunks", [span]))])
    return lengths if isinstance(rows, slice) else np.asarray(lengths[rows - start])


def _of_numpy_text(values: Array, rows: Rows) -> Array:
    if values.dtype.kind == "T":
        return np.array([_of_object(values[row]) for row in positions(rows).tolist()], np.int64)
    width = values[:1].nbytes if values.dtype.kind in "US" else 0
    return np.full(row_count(rows), width)


def _of_object(cell: Any) -> int:
    if isinstance(cell, str):
        return len(cell) * (1 if cell.isascii() else 4)
    if isinstance(cell, bytes):
        return len(cell)
    if isinstance(cell, np.ndarray):
        return sum(map(_of_object, cell.flat)) if cell.dtype.kind in "OUST" else 0
    if isinstance(cell, Mapping):
        return sum(map(_of_object, cell.items()))
    return sum(map(_of_object, cell)) if isinstance(cell, list | tuple) else 0


def _of_arrow(cells: Any) -> Array:
    kind, none = cells.type, np.zeros(len(cells), np.int64)
    if not len(cells):
        return none
    if isinstance(kind, pa.BaseExtensionType):
        return _of_arrow(cells.storage)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        views = np.frombuffer(
            cells.buffers()[1], np.int32, 4 * len(cells), cells.offset * _VIEW_BYTES
        )
        return np.where(cells.is_valid(), views[::4], none)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return np.asarray(pc.binary_length(cells).fill_null(0), np.int64)
    if pa.types.is_dictionary(kind):
        entries = np.append(_of_arrow(cells.dictionary), 0)
        return np.asarray(entries[np.asarray(cells.indices.cast(pa.int64()).fill_null(-1))])
    if pa.types.is_run_end_encoded(kind):
        return np.asarray(_of_arrow(cells.values)[run_positions(cells)])
    if pa.types.is_struct(kind):
        return sum(map(_of_arrow, cells.flatten()), none)
    if pa.types.is_map(kind):
        return _of_arrow(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if not is_list(kind):
        return none
    ends = np.cumsum(np.asarray(cells.value_lengths().fill_null(0)))
    totals: Array = np.append(0, np.cumsum(_of_arrow(cells.flatten())))
    return np.diff(totals.take(np.append(0, ends)))
