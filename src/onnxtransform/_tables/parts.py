"""View a table in memory a few rows at a time, without copying them."""

from collections.abc import Iterator, Sequence
from typing import Any

from onnxtransform._core.columns import Column, Piece, single_columns
from onnxtransform._tables.table import Table


class _Part(Table):
    """It is only read, and never makes a result."""

    row_major = True

    def __init__(self, whole: Table, columns: list[Column], rows: slice) -> None:
        self.data = [each._replace(values=each.values[rows]) for each in columns]
        self.rows, self.names = rows.stop - rows.start, [each.name for each in columns]
        self.has_two_nulls = whole.has_two_nulls

    def select(self, positions: Sequence[int]) -> list[Piece]:
        return [self.data[position] for position in positions]

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        raise NotImplementedError

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        raise NotImplementedError


def in_parts(table: Table, positions: Sequence[int], rows: int) -> Iterator[tuple[int, Table]]:
    """Yield the columns at these positions in parts of so many rows, each with its first row."""
    columns = single_columns(table.select(positions))
    for start in range(0, table.rows, rows):
        yield start, _Part(table, columns, slice(start, min(start + rows, table.rows)))
