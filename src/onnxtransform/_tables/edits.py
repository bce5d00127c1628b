"""Copy rows of a table with some cells changed, and each column in its own type if it can be."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform._core.types import Array


class Edit(NamedTuple):
    """New values for some cells of one column."""

    places: Array
    """The rows of the copy that change."""
    values: Sequence[Any]

    def of(self, cells: Any) -> Array:
        changed = np.array(cells, object)
        changed[self.places] = self.values
        return changed

    @property
    def has_nulls(self) -> bool:
        import pandas as pd

        return bool(pd.isna(list(self.values)).any())

    @property
    def has_floats(self) -> bool:
        """A column of integers or booleans has to be widened for a float."""
        return any(isinstance(value, float) and value == value for value in self.values)


def can_edit(data: Any) -> bool:
    if type(data) is np.ndarray:
        return data.ndim == 2
    return isinstance(data, pa.Table) or is_frame(data, "pandas") or is_frame(data, "polars")


def is_frame(data: Any, library: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(library), "DataFrame", ()))


def with_cells(data: Any, rows: Array, edits: Mapping[int, Edit]) -> Any:
    """``edits`` are by the position of their column."""
    if isinstance(data, np.ndarray):
        return _edit_array(data[rows], edits)
    if is_frame(data, "pandas"):
        return _edit_frame(data.iloc[rows].reset_index(drop=True), edits)
    if isinstance(data, pa.Table):
        return _edit_arrow(data.take(rows), edits)
    copy = data[rows]
    for position, edit in edits.items():
        column = copy.to_series(position)
        column = column.cast(float) if edit.has_floats and not column.dtype.is_float() else column
        cells = _as_nulls(edit.of(column.to_list()))
        if getattr(column.dtype, "time_zone", None):  # its rules for a zone are not Python's
            cells = pa.array(cells, column.to_arrow().type)
        copy = copy.with_columns(type(column)(column.name, cells, column.dtype))
    return copy


def with_other_index(data: Any) -> Any:
    """Give a pandas table an index that does not start at 0, to show whether a step keeps it."""
    if hasattr(data, "iloc") and data.index.tolist() == list(range(len(data))):
        return data.set_axis(range(1, len(data) + 1))
    return data


def _as_nulls(cells: Array) -> list[Any]:
    import pandas as pd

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
    import pandas as pd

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
