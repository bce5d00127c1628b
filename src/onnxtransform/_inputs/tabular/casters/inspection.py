"""Inspect a column's type and first cells, to tell how it can feed an input."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import is_list
from onnxtransform._inputs.tabular.casters.tensors import measure

_WINDOW_ROWS = 1024


class CellForm(NamedTuple):
    shape: tuple[int, ...] | None
    """The shape of the first cell that shows one, which is () for a scalar, or else None."""
    fixed: bool = True
    """Whether the column's type gives all cells that shape."""
    maps: bool = False


def look_at(values: Any) -> CellForm:
    none = c.unwrapped(c.take(values, slice(0, 0)))
    if isinstance(none, np.ndarray):
        if none.ndim > 1 or none.dtype != object:
            return CellForm(none.shape[1:])
    elif is_list(kind := none.type):
        sizes = []
        while pa.types.is_fixed_size_list(kind):
            sizes.append(kind.list_size)
            kind = kind.value_type
        if not is_list(kind) and not isinstance(kind, pa.FixedShapeTensorType):
            return CellForm(tuple(sizes))
    elif not pa.types.is_null(kind):
        return CellForm((), maps=c.holds_maps(none))

    found = CellForm(None, fixed=False)
    for start in range(0, len(values), _WINDOW_ROWS):
        cells = c.take(values, slice(start, start + _WINDOW_ROWS))
        for position in np.flatnonzero(~c.nulls(cells)).tolist():
            cell = cells[position : position + 1]
            if not c.holds_lists(cell):
                return CellForm((), maps=c.holds_maps(cell))
            try:
                found = CellForm(tuple(measure(cell).shapes[0].tolist()), fixed=False)
            except c.Refusal:
                continue  # it is reported, with its row, when it is fed
            if 0 not in (found.shape or ()):
                return found
    return found
