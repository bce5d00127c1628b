"""Find the axis of a row along which several columns are joined."""

import math
import numbers
from collections.abc import Hashable, Sequence

from onnxtransform._core.errors import SchemaError, listing, short
from onnxtransform._core.message import fix, spec_call
from onnxtransform._core.types import Shape, has_shape
from onnxtransform._inputs.tabular.casters.tensors import conformed
from onnxtransform._inputs.tabular.groups import check_row_major

_Sizes = tuple[int, ...]


def join_columns(
    name: str, columns: Sequence[Hashable], cells: Sequence[_Sizes], row: Shape, given: object
) -> tuple[int, _Sizes] | None:
    """Give the axis and the row's whole shape, or None if the cells just lie end to end.

    ``cells`` has the shape of each column's cells, and ``given`` is the user's ``column_axis``.
    """
    if given is not None:
        return _as_given(name, cells, row, given)
    if not any(cells) and (shape := _end_to_end(cells, row)):
        check_row_major(name, columns, shape)
    long = [axis for axis, size in enumerate(row) if size != 1]
    if len(long) < 2 or not all(cell and math.prod(cell) for cell in cells):
        return None
    fits = {axis: shape for axis in long if (shape := _joined(cells, row, axis))}
    if len(fits) < 2:
        return next(iter(fits.items()), None)
    source = spec_call("Input", list(columns), column_axis=max(fits))
    raise SchemaError(
        f"Columns {listing(columns)} could be joined along axis {' or '.join(map(str, fits))} of "
        f"each row of model input {name!r}.",
        "say which with " + fix(inputs={name: source}) + ".",
    )


def _as_given(
    name: str, cells: Sequence[_Sizes], row: Shape, given: object
) -> tuple[int, _Sizes] | None:
    if not isinstance(given, numbers.Integral) or not -len(row) <= int(given) < len(row):
        raise SchemaError(
            f"column_axis={short(given)} is not an axis of a row of model input {name!r}, which "
            f"has shape {row}.",
            "count the axes without the batch axis.",
        )
    axis = int(given) % len(row)
    shape = _joined(cells, row, axis) or _end_to_end(cells, row)
    slab = math.prod(shape) // max(shape[axis], 1) if shape else 0
    fills_slabs = slab and not (any(cells) and any(math.prod(cell) % slab for cell in cells))
    if not shape or not fills_slabs:
        raise SchemaError(
            f"Cells of shape {listing(cells)} do not make a row of shape {row} for model input "
            f"{name!r} when they are joined along axis {axis}.",
            "pass another column_axis, or other columns.",
        )
    return axis, shape


def _end_to_end(cells: Sequence[_Sizes], row: Shape) -> _Sizes | None:
    return conformed((sum(map(math.prod, cells)),), row)


def _joined(cells: Sequence[_Sizes], row: Shape, axis: int) -> _Sizes | None:
    """Give the row's shape, if each cell is one position of the axis or has that axis itself."""
    rest, rests, length = (*row[:axis], *row[axis + 1 :]), set(), 0
    for cell in cells:
        whole = len(cell) == len(row) and has_shape(own := (*cell[:axis], *cell[axis + 1 :]), rest)
        rests.add(own if whole else conformed(cell, rest))
        length += cell[axis] if whole else 1
    found = rests.pop()
    if rests or found is None or row[axis] not in (length, None):
        return None
    return (*found[:axis], length, *found[axis:])
