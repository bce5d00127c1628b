"""Give some columns of a table to a Python step, and join its result to the table again."""

import bisect
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from onnxtransform._core.columns import Block, Piece
from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.types import Array, DType
from onnxtransform._tables import read_table
from onnxtransform._tables.numpy_table import NumpyTable
from onnxtransform._tables.table import Table, runs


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


def with_results(X: Any, results: Sequence[tuple[Any, DType]]) -> Table:
    """Put each result, as a matrix of the given type, to the right of X, which is not copied."""
    table = read_table(X)
    dense = [(each.toarray() if hasattr(each, "toarray") else each, t) for each, t in results]
    matrices = [np.asarray(each, dtype) for each, dtype in dense]
    for matrix in matrices:
        if len(matrix) != table.rows:
            raise SchemaError(
                f"A Python step gave {len(matrix)} rows for a table of {table.rows}.",
                "make it keep all the rows.",
            )
    return JoinedTable(table, [each if each.ndim == 2 else each[:, None] for each in matrices])


class JoinedTable(Table):
    """Its results are arrays."""

    def __init__(self, table: Table, matrices: list[Array]) -> None:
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
