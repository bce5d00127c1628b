"""Give some columns of a table to a Python step, and join its result to the table again."""

import bisect
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from onnxtransform._core.columns import Block, Piece
from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.message import row_named
from onnxtransform._core.types import Array, DType
from onnxtransform._tables import read_table
from onnxtransform._tables.numpy_table import NumpyTable
from onnxtransform._tables.table import Table, runs

_EXACT_INTEGERS = 2.0**53


class Selection(NamedTuple):
    """Columns, as a ColumnTransformer hands them to one of its branches."""

    positions: list[int]
    names: list[Hashable] | None
    """They decide in a table that has names."""
    as_vector: bool

    @classmethod
    def like(cls, X: Any, positions: list[int], as_vector: bool) -> Self:
        table = read_table(X)
        names = [table.names[each] for each in positions] if table.named else None
        return cls(positions, names, as_vector)

    def of(self, X: Any) -> Any:
        if not hasattr(X, "columns"):
            cells = np.array(X, object) if isinstance(X, list) else X
            cells = cells.tocsr() if hasattr(cells, "tocsr") else cells
            return cells[:, self.positions[0] if self.as_vector else self.positions]
        own = read_table(X).names
        names = self.names or [own[each] for each in self.positions]
        if missing := [name for name in names if name not in own]:
            raise SchemaError(
                f"The table lacks {listing(missing)}, which it had in fit.",
                "add those columns.",
                column=missing[0],
            )
        if self.as_vector:
            return X[names[0]]
        return X[names] if hasattr(X, "iloc") else X.select(names)


def joined_names(table: Table, count: int) -> list[Hashable]:
    """The names of a table's columns, and then those of so many further ones."""
    if not table.named:
        return list(range(len(table.names) + count))
    return [*table.names, *(f"<result {number} of a Python step>" for number in range(count))]


def columns_of(data: Any) -> list[Hashable] | int | None:
    """The names of a frame's columns, the width of a matrix, or None for anything else."""
    if hasattr(data, "columns"):
        return read_table(data).names
    return data.shape[1] if len(getattr(data, "shape", ())) == 2 else None


def require_columns(data: Any, fitted: list[Hashable] | int | None, what: str) -> None:
    """For data that is read by position. Names count only where both sides have them."""
    found = columns_of(data)
    if found is None or fitted is None or found == fitted:
        return
    widths = [each if isinstance(each, int) else len(each) for each in (found, fitted)]
    if type(found) is type(fitted) or widths[0] != widths[1]:
        now, then = (
            f"{e} columns" if isinstance(e, int) else f"the columns {listing(e)}"
            for e in (found, fitted)
        )
        raise SchemaError(
            f"{what} has {now}, but had {then} for the X that accelerate was given.",
            "see to it that the columns and their order are the same for every table.",
        )


def as_matrix(result: Any, dtype: DType, rows: int, what: str) -> Array:
    """A Python step's result, as floats. Any that were none get the type that the graph takes."""
    values = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if len(values) != rows:
        raise SchemaError(
            f"{what} has {len(values)} rows for a table of {rows}.", "make it keep all the rows."
        )
    types = result.dtypes if hasattr(result, "iloc") and result.ndim == 2 else [values.dtype]
    if set(types) != {values.dtype} or values.dtype.kind != "f":  # another width may be an error
        values = values.astype(dtype, copy=False)
    matrix = values.reshape(rows, -1)
    wide = [getattr(each, "kind", "") in ("i", "u") and each.itemsize == 8 for each in types]
    if (
        any(wide)
        and (large := np.abs(matrix[:, wide] if wide[1:] else matrix) >= _EXACT_INTEGERS).any()
    ):
        raise SchemaError(
            f"{what} has an integer in "
            + row_named(int(large.any(axis=1).argmax()))
            + " that a float64 cannot hold.",
            "make that step give floats, or call accelerate with such a row in X.",
        )
    return matrix


class JoinedTable(Table):
    """A table with matrices to its right. Nothing is copied, and its results are arrays."""

    def __init__(self, X: Any, matrices: list[Array]) -> None:
        table = read_table(X)
        self._table, self._matrices = table, matrices
        self.data, self.rows, self.named = table.data, table.rows, table.named
        self.has_two_nulls = table.has_two_nulls
        self._starts = [
            *itertools.accumulate((m.shape[1] for m in matrices), initial=len(table.names))
        ]
        self.names = joined_names(table, self._starts[-1] - self._starts[0])

    def select(self, positions: Sequence[int]) -> list[Piece]:
        parts = itertools.groupby(positions, functools.partial(bisect.bisect, self._starts))
        return [piece for part, own in parts for piece in self._select(part, [*own])]

    def _select(self, part: int, positions: list[int]) -> list[Piece]:
        """Part 0 is the table, and the others are the results."""
        if not part:
            return self._table.select(positions)
        start, matrix = self._starts[part - 1], self._matrices[part - 1]
        return [
            Block(self.names[run], matrix[:, run.start - start : run.stop - start])
            for run in runs(positions)
        ]

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        return self.build([*self.select(keep), *results], self)

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        return NumpyTable.build(pieces, like)
