"""Columns as they pass between tables and casters: views of the owner's memory, not copies."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_FEW_CHUNKS, _LEAST_CHUNK_ROWS = 16, 4096

Rows: TypeAlias = slice | NDArray[np.intp]
"""Row positions. A slice has a start and a stop, and no step."""


class Column(NamedTuple):
    """One column: an Arrow chunked array, or a NumPy array whose first axis runs over rows."""

    name: Hashable
    values: Any


class NaColumn(Column):
    """An Arrow column whose nulls were pd.NA, which scikit-learn tells from NaN and None."""


class Block(NamedTuple):
    """Adjacent columns of one numeric type: a 2-D NumPy array, or a SciPy CSR matrix."""

    names: Sequence[Hashable]
    values: Any


class DictColumn(Column):
    """Cells of rows as dicts, whose numbers have no width of their own."""


class DictBlock(Block):
    """The numbers of several such columns."""


Piece: TypeAlias = Column | Block


def row_count(rows: Rows) -> int:
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def positions(rows: Rows) -> NDArray[np.intp]:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def part_of(rows: Rows, start: int, stop: int) -> Rows:
    if isinstance(rows, slice):
        return slice(rows.start + start, min(rows.start + stop, rows.stop))
    return rows[start:stop]


def first_text(pieces: list[Piece]) -> str | None:
    """Give the first cell of one column, if it is a string."""
    ((_, values),) = single_columns(pieces)
    first = values[:1]
    cells = first.to_pylist() if hasattr(first, "to_pylist") else list(first)
    return cells[0] if cells and isinstance(cells[0], str) else None


def single_columns(pieces: Sequence[Piece]) -> list[Column]:
    """Split each block into its columns."""
    columns = []
    for piece in pieces:
        if isinstance(piece, Column):
            columns.append(piece)
        else:
            dense = piece.values if isinstance(piece.values, np.ndarray) else piece.values.toarray()
            columns.extend(map(Column, piece.names, dense.T))
    return columns


def is_list(kind: pa.DataType) -> bool:
    """Whether this is any of Arrow's five list types."""
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists | pa.ListViewType | pa.LargeListViewType) and not isinstance(
        kind, pa.MapType
    )


def has_tiny_chunks(values: Any) -> bool:
    """Whether views of all its chunks at once would take much memory beside the column itself."""
    chunks = getattr(values, "num_chunks", 1)
    return bool(chunks > _FEW_CHUNKS and len(values) < chunks * _LEAST_CHUNK_ROWS)


def joined_chunks(values: Any) -> Any:
    """A chunked array as one array, in which no dictionary has a null among its entries.

    Arrow cannot unify dictionaries that have one, or that together outgrow their indices.
    """
    chunks, is_dictionary = values.chunks, pa.types.is_dictionary(values.type)
    if not (is_dictionary and any(chunk.dictionary.null_count for chunk in chunks)):
        try:
            return chunks[0] if len(chunks) == 1 else values.combine_chunks()
        except pa.ArrowInvalid:
            if "dictionary" not in str(values.type):
                raise
    if is_dictionary:
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in chunks]).dictionary_encode()
    return pa.array(values.to_pylist(), values.type)


def run_positions(cells: Any) -> NDArray[np.intp]:
    """For each cell of a run-end encoded array, the position of its value in ``cells.values``."""
    rows = np.arange(cells.offset, cells.offset + len(cells))
    return np.searchsorted(np.asarray(cells.run_ends), rows, "right")


def object_array(items: Any, count: int = -1) -> NDArray[np.object_]:
    """A 1-D array of the items themselves, even if they are lists of equal length."""
    return np.fromiter(items, dtype=object, count=count)


def tensor_as_lists(cells: Any) -> Any:
    """An array of ``fixed_shape_tensor`` as nested fixed-size lists."""
    storage, size = cells.storage, cells.storage.type.list_size
    elements = storage.values.slice(storage.offset * size, len(storage) * size)
    shape, permutation = cells.type.shape, cells.type.permutation
    if permutation and permutation != sorted(permutation):
        order = np.arange(len(elements)).reshape(-1, *shape)
        elements = elements.take(order.transpose(0, *(axis + 1 for axis in permutation)).ravel())
        shape = [shape[axis] for axis in permutation]
    for length in reversed(shape[1:]):
        elements = pa.FixedSizeListArray.from_arrays(elements, length)
    return pa.FixedSizeListArray.from_arrays(elements, shape[0], mask=storage.is_null())


def column_text(name: Hashable) -> str:
    """Name a column as scikit-learn names those of an array."""
    return f"x{name}" if isinstance(name, int) else str(name)
