"""Calls that look values up.

The library's own call on each key, on the nulls and on one other value gives the table.
"""

import collections
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT64, STRING
from onnxtransform._export.lookups import as_text, note_categories
from onnxtransform._export.operations import ReplaceText, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import OTHER_ROWS, Call, only, rule
from onnxtransform._export.tracing.columns import categories, logic
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.exactness import LARGEST_INTEGER
from onnxtransform._export.tracing.rules.nulls import kept_type
from onnxtransform._export.tracing.values import (
    RowCount,
    RowIndex,
    Traced,
    is_category,
    leaves,
    pandas,
    readable,
)

_NUMBERS = int | float | np.bool_ | np.integer | np.floating


class Answers(NamedTuple):
    keys: list[Any]
    """The values of the column's type that the call names, and its nulls."""
    values: list[Any]
    """The call's result for each key, and last for any other value."""


def _fixed(given: Any) -> list[Any]:
    """All scalars in lists, dicts and series of constants."""
    if isinstance(given, dict) or (hasattr(given, "iloc") and given.ndim == 1):
        return [each for pair in given.items() for part in pair for each in _fixed(part)]
    if any(isinstance(each, Traced) for each in leaves(given)):
        raise Declined(OTHER_ROWS)
    is_list = hasattr(given, "__iter__") and not isinstance(given, str | bytes)
    return [each for part in given for each in _fixed(part)] if is_list else [given]


def _keys(column: Column, named: list[Any]) -> tuple[list[Any], Any]:
    """The named values that the column can hold, and one that is not among them."""
    if column.is_text:
        keys: list[Any] = [*dict.fromkeys(str(e) for e in named if isinstance(e, str))]
        return keys, "x" + max(keys, key=len, default="")
    if column.dtype.kind not in "biuf":
        raise Declined(f"it looks up the dates of column {column.name!r}")
    if column.dtype == BOOL:
        return [False, True], False
    numbers = [logic.number(each) for each in named if isinstance(each, _NUMBERS) and each == each]
    if column.dtype.kind == "f":
        keys = np.unique(np.array(numbers, FLOAT64).astype(column.dtype)).tolist()
    else:
        ends = np.iinfo(column.dtype)
        keys = sorted({int(e) for e in numbers if ends.min <= e <= ends.max and e % 1 == 0})
    if any(LARGEST_INTEGER < abs(each) < math.inf for each in keys) and column.dtype.kind != "f":
        raise Declined("it looks up integers beyond 2**53")
    return keys, min(set(range(len(keys) + 1)) - set(keys))


def _answers(call: Call, place: int, named: list[Any]) -> Answers:
    table, *others = call.args
    if any(isinstance(each, RowCount | RowIndex) for each in leaves((others, call.kwargs))):
        raise Declined(OTHER_ROWS)
    column, dtype = table.columns[place], table.types[place]
    held = dtype.categories.dtype if is_category(dtype) else dtype

    def ask(values: list[Any], own: Any) -> list[Any]:
        if not values:
            return []
        if table.is_array:
            return list(
                call.run(
                    np.array(values, object if column.is_text else own), *others, **call.kwargs
                )
            )
        cells = pandas().Series(values, dtype=own)
        cells = cells.astype("category") if is_category(dtype) else cells
        cells = cells.to_frame(table.real.columns[place]) if table.is_frame else cells
        return list(np.asarray(call.run(cells, *others, **call.kwargs)).ravel())

    keys, other = _keys(column, named)
    values = ask(keys, held)
    if column.may_hold_fractions:
        fractions = [float(e) for e in named if isinstance(e, float | np.floating) and e % 1 > 0]
        keys, values = keys + fractions, values + ask(fractions, FLOAT64)
    if column.is_text and getattr(held, "kind", "") != "U":
        # pandas takes objects that are all null for another type.
        values += ask([other, math.nan, None], held)[1:]
        keys += [math.nan, None]
    elif column.nullable and not column.is_text:
        values += ask(
            [math.nan], held if held.kind in "fO" or not isinstance(held, np.dtype) else FLOAT64
        )
        keys += [math.nan]
    return Answers(keys, values + ask([other], held))


@rule(".map")
def _map(call: Call, table: Traced, arg: Any, na_action: Any = None) -> list[Column]:
    is_dict = type(arg) in (dict, collections.OrderedDict, collections.Counter)
    has_default = type(arg) is collections.defaultdict
    if not table.is_vector or not (is_dict or has_default or hasattr(arg, "iloc")):
        raise Declined(
            "it calls Python for each value",
            "write that with operations on whole columns, or map with a dict",
        )
    if any(isinstance(each, Traced) for each in leaves(arg)):
        raise Declined(OTHER_ROWS)
    if has_default:  # a lookup adds its key
        call.args, call.kwargs = (table, arg.copy(), na_action), {}
    (column,) = readable(table, objects=True)
    keys, values = _answers(call, 0, list(arg.keys()))
    if is_null(values[-1]):  # with a default, the code has a place for any value
        note_categories(call.space.step, column.feature, keys, "likely")
    return [categories.mapped(column, keys, values)]


