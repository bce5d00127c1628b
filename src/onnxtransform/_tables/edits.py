"""Copy rows of a table with some cells changed, and each column in its own type if it can be."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from onnxtransform._core.types import Array


class Edit(NamedTuple):
    """Of one column."""

    places: Array
    """Rows of the copy."""
    values: Sequence[Any]

    def of(self, cells: Any) -> Array:
        changed = np.array(cells, object)
        changed[self.places] = self.values
        return changed

    @property
    def has_nulls(self) -> bool:
        return bool(pd.isna(list(self.values)).any())

    @property
    def has_floats(self) -> bool:
        """Which a column of integers or booleans has to be widened for."""
        return any(isinstance(value, float) and value == value for value in self.values)


def can_edit(data: Any) -> bool:
    if type(data) is np.ndarray:
        return data.ndim == 2
    polars = sys.modules.get("polars")
    return isinstance(data, (pd.DataFrame, pa.Table, *([polars.DataFrame] if polars else [])))


def with_cells(data: Any, rows: Array, edits: Mapping[int, Edit]) -> Any:
    """``edits`` are by the position of their column."""
    if isinstance(data, np.ndarray):
        return _edit_array(data[rows], edits)
    if isinstance(data, pd.DataFrame):
        return _edit_frame(data.iloc[rows].reset_index(drop=True), edits)
    if isinstance(data, pa.Table):
        return _edit_arrow(data.take(rows), edits)
    copy = data[rows]
    for position, edit in edits.items():
        column = copy.to_series(position)
        column = column.cast(float) if edit.has_floats and not column.dtype.is_float() else column
        cells = _as_nulls(edit.of(column.to_list()))
        copy = copy.with_columns(type(column)(column.name, cells, column.dtype))
    return copy


def _as_nulls(cells: Array) -> list[Any]:
    return [None if pd.isna(cell) else cell for cell in cells]


def _edit_array(copy: Array, edits: Mapping[int, Edit]) -> Array:
    if copy.dtype.kind in "SUT":
        copy = copy.astype(object)
    elif copy.dtype.kind in "biu" and any(edit.has_nulls for edit in edits.values()):
        copy = copy.astype(np.float64)
    for position, (places, values) in edits.items():
        copy[places, position] = values
    return copy


def _edit_frame(copy: Any, edits: Mapping[int, Edit]) -> Any:
    columns = [column for _, column in copy.items()]
    for position, edit in edits.items():
        kind = columns[position].dtype
        if isinstance(kind, pd.CategoricalDtype):
            new = {each for each in edit.values if not pd.isna(each)} - set(kind.categories)
            kind = columns[position].cat.add_categories(sorted(new)).dtype
        elif kind.kind in "biu" and (
            edit.has_floats or (isinstance(kind, np.dtype) and edit.has_nulls)
        ):
            columns[position] = columns[position].astype(kind := np.float64)
        columns[position] = pd.Series(edit.of(columns[position]), dtype=kind)
    return pd.concat(columns, axis=1).set_axis(copy.columns, axis=1)


def _edit_arrow(copy: Any, edits: Mapping[int, Edit]) -> Any:
    for position, edit in edits.items():
        column = copy.column(position)
        if edit.has_floats and not pa.types.is_floating(column.type):
            column = column.cast(pa.float64(), safe=False)
        cells = pa.array(_as_nulls(edit.of(column.to_pylist())), column.type)
        copy = copy.set_column(position, copy.column_names[position], cells)
    return copy
