"""Follow columns through calls that only move them.

The call runs once more on shadows, whose cells hold their own column and row. So pandas and NumPy
themselves say where each column goes, and any change of the rows shows.
"""

from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.types import FLOAT64, STRING
from onnxtransform._export.lookups import as_text
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import Call
from onnxtransform._export.tracing.columns import casts, logic
from onnxtransform._export.tracing.columns.column import Column, Workspace, common_type
from onnxtransform._export.tracing.values import (
    Traced,
    converted,
    is_category,
    pandas,
    plain_type,
    types_of,
)

_FIRST_CELL = 0.25  # so that no constant of the code passes for a shadow


class Shadows:
    def __init__(self, rows: int) -> None:
        self._rows, self._sources = rows, list[Any]()

    def of(self, table: Any) -> Any:
        if not isinstance(table, Traced):
            return table
        real, first = table.real, len(self._sources)
        self._sources += table.columns
        starts = np.arange(first, len(self._sources)) * self._rows + _FIRST_CELL
        cells = (np.arange(len(real))[:, None] + starts).reshape(real.shape)
        if table.is_frame:
            return pandas().DataFrame(cells, real.index, real.columns)
        return (
            pandas().Series(cells, real.index, name=real.name) if hasattr(real, "iloc") else cells
        )

    def of_constant(self, value: Any) -> float:
        self._sources.append(value)
        return -(len(self._sources) - 1) - _FIRST_CELL

    def sources(self, shadow: Any) -> list[Any]:
        """The column or the constant that each column of a call's result holds."""
        cells, found = np.asarray(shadow, FLOAT64), []
        if cells.ndim not in (1, 2) or len(cells) != self._rows:
            raise Declined("its result has no row for each row of the table")
        for own in cells.reshape(self._rows, -1).T - np.copysign(
            _FIRST_CELL, cells[:1].reshape(-1, 1)
        ):
            is_constant = (own == own[0]).all()
            place = -own[0] if is_constant else own[0] / self._rows
            in_order = is_constant or (own - own[0] == np.arange(self._rows)).all()
            if not (in_order and place % 1 == 0 and 0 <= place < len(self._sources)):
                raise Declined(
                    "it moves values between rows, or pairs rows by their index",
                    "give each new table index=X.index",
                )
            found.append(self._sources[int(place)])
        return found


def moved(call: Call, *args: Any, **kwargs: Any) -> list[Column]:
    """The columns of the call's result. The shadows go through these arguments, or else its own."""
    real, shadows = call.real, Shadows(call.rows)
    args, kwargs = (args, kwargs) if args else (call.args, call.kwargs)
    shadow = call.run(*converted(args, shadows.of), **converted(kwargs, shadows.of))
    return conformed(call.space, shadows.sources(shadow), real)


def constant_column(space: Workspace, value: Any, dtype: Any) -> Column:
    plain = plain_type(dtype)
    if plain == STRING and (isinstance(value, str) or is_null(value)):
        return space.filled_with(value if isinstance(value, str) else as_text(value), STRING)
    if plain.kind not in "biuf":
        raise Declined(f"it makes a constant column of {dtype}")
    return space.filled_with(plain.type(logic.number(value)), plain)


def conformed(space: Workspace, sources: list[Any], real: Any) -> list[Column]:
    """Columns take the type of the table that they are put into."""
    types = types_of(real)
    columns = [
        each if isinstance(each, Column) else constant_column(space, each, dtype)
        for each, dtype in zip(sources, types, strict=True)
    ]
    if not isinstance(real, np.ndarray):
        return columns
    if real.dtype.kind == "O" or (real.dtype.kind == "U" and all(e.is_text for e in columns)):
        return columns
    if real.dtype.kind in "mM" and all(each.is_time for each in columns):
        if any(each.feature.field.time and each.feature.field.time.zone for each in columns):
            raise Declined("it puts dates with a zone into an array, which has none")
        return columns
    if real.dtype.kind not in "biuf" or any(each.dtype.kind not in "biuf" for each in columns):
        raise Declined(f"it converts columns to an array of {real.dtype}")
    # Integers are floats in the sample only if it has a null.
    common = common_type(*columns) if columns else real.dtype
    dtype = common if common.kind in "iu" else real.dtype
    convert = casts.widened if dtype.kind in "iu" else casts.cast
    return [each if each.dtype == dtype else convert(each, dtype) for each in columns]


def with_one_null(columns: list[Column], before: list[Any], real: Any) -> list[Column]:
    """pandas takes objects for ``str`` as it builds a table, and None then becomes NaN."""
    held_none = any(dtype == STRING for dtype in before)
    return [
        casts.none_as_nan(column) if held_none and column.is_text and _has_one(dtype) else column
        for column, dtype in zip(columns, types_of(real), strict=True)
    ]


def _has_one(dtype: Any) -> bool:
    return is_category(dtype) or not isinstance(dtype, np.dtype)
