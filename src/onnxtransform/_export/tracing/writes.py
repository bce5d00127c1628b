"""Assignments into traced tables."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import Call
from onnxtransform._export.tracing.columns import casts, logic
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.keys import split_key
from onnxtransform._export.tracing.rules.nulls import kept_type, put
from onnxtransform._export.tracing.shadows import Shadows, conformed, with_one_null
from onnxtransform._export.tracing.values import Traced, pandas, plain_type, readable


def setter(accessor: str | None) -> Callable[[Any, Any, Any], None]:
    def assign(table: Any, key: Any, value: Any) -> None:
        (getattr(table, accessor) if accessor else table)[key] = value

    return assign


def assign(call: Call, table: Traced, key: Any, value: Any, others: Iterable[Traced]) -> None:
    """``others`` are all tables of the trace, some of which may share this one's memory."""
    is_plain = call.name == ".__setitem__"
    mask, whole = split_key(table, key, is_plain)
    _require_same_rows(table, mask, value)
    before, shadows = list(table.columns), Shadows(call.rows)
    shadow = shadows.of(table).copy()
    call.run(
        shadow,
        whole,
        shadows.of(value) if isinstance(value, Traced) else shadows.of_constant(value),
    )
    sources = shadows.sources(shadow)
    replaces = table.is_frame and is_plain and mask is None and not isinstance(key, slice)
    if not replaces:
        outdate(table, others)
    if isinstance(value, Traced) and value.mask is not None and mask is not None:
        call.run(table, key, value.real[np.asarray(mask.real)])
    else:
        call.run(table, key, value)
    if replaces:
        columns = conformed(call.space, sources, table.real)
        table.columns = with_one_null(
            columns, value.types if isinstance(value, Traced) else [], table.real
        )
        return
    masks = (
        [None] * len(sources)
        if mask is None
        else mask.columns * (len(sources) if mask.is_vector else 1)
    )
    if mask is not None and mask.is_frame and not mask.real.columns.equals(table.real.columns):
        raise Declined("it pairs tables whose columns have other names")
    olds = [*before, *[None] * (len(sources) - len(before))]
    table.columns = [
        old if new is old else _written(call, table, own, new, old, dtype)
        for own, new, old, dtype in zip(masks, sources, olds, table.types, strict=True)
    ]
    share(table, others)


def _require_same_rows(table: Traced, mask: Traced | None, value: Any) -> None:
    if table.mask is not None:
        raise Declined("it writes into rows that it has picked")
    if not isinstance(value, Traced):
        if np.ndim(value) or isinstance(value, dict):
            raise Declined(f"it pairs the rows with the fixed values {short(value)}")
        return
    if mask is None or not mask.is_vector:
        is_same = mask is None and value.mask is None
    elif value.mask is None:  # pandas finds the picked rows by their index
        is_same = hasattr(table.real, "iloc") and hasattr(value.real, "iloc")
    else:
        is_same = value.mask.key == mask.columns[0].key
    if not is_same:
        raise Declined("it writes values into other rows than those that they come from")


def _written(
    call: Call, table: Traced, mask: Column | None, new: Any, old: Column | None, dtype: Any
) -> Column:
    """A write into cells keeps the column's type."""
    space = call.space
    if old is None:
        (column,) = conformed(space, [new], pandas().Series([], dtype=dtype))
        return column if mask is None else put(logic.negated(mask), np.nan, column)
    if table.is_array:
        if plain_type(dtype).kind not in "biuf":
            raise Declined(f"it writes into an array of {dtype}")
        own = casts.cast(new, dtype) if isinstance(new, Column) else dtype.type(logic.number(new))
        if mask is None and isinstance(own, Column):
            return own
        return logic.choose(space, True if mask is None else mask, own, old, dtype)
    if old.is_time:
        return put(space.filled_with(True, np.dtype(bool)) if mask is None else mask, new, old)
    readable(Traced(pandas().Series([], dtype=dtype), [old]))
    if kept_type(old, new) != old.dtype:
        raise Declined(
            f"column {old.name!r} may not hold the values that it writes",
            "convert the column to float first",
        )
    if mask is None and isinstance(new, Column) and new.dtype == old.dtype:
        return new
    return put(True if mask is None else mask, new, old)


def _arrays(table: Traced) -> list[Any]:
    if table.is_frame:
        return [np.asarray(cells) for _, cells in table.real.items()]
    return [np.asarray(table.real)]


def outdate(table: Traced, others: Iterable[Traced]) -> None:
    """Whether a write shows in a table of another library depends on how that lies in memory."""
    is_old = not table.is_array and int(pandas().__version__.partition(".")[0]) < 3
    own = _arrays(table)
    for other in others:
        if other is not table and (other.is_array != table.is_array or is_old):
            other.is_stale |= any(np.may_share_memory(a, b) for a in own for b in _arrays(other))


def share(table: Traced, others: Iterable[Traced]) -> None:
    """A write into an array shows in its views."""
    if table.is_array:
        written = dict(zip(_addresses(table), table.columns, strict=True))
        for other in others:
            if other.is_array and other.mask is None:
                other.columns = list(map(written.get, _addresses(other), other.columns))


def _addresses(table: Traced) -> list[int]:
    start: int = table.real.__array_interface__["data"][0]
    return [start + place * table.real.strides[-1] for place in range(len(table.columns))]
