"""Tell the rows of a subscript from its columns."""

from typing import Any

from onnxtransform._core.types import BOOL
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.values import RowCount, RowIndex, Traced, leaves, readable

_ALL = slice(None)


def split_key(table: Traced, key: Any, is_plain: bool) -> tuple[Traced | None, Any]:
    """The mask in a subscript, if any, and the same subscript for all rows.

    ``is_plain`` is false for ``loc`` and ``iloc``.
    """
    rows: Any
    if is_plain and table.is_frame and not isinstance(key, Traced | slice):
        rows, others, whole = _ALL, key, key
    elif type(key) is tuple and key:
        rows, others, whole = key[0], key[1:], (_ALL, *key[1:])
    else:
        rows, others, whole = key, (), _ALL
    if any(isinstance(e, Traced | RowCount | RowIndex) or callable(e) for e in leaves(others)):
        raise Declined("it picks columns by the rows' values")
    if rows is Ellipsis or (isinstance(rows, slice) and rows == _ALL):
        return None, key
    if not isinstance(rows, Traced) or any(each.dtype != BOOL for each in readable(rows)):
        raise Declined("it picks rows by their place or their index")
    if rows.mask is not None:
        raise Declined("it picks rows among rows that it has picked")
    return rows, whole
