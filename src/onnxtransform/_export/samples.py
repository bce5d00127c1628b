"""Rows of any kind of X, in a form that can be edited and then turned back into that kind."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.step import is_sparse
from onnxtransform._tables import Edit, can_edit, read_table, with_cells
from onnxtransform._tables.conversions import to_objects


class EditableSample:
    """``table`` can be edited, and ``as_given`` turns an edited one into what the source takes."""

    def __init__(self, X: Any, rows: int | None = None) -> None:
        if is_sparse(X) and rows:  # the others would be made dense for nothing
            X = X.tocsr()[:rows]
        self.table, self.as_given = _editable(X)
        self.rows, self.width = self.table.shape

    def edited(self, rows: Array, edits: Mapping[int, Edit]) -> Any:
        return with_cells(self.table, rows, edits)

    def widened(self) -> "EditableSample":
        """An array of integers as floats. A table widens each column as an edit needs it."""
        wide = copy.copy(self)
        if isinstance(self.table, np.ndarray) and self.table.dtype.kind in "biu":
            wide.table = self.table.astype(FLOAT64)
        return wide

    @property
    def na(self) -> Any:
        """pd.NA, if the table can hold it, and else None."""
        can_hold = isinstance(self.table, np.ndarray) or hasattr(self.table, "iloc")
        return getattr(sys.modules.get("pandas"), "NA", None) if can_hold else None

    def as_strings(self, positions: Sequence[int]) -> "EditableSample":
        """A frame with these columns in pandas' type for strings whose null is pd.NA."""
        changed = copy.copy(self)
        if hasattr(self.table, "iloc"):
            changed.table = self.table.copy()
            for position in positions:
                column = self.table.iloc[:, position]
                if hasattr(column, "cat"):
                    column = column.cat.rename_categories(column.cat.categories.astype("string"))
                else:
                    column = column.astype("string")
                changed.table.isetitem(position, column)
        return changed

    def holds_objects(self, position: int) -> bool:
        """Whether a column can hold both NaN and None."""
        if isinstance(self.table, np.ndarray):
            return bool(self.table.dtype.kind == "O")
        is_pandas = hasattr(self.table, "iloc")
        return is_pandas and bool(self.table.dtypes.iloc[position] == np.dtype(object))

    def can_hold(self, position: int, values: Sequence[Any]) -> list[Any]:
        """The values that a column's type allows, which for a Polars Enum are its categories."""
        if not self.is_enum(position):
            return list(values)
        known = set(self.table.dtypes[position].categories)
        return [each for each in values if each in known]

    def is_enum(self, position: int) -> bool:
        is_polars = hasattr(self.table, "to_series")
        return is_polars and type(self.table.dtypes[position]).__name__ == "Enum"


def cells_of(table: Any) -> list[Array]:
    """Each column of a sample's table, as a vector of NumPy's."""
    read = read_table(table)
    return [
        values if isinstance(values, np.ndarray) and values.ndim == 1 else to_objects(values)
        for _, values in single_columns(read.select(range(len(read.names))))
    ]


def rows_of(table: Any, rows: Array) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    return table.take(rows) if isinstance(table, pa.Table) else table[rows]


def passing(positions: Sequence[int], test: Callable[[Sequence[int]], bool]) -> list[int]:
    """The positions that pass a test, which is first tried on all of them at once."""
    if not positions or test(positions):
        return list(positions)
    if len(positions) == 1:
        return []
    return [position for position in positions if test([position])]


def _editable(X: Any) -> tuple[Any, Callable[[Any], Any]]:
    if can_edit(X):
        return X, lambda table: table
    if is_sparse(X):
        return X.toarray(), type(X.tocsr())
    if hasattr(X, "to_frame"):  # a Series
        if hasattr(X, "iloc"):
            return X.to_frame(), lambda table: table.iloc[:, 0].rename(X.name)
        return X.to_frame(), lambda table: table.to_series()
    if isinstance(X, pa.RecordBatch):
        return pa.Table.from_batches([X]), lambda table: table.combine_chunks().to_batches()[0]
    read, columns = read_table(X), cells_of(X)
    matrix = np.empty((read.rows, len(columns)), object)
    for place, cells in enumerate(columns):
        matrix[:, place] = cells
    if read.named:
        return matrix, lambda table: [dict(zip(read.names, row, strict=True)) for row in table]
    if isinstance(X, np.ndarray):
        return matrix, lambda table: table[:, 0] if X.ndim == 1 else np.stack(table[:, 0])
    is_column = len(columns) == 1 and np.ndim(X[0]) == np.ndim(matrix[0, 0])
    return matrix, lambda table: (table[:, 0] if is_column else table).tolist()
