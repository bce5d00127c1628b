"""Calls that select, rename, reshape and join columns."""

from typing import Any

import numpy as np

from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import OTHER_ROWS, Call, only, require_columns_axis, rule
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.keys import split_key
from onnxtransform._export.tracing.rules.dummies import Dummies, named
from onnxtransform._export.tracing.shadows import Shadows, conformed, constant_column, moved
from onnxtransform._export.tracing.values import (
    RowCount,
    RowIndex,
    Traced,
    converted,
    leaves,
    types_of,
)


@rule(".copy .__copy__ .__deepcopy__ np.copy copy.copy copy.deepcopy")
def _copy(call: Call, table: Traced, deep: Any = True) -> list[Column]:
    return table.columns


@rule(".values", is_property=True)
@rule(".ravel .flatten .squeeze np.ravel np.squeeze np.column_stack np.hstack np.c_")
def _move(call: Call, table: Any) -> list[Column]:
    if call.word == "values" and not isinstance(call.run(table), np.ndarray):
        return table.columns  # type: ignore[no-any-return]
    return moved(call)


@rule(".to_frame .add_prefix .add_suffix")
def _named(call: Call, table: Traced, name: Any = None) -> list[Column]:
    return table.columns


@rule("np.concatenate np.stack np.expand_dims")
def _along(call: Call, tables: Any, axis: Any = 0) -> list[Column]:
    require_columns_axis(axis)
    return moved(call)


@rule("np.append np.delete np.take .take")
def _with_others(call: Call, table: Any, others: Any, axis: Any = None) -> list[Column]:
    require_columns_axis(axis, table if isinstance(table, Traced) else None)
    if call.word != "append" and any(isinstance(each, Traced) for each in leaves(others)):
        raise Declined(OTHER_ROWS)
    return moved(call)


@rule("pd.concat")
def _concat(
    call: Call, objs: Any, axis: Any = 0, ignore_index: bool = False, keys: Any = None
) -> list[Column]:
    require_columns_axis(axis)
    return moved(call)


@rule(".join")
def _join(
    call: Call, table: Traced, other: Any, lsuffix: str = "", rsuffix: str = ""
) -> list[Column]:
    return moved(call)


@rule(".reshape np.reshape")
def _reshape(call: Call, table: Traced, *shape: Any) -> list[Column]:
    first, *rest = leaves(shape)
    if not (isinstance(first, RowCount) or first == -1) or RowCount in map(type, rest):
        raise Declined(OTHER_ROWS)
    return moved(call)


@rule(".drop")
def _drop(
    call: Call,
    table: Traced,
    labels: Any = None,
    axis: Any = 0,
    columns: Any = None,
    errors: str = "raise",
) -> list[Column]:
    require_columns_axis(1 if labels is None else axis, table)
    return moved(call)


@rule(".rename")
def _rename(
    call: Call,
    table: Traced,
    mapper: Any = None,
    axis: Any = 0,
    columns: Any = None,
    errors: str = "ignore",
) -> list[Column]:
    if not table.is_vector or callable(mapper) or not np.isscalar(mapper or ""):
        require_columns_axis(1 if mapper is None else axis, table)
    return table.columns


@rule(".set_axis")
def _set_axis(call: Call, table: Traced, labels: Any, axis: Any = 0) -> list[Column]:
    if not isinstance(labels, RowIndex):
        require_columns_axis(axis, table)
    return table.columns


@rule(".filter")
def _filter(
    call: Call, table: Traced, items: Any = None, like: Any = None, regex: Any = None, axis: Any = 1
) -> list[Column]:
    require_columns_axis(axis, table)
    return moved(call)


@rule(".reindex")
def _reindex(
    call: Call, table: Traced, *, columns: Any, fill_value: Any = np.nan
) -> list[Column] | Traced:
    if isinstance(table, Dummies):
        return named(call, table, fill_value)
    real, shadows = call.real, Shadows(call.rows)
    shadow = call.run(
        shadows.of(table), columns=columns, fill_value=shadows.of_constant(fill_value)
    )
    return conformed(call.space, shadows.sources(shadow), real)


@rule(".reset_index")
def _reset_index(call: Call, table: Traced, drop: bool = False) -> list[Column]:
    only(drop=(drop, True))
    return table.columns


@rule(".select_dtypes")
def _select_dtypes(
    call: Call, table: Traced, include: Any = None, exclude: Any = None
) -> list[Column]:
    numbered = table.real.set_axis(range(len(table.columns)), axis=1)
    return [table.columns[place] for place in call.run(numbered, include, exclude).columns]


@rule(".__getitem__ .loc.__getitem__ .iloc.__getitem__")
def _select(call: Call, table: Traced, key: Any) -> Traced:
    mask, key = split_key(table, key, is_plain=call.name == ".__getitem__")
    if mask is not None and (table.mask is not None or not mask.is_vector):
        raise Declined("it picks cells by their values, which leaves no whole rows")
    call.args = table, key
    if mask is None:
        return Traced(call.real, moved(call), table.mask)
    return Traced(call.real.copy(), moved(call), mask.columns[0])


@rule("pd.DataFrame")
def _frame(
    call: Call, data: Any = None, index: Any = None, columns: Any = None
) -> list[Column] | Traced:
    _require_own_index(index)
    if data is None and columns is None:
        return Traced(call.run(index=index), [])
    real, shadows = call.real, Shadows(call.rows)

    def shadow(value: Any) -> Any:
        return shadows.of_constant(value) if np.isscalar(value) else shadows.of(value)

    if not isinstance(data, Traced | dict) and not np.isscalar(data):
        raise Declined("it makes a row of each column")
    found = shadows.sources(call.run(converted(data, shadow), index, columns))
    return conformed(call.space, found, real)


@rule("pd.Series")
def _series(call: Call, data: Any, index: Any = None, name: Any = None) -> list[Column]:
    _require_own_index(index)
    if np.isscalar(data):
        return [constant_column(call.space, data, call.real.dtype)]
    return moved(call)


def _require_own_index(index: Any) -> None:
    if index is not None and not isinstance(index, RowIndex):
        raise Declined("it gives the rows an index of its own", "pass index=X.index")


@rule("np.zeros np.ones np.empty np.zeros_like np.ones_like np.empty_like")
def _blank(call: Call, shape: Any, dtype: Any = None) -> list[Column]:
    return _full(call, shape, int("ones" in call.name), dtype)


@rule("np.full np.full_like")
def _full(call: Call, shape: Any, fill_value: Any, dtype: Any = None) -> list[Column]:
    first, *rest = leaves(shape)
    has_rows = isinstance(first, Traced if "like" in call.name else RowCount)
    if not has_rows or RowCount in map(type, rest) or not np.isscalar(fill_value):
        raise Declined(OTHER_ROWS)
    if call.real.dtype.kind not in "biuf":
        raise Declined(f"it makes an array of {call.real.dtype}")
    return [constant_column(call.space, fill_value, each) for each in types_of(call.real)]