@rule(".isin np.isin")
def _isin(call: Call, table: Any, values: Any) -> list[Column]:
    if not isinstance(table, Traced):
        raise Declined(OTHER_ROWS)
    if table.is_frame and hasattr(values, "iloc"):
        raise Declined("it pairs rows by their index")
    named, columns = _fixed(values), readable(table)
    return [categories.mapped(each, *_answers(call, p, named)) for p, each in enumerate(columns)]


@rule(".replace")
def _replace(
    call: Call, table: Traced, to_replace: Any, value: Any = None, *, regex: bool = False
) -> list[Column]:
    only(regex=(regex, False))
    named, results = _fixed(to_replace), []
    if not all(isinstance(each, str | _NUMBERS) or is_null(each) for each in named):
        raise Declined(f"it replaces {short(to_replace)}")
    for place, (column, dtype) in enumerate(zip(table.columns, table.types, strict=True)):
        if column.is_time and not any(isinstance(each, str) or is_null(each) for each in named):
            results.append(column)
            continue
        readable(table.at(place))
        keys, values = _answers(call, place, named)
        changes = [(k, v) for k, v in zip(keys, values, strict=False) if not _is_same(k, v, dtype)]
        if changes and is_category(dtype):
            raise Declined("it replaces categories", "call cat.rename_categories or map")
        results.append(_changed(column, changes) if changes else column)
    return results


def _is_same(old: Any, new: Any, dtype: Any) -> bool:
    if is_null(old) or is_null(new):
        is_one = dtype != STRING and new is not None
        return is_null(old) and is_null(new) and (is_one or (old is None) == (new is None))
    return isinstance(old, str) == isinstance(new, str) and bool(old == new)


def _changed(column: Column, changes: list[tuple[Any, Any]]) -> Column:
    space, (olds, news) = column.space, zip(*changes, strict=True)
    if column.dtype == BOOL:
        return categories.mapped(column, olds, [*news, 0]) if len(olds) == 2 else _mixed(column)
    if column.is_text and not all(isinstance(each, str) or is_null(each) for each in news):
        # Any other text would stay in the column, among the numbers.
        note_categories(space.step, column.feature, olds)
        known = logic.among_texts(column, [*{*map(as_text, olds), *logic.NULL_TEXTS}])
        space.guard(
            logic.negated(known).tensor(), "a text that is not replaced by a number", is_usual=True
        )
        return categories.mapped(column, olds, [*news, math.nan])
    if column.is_text:
        olds, news, dtype = tuple(map(as_text, olds)), tuple(map(as_text, news)), STRING
    elif any(isinstance(each, str) or each is None for each in news):
        return _mixed(column)
    else:
        dtype = functools.reduce(np.promote_types, (kept_type(column, each) for each in news))
    is_chained = any(_is_same(a, b, FLOAT64) for p, a in enumerate(news) for b in olds[p + 1 :])
    result = column
    for old, new in zip(olds, news, strict=True):
        if is_chained or (column.is_rounded and math.isfinite(old)):
            found = logic.null(column) if old != old else logic.compare(column, "==", old)
            result = logic.choose(space, found, new, result, dtype)
        elif column.is_text:
            result = result.then(ReplaceText(old, new))
        else:
            result = logic.replaced(result, Span.of(float(old)), new, dtype)
    column.note([each for each in olds if each == each and each not in logic.NULL_TEXTS])
    return result


def _mixed(column: Column) -> Column:
    raise Declined(f"it mixes values of several types in column {column.name!r}", "call map")


@rule("pd.cut")
def _cut(
    call: Call,
    x: Traced,
    bins: Any,
    right: bool = True,
    labels: Any = None,
    *,
    precision: int = 3,
    include_lowest: bool = False,
    ordered: bool = True,
) -> list[Column]:
    if isinstance(bins, Traced) or np.ndim(bins) == 0:
        raise Declined(f"{OTHER_ROWS}, whose range gives the bins", "pass the bins' edges")
    (column,), given = readable(x), np.asarray(bins)
    if given.dtype.kind not in "iuf" or column.dtype.kind not in "iuf":
        raise Declined("it cuts other than numbers, or at other than numbers")
    edges, real = given.astype(FLOAT64), call.real
    names = None if labels is False else real.dtype.categories.tolist()
    if labels is None:
        values: list[Any] = [str(each) for each in names or ()]
    else:
        values = list(range(len(edges) - 1) if labels is False else labels)
    if right:  # a number on an edge belongs to the bin below it, except perhaps on the lowest
        edges = np.where(edges == np.inf, np.nan, np.nextafter(edges, np.inf))
        edges[0] = given[0] if include_lowest else edges[0]
    is_open = bool(np.isnan(edges[-1]))
    table = [math.nan, *values, *[math.nan] * (2 - is_open)]
    result = categories.binned(column, edges[: len(edges) - is_open], table)
    listed = None if names is None else tuple(values if labels is None else names)
    return [categories.with_categories(result, listed)]
