"""NumPy arrays, SciPy sparse matrices, and lists of rows or dicts. All give a NumPy array back."""

import itertools
import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.columns import Block, Column, DictBlock, DictColumn, Piece, object_array
from onnxtransform._core.errors import SchemaError, short
from onnxtransform._core.message import row_named
from onnxtransform._core.types import Array
from onnxtransform._tables.conversions import to_objects
from onnxtransform._tables.table import Table, runs

_MOST_CONVERTED_AT_ONCE = 2**16  # a larger copy would count against the memory limit
_FEW_CELLS = 32  # up to here, Python's max is quicker than starting NumPy's
_EXACT_INTEGERS = {np.dtype(code).itemsize: 2 ** (np.finfo(code).nmant + 1) for code in "efdg"}


class NumpyTable(Table):
    """A matrix keeps its columns. Any other array is one column, of scalars or of tensors."""

    row_major = has_two_nulls = True

    def __init__(
        self, data: Any, names: list[Hashable] | None = None, *, one_column: bool = False
    ) -> None:
        self.data = data
        self._one_column = one_column or data.ndim != 2
        self.rows = data.shape[0]
        self.named = names is not None
        self.names = (
            names if names is not None else list(range(1 if self._one_column else data.shape[1]))
        )

    def select(self, positions: Sequence[int]) -> list[Piece]:
        data = self.data
        if data.dtype.names:
            return [Column(self.names[i], _unmasked(data[self.names[i]])) for i in positions]
        if self._one_column:
            return [Column(0, _unmasked(data)) for _ in positions]
        if data.dtype.kind not in "biuf" or isinstance(data, np.ma.MaskedArray):
            return [Column(self.names[i], _unmasked(data[:, i])) for i in positions]
        if positions == range(data.shape[1]):
            return [Block(self.names, data)]
        return [Block(self.names[run], data[:, run]) for run in runs(positions)]

    def select_numbers(self, positions: Sequence[int]) -> list[Piece]:
        """Python numbers, as in a list of dicts, are converted all at once."""
        data = self.data
        if data.dtype != object or self._one_column or type(data) is not np.ndarray:
            return self.select(positions)
        if len(spans := runs(positions)) == 1:
            cells, names = data[:, spans[0]], self.names[spans[0]]
        else:
            cells, names = data[:, positions], [self.names[i] for i in positions]
        numbers = _as_numbers(cells) if cells.size <= _MOST_CONVERTED_AT_ONCE else None
        return self.select(positions) if numbers is None else [Block(names, numbers)]

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        if keep:
            return self.build([*self.select(keep), *results], self)
        return to_matrix(results[0]) if len(results) == 1 else self.build(results, self)

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        parts = list(map(to_matrix, pieces))
        return np.concatenate(parts, axis=1, dtype=_lossless_dtype(parts), casting="unsafe")


class DictTable(NumpyTable):
    """Rows as dicts. Each must have the keys that are used, as it would have to on its own."""

    has_two_nulls = False
    keyed_rows = True

    def __init__(self, rows: Sequence[Mapping[Hashable, Any]]) -> None:
        keys = rows[0] if len(rows) == 1 else dict.fromkeys(itertools.chain.from_iterable(rows))
        names = list(keys)
        cells = itertools.chain.from_iterable(map(row.get, names) for row in rows)
        count = len(rows) * len(names)
        super().__init__(object_array(cells, count).reshape(len(rows), len(names)), names)
        self._uneven = rows if sum(map(len, rows)) < count else ()

    def select(self, positions: Sequence[int]) -> list[Piece]:
        names = [self.names[position] for position in positions] if self._uneven else []
        for row, cells in enumerate(self._uneven):
            if lacking := [name for name in names if name not in cells]:
                raise SchemaError(
                    f"The table lacks {lacking[0]!r} in "
                    + row_named(row)
                    + ", but has it in others.",
                    "add or rename that key. For a missing value, give it None.",
                    column=lacking[0],
                )
        return [DictColumn(*each) for each in super().select(positions)]

    def select_numbers(self, positions: Sequence[int]) -> list[Piece]:
        pieces = super().select_numbers(positions)
        return [DictBlock(*each) if type(each) is Block else each for each in pieces]


