"""Cast cells that each hold one tensor."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.columns import is_list
from onnxtransform._core.message import COLUMNS, InPython, Message, spec_call
from onnxtransform._core.types import STRING, Array, DType, Shape
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster

ElementCaster: TypeAlias = NumberCaster | StringCaster


def element_caster(dtype: DType, fill: Any = None, takes_nan: bool = True) -> ElementCaster:
    return StringCaster(fill) if dtype == STRING else NumberCaster(dtype, fill, takes_nan=takes_nan)


class TensorCells(NamedTuple):
    shapes: Array
    """This matrix has each cell's shape as a row."""
    elements: Callable[[], Any]
    """This gives the elements of all the tensors in row-major order, as cells."""

    @property
    def sizes(self) -> Array:
        return np.asarray(self.shapes.prod(axis=1))

    def cast(self, caster: ElementCaster, exact: bool = False) -> Array:
        with c.within(self.sizes):
            return caster.cast(self.elements(), exact)


def measure(cells: Any) -> TensorCells:
    """Measure the cells' shapes. Nulls, and lists that are not rectangular, are refused."""
    cells = c.unwrapped(cells)
    if isinstance(cells, np.ndarray) and cells.ndim > 1 and cells.dtype != object:
        return TensorCells(np.tile(cells.shape[1:], (len(cells), 1)), lambda: cells.reshape(-1))
    if not c.holds_lists(cells):
        return TensorCells(np.zeros((len(cells), 0), np.int64), lambda: cells)
    if isinstance(cells, np.ndarray) and set(map(type, cells)) == {np.ndarray}:
        (dtype, _), *others = {(each.dtype, each.ndim) for each in cells}
        if not others and dtype.kind != "O":
            shapes = np.array([each.shape for each in cells], np.int64)
            return TensorCells(shapes, lambda: np.concatenate([each.ravel() for each in cells]))

    lengths, elements = c.unnest(cells)
    if not _is_nested(cells):
        return TensorCells(lengths[:, None], elements)
    with c.within(lengths):
        inner = measure(elements())
        # An empty list says nothing about the axes inside it, so they count as 0.
        padded = np.concatenate([inner.shapes, np.zeros((1, inner.shapes.shape[1]), np.int64)])
        firsts = padded[np.where(lengths > 0, np.cumsum(lengths) - lengths, -1)]
        uneven = (inner.shapes != np.repeat(firsts, lengths, axis=0)).any(axis=1)
        if uneven.any():
            because, hint = "which must be rectangular", "pad the inner lists to one length."
            raise c.Refusal(int(uneven.argmax()), "lists of unequal length", because, hint)
    return TensorCells(np.column_stack([lengths, firsts]), inner.elements)


def _is_nested(lists: Any) -> bool:
    if not isinstance(lists, np.ndarray):
        kind = lists.type.value_type
        return is_list(kind) or isinstance(kind, pa.FixedShapeTensorType)
    for position in range(len(lists)):
        if len(items := c.unnest(lists[position : position + 1]).elements()):
            return c.is_list_cell(items[0])
    return False


def conform(shapes: Array, wanted: Shape) -> Array:
    """Fit the cells' shapes to rows of shape ``wanted``, in which None is a free size.

    A cell may be flat if that settles its shape, and may have or lack axes of size 1. It is never
    reshaped otherwise: (height, width, channels) is not (channels, height, width).
    """
    sizes = shapes.prod(axis=1)
    free = [axis for axis, size in enumerate(wanted) if size is None]
    fitted = np.tile(np.array([size or 0 for size in wanted], np.int64), (len(shapes), 1))
    real = [axis for axis, size in enumerate(wanted) if size != 1]
    given = [axis for axis in range(shapes.shape[1]) if (shapes[:, axis] != 1).any()]
    if shapes.shape[1] in (len(wanted), len(real)):
        axes = list(range(len(wanted))) if shapes.shape[1] == len(wanted) else real
        for at, axis in enumerate(axes):
            if axis in free:
                fitted[:, axis] = shapes[:, at]
        # The axes inside an empty list are unknown.
        unknown = np.cumsum(shapes == 0, axis=1) - (shapes == 0) > 0
        fits = ((fitted[:, axes] == shapes) | unknown).all(axis=1)
    elif len(given) <= 1 and len(free) <= 1:
        fixed = math.prod(size for size in wanted if size is not None)
        fitted[:, free] = (sizes // max(fixed, 1))[:, None]
        fits = fitted.prod(axis=1) == sizes
    elif len(given) == len(real):
        return conform(shapes[:, given], wanted)
    else:
        fits = (sizes == 0) & (fitted.prod(axis=1) == 0)
    if not fits.all():
        position = int(fits.argmin())
        expected = tuple("any" if size is None else size for size in wanted)
        raise c.Refusal(
            position,
            f"a cell of shape {tuple(shapes[position].tolist())}",
            f"which needs shape {expected}".replace("'", ""),
            Message(
                "correct that cell, or pass " + spec_call("Input", COLUMNS, shape=...),
                " or " + spec_call("Input", COLUMNS, pad=0) + InPython(" in inputs") + ".",
            ),
        )
    return fitted


def conformed(shape: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """Fit one shape to ``wanted`` as ``conform`` does, or give None if it does not fit."""
    try:
        return tuple(conform(np.array([shape], np.int64), wanted)[0].tolist())
    except c.Refusal:
        return None
