"""Refuse numbers of another width than X had, where an export says that it matters."""

from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import DictBlock, DictColumn, Piece
from onnxtransform._core.errors import short
from onnxtransform._core.message import InPython
from onnxtransform._core.types import Array
from onnxtransform._model.metadata import Width


def has_width(piece: Piece, width: Width) -> bool:
    """Whether the type alone shows that a source computes on these values as it did on X.

    It takes integers as doubles. CSV text and the cells of a dict have no width, and so are read in
    that of X.
    """
    if isinstance(piece, DictColumn | DictBlock):
        return True
    values = piece.values
    if _is_narrower(values, width):
        return False
    if hasattr(values, "dtype"):
        kind, bits = values.dtype.kind, 8 * values.dtype.itemsize
        return bool(bits == width.bits if kind == "f" else kind in "biu" and width.bits == 64)
    own = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_floating(own):
        return bool(own.bit_width == width.bits)
    return width.bits == 64 or isinstance(own, pa.BaseExtensionType)


def _is_narrower(values: Any, width: Width) -> bool:
    """Whether they are integers or booleans of a type that does not hold all integers of X's."""
    if width.integers is None:
        return False
    dtype = getattr(values, "dtype", None)
    if dtype is None:
        own = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        if not (pa.types.is_integer(own) or pa.types.is_boolean(own)):
            return False
        dtype = np.dtype(str(own))
    # The export refuses a row long before int64 would wrap around.
    return dtype.kind in "biu" and dtype != np.int64 and not np.can_cast(width.integers, dtype)


def require_width(cells: Any, width: Width) -> None:
    """The cells are single numbers or nulls. A float of Python's is a double."""
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        kinds = {kind for kind in set(map(type, cells)) if not _is_alike(kind, width)}
        wrong = np.fromiter((type(each) in kinds for each in cells), bool, len(cells) * bool(kinds))
    else:
        wrong = np.ones(len(cells), bool)
    if not wrong.any():
        return
    wrong &= ~c.nulls(cells)
    if not width.computes:
        wrong[wrong] = _is_rounded(c.take(cells, np.flatnonzero(wrong)))
    if wrong.any():
        position = int(wrong.argmax())
        refusal = _integer_refusal if _is_narrower(cells, width) else _refusal
        raise refusal(position, c.cell(cells, position), width)


def _is_alike(kind: type, width: Width) -> bool:
    return kind is np.float32 if width.bits == 32 else kind not in (np.float32, np.float16)


def _is_rounded(cells: Any) -> Array:
    values = np.asarray(cells, np.float64)
    with np.errstate(over="ignore"):
        return np.asarray(values != values.astype(np.float32))


def _integer_refusal(position: int, value: Any, width: Width) -> c.Refusal:
    own = width.integers
    because = "and its source computes in the column's own type, in which a result may wrap around"
    how = InPython(f", such as with astype({own!r})")
    hint = f"convert the column to {own}" + how + ", or export the model with an X of this type."
    return c.Refusal(position, f"{short(value)} in a narrower type than {own}", because, hint)


def _refusal(position: int, value: Any, width: Width) -> c.Refusal:
    own, other = (f"float{bits}" for bits in (width.bits, 96 - width.bits))
    because = (
        f"and its source computes in the column's own type, where anything but {own} may end up "
        "on the other side of a threshold"
        if width.computes
        else "and its source compares the digits that float32 lacks with its thresholds"
    )
    how = InPython(f", such as with astype({own!r}) or np.{own}(value)")
    hint = f"convert the column to {own}" + how + f", or export the model with an X of {other}."
    return c.Refusal(position, f"{short(value)} in another type than {own}", because, hint)