def _as_numbers(cells: Array) -> Array | None:
    """The cells in a numeric type, if each is a plain number that it holds without a doubt."""
    values = cells.ravel().tolist()
    kinds = set(map(type, values))
    if kinds <= {float, np.float64}:
        return cells.astype(np.float64)
    if not kinds <= {float, np.float64, int}:
        return None
    # Larger integers may be rounded or refused, and the message should show them as they were.
    if any(abs(each) > 2**24 for each in values if type(each) is int):
        return None
    return cells.astype(np.int64 if kinds == {int} else np.float64)


def read_array(data: Any, one_column: bool) -> NumpyTable:
    if type(data) is np.ndarray and data.ndim == 2 and not (one_column or data.dtype.names):
        return NumpyTable(data)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(data) and data.ndim == 2:
        return NumpyTable(sparse.csr_array(data))
    if isinstance(data, Mapping):
        data = [_as_row(data)]
    if isinstance(data, list | tuple):
        if data and not one_column and all(isinstance(row, Mapping) for row in data):
            return DictTable(data)
        data = object_array(data) if one_column else _objects(data)
    elif hasattr(data, "__array__") and not isinstance(data, np.ma.MaskedArray):
        data = np.asarray(data)
    if not isinstance(data, np.ndarray) or data.ndim == 0:
        is_path = isinstance(data, str | os.PathLike)
        raise SchemaError(
            f"X is {short(data)}, which is not a table.",
            "put a single value in a list, or read a file into a table first."
            if is_path
            else "pass a data frame, an Arrow table or reader, an array, or a list of rows.",
        )
    if data.ndim == 1 and data.dtype.kind in "biufc" and data.size:
        raise SchemaError(
            f"X is a 1-D array of {data.size} numbers, which could be one row or one column.",
            "Reshape your data with X.reshape(-1, 1) for a column, or X.reshape(1, -1) for a row.",
        )
    if data.dtype.names:
        return NumpyTable(data, list(data.dtype.names))
    # A matrix of objects with one column already is that column.
    cells = one_column and not (data.dtype == object and data.shape[1:] == (1,))
    return NumpyTable(data, one_column=cells)


def _as_row(data: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
    if all(getattr(cell, "ndim", isinstance(cell, list | tuple)) for cell in data.values()):
        raise SchemaError(
            f"X is {short(data)}, which is not a table: it could be one row, or columns.",
            "pass [X] for one row, or pd.DataFrame(X) for columns.",
        )
    return data


def _objects(rows: Sequence[Any]) -> Array:
    """Rows of one length become a matrix, and others one column. NumPy would coerce values."""
    if rows and all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        widths = {len(row) for row in rows}
        if all(isinstance(row, np.ndarray) for row in rows):
            if len({(row.shape, row.dtype, type(row)) for row in rows}) == 1:
                return (np.ma.stack if np.ma.isMA(rows[0]) else np.stack)(rows)
        elif len(widths) == 1 and not any(
            isinstance(v, list | tuple | np.ndarray) for v in rows[0]
        ):
            return object_array(v for row in rows for v in row).reshape(len(rows), *widths)
    return object_array(rows, len(rows))


def _unmasked(values: Array) -> Array:
    """Masked cells become NaN, or None where there is no NaN."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    null = np.nan if values.dtype.kind == "f" else None
    plain = np.array(values, dtype=object if null is None else None)
    plain[np.ma.getmaskarray(values)] = null
    return plain


def to_matrix(piece: Piece) -> Array:
    values = piece.values
    if isinstance(piece, Block):
        if type(values) is np.ndarray:
            return values
        return _unmasked(values) if isinstance(values, np.ndarray) else np.asarray(values.toarray())
    plain = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biufO"
    return np.reshape(values if plain else to_objects(values), (-1, 1))


def _lossless_dtype(parts: list[Array]) -> Any:
    common = np.result_type(*parts)
    if common.kind == "f":
        for part in parts:
            if part.dtype.kind in "iu" and _magnitude(part) > _EXACT_INTEGERS[common.itemsize]:
                return object
    return common


def _magnitude(integers: Array) -> int:
    if integers.size > _FEW_CELLS:
        return max(int(integers.max()), -int(integers.min()))
    return max(map(abs, integers.ravel().tolist()), default=0)
