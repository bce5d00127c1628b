"""Calls that change the type of columns."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, STRING
from onnxtransform._export.limits import require
from onnxtransform._export.lookups import note_categories
from onnxtransform._export.operations import ReplaceText
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing import times
from onnxtransform._export.tracing.calls import Call, only, rule
from onnxtransform._export.tracing.columns import casts, categories, logic
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.shadows import conformed
from onnxtransform._export.tracing.values import (
    Traced,
    has_na,
    is_category,
    pandas,
    plain_type,
    readable,
    types_of,
)
from onnxtransform._model.metadata import Limits


def holds_intervals(dtype: Any) -> bool:
    return is_category(dtype) and dtype.categories.dtype.name.startswith("interval")


def _as_type(column: Column, old: Any, new: Any, wanted: Any) -> Column:
    """``wanted`` is the type as the code names it, and ``new`` as the sample has it."""
    plain, is_str = plain_type(new), wanted is str or str(wanted) in ("str", "string", "U")
    if is_category(new):
        return _as_category(column, old, getattr(wanted, "categories", None))
    if holds_intervals(old) and not is_str:
        raise Declined("it converts intervals", "pass labels= to pd.cut")
    if holds_intervals(old) and old.categories.dtype.subtype.kind != "f":
        casts.refuse_nulls(
            column, "a number outside the bins, which changes all their names", is_usual=True
        )
    if column.is_time and plain.kind in "mM":
        return times.as_type(column, new)
    if plain != STRING:
        return _as_number(column, plain, new)
    if not is_str and new == STRING:
        return column
    if not is_str or (not column.is_text and plain_type(old).kind not in "biuf"):
        raise Declined(f"it converts column {column.name!r} from {old} to {wanted}")
    if not column.is_text:
        return casts.as_strings(column)
    if isinstance(new, np.dtype):  # NumPy, and pandas before 3.0, write a null as a word
        words = "nan", "None" if old == STRING else "<NA>" if has_na(old) else "nan"
        return column.then(*map(ReplaceText, logic.NULL_TEXTS, words))
    return casts.none_as_nan(column)


def _as_number(column: Column, plain: Any, new: Any) -> Column:
    if has_na(new) and plain.kind != "f":
        if column.dtype.kind not in "biu" or not np.can_cast(column.dtype, plain):
            raise Declined(f"it converts column {column.name!r} to {new}")
        return column if column.dtype == plain else casts.widened(column, plain)
    if column.is_text and plain.kind in "iuf":
        return casts.parsed(column, plain)
    return casts.cast(column, plain)


def _as_category(column: Column, old: Any, listed: Any) -> Column:
    if listed is None:
        column = column if is_category(old) else categories.with_categories(column, None)
        return casts.none_as_nan(column) if column.is_text and old == STRING else column
    names = listed.tolist()
    if any(isinstance(each, str) != column.is_text for each in names):
        raise Declined(f"its categories are not of the type of column {column.name!r}")
    note_categories(column.space.step, column.feature, names)
    return categories.with_categories(categories.mapped(column, names, [*names, np.nan]), names)


@rule(".astype")
def _astype(call: Call, table: Traced, dtype: Any, *, copy: Any = True) -> list[Column]:
    by_label = isinstance(dtype, dict) or hasattr(dtype, "iloc")
    if by_label and not table.is_frame:
        raise Declined("it converts a series by its name")
    wanted = (
        [dtype.get(each) for each in table.real.columns]
        if by_label
        else [dtype] * len(table.columns)
    )
    results = []
    for place, (column, old, new, own) in enumerate(
        zip(table.columns, table.types, types_of(call.real), wanted, strict=True)
    ):
        if own is not None:
            readable(table.at(place), any_nulls=True, objects=True)
            if plain_type(old) == STRING and not column.is_text and new == np.dtype(bool):
                raise Declined("it takes objects for booleans, of which None and NaN differ")
            column = _as_type(column, old, new, own)
        results.append(column)
    return results


@rule("pd.Categorical")
def _categorical(
    call: Call, values: Traced, categories: Any = None, ordered: Any = None
) -> list[Column]:
    if isinstance(categories, Traced):
        raise Declined("its categories depend on the other rows")
    listed = None if categories is None else call.real.categories
    return [_as_category(readable(values)[0], values.types[0], listed)]


@rule(".cat.codes .codes", is_property=True)
def _codes(call: Call, table: Traced) -> list[Column]:
    return [categories.codes_of(table.columns[0], call.real.dtype)]


@rule(".cat.add_categories")
def _add_categories(call: Call, table: Traced, new_categories: Any) -> list[Column]:
    (column,) = table.columns
    known = column.categories is not None and not holds_intervals(table.real.dtype)
    return [
        categories.with_categories(column, call.real.cat.categories.tolist() if known else None)
    ]


@rule(".cat.set_categories")
def _set_categories(call: Call, table: Traced, new_categories: Any) -> list[Column]:
    return [_as_category(readable(table)[0], table.real.dtype, pandas().Index(new_categories))]


@rule("pd.to_numeric")
def _to_numeric(call: Call, arg: Traced, errors: str = "raise") -> list[Column]:
    (column,) = readable(arg, any_nulls=True, objects=True)
    if column.is_time:
        raise Declined("it takes dates for numbers", "call astype('int64')")
    if not column.is_text:
        return [column]
    # Whether pandas gives integers depends on the other rows, but their values do not.
    return [casts.parsed(column, FLOAT64, nulls=["", " "] if errors == "coerce" else [""])]


@rule(".to_numpy np.asarray np.array np.asanyarray np.ascontiguousarray")
def _to_array(call: Call, table: Any, dtype: Any = None, *, copy: Any = None) -> list[Column]:
    if not isinstance(table, Traced):
        raise Declined("it makes a row of each column", "join them with np.column_stack")
    if any(map(holds_intervals, table.types)):
        raise Declined("it converts intervals", "pass labels= to pd.cut")
    if dtype is None or call.real.dtype == object:
        return conformed(call.space, table.columns, call.real)
    readable(table, any_nulls=True, objects=True)
    new = call.real.dtype
    return [_as_type(c, old, new, dtype) for c, old in zip(table.columns, table.types, strict=True)]


@rule(".T", is_property=True)
def _transposed(call: Call, table: Traced) -> list[Column]:
    if not table.is_vector:
        raise Declined("it makes a row of each column", "take the columns as X[:, 0] and so on")
    return table.columns


@rule("sklearn.check_array")
def _check_array(
    call: Call,
    array: Traced,
    accept_sparse: Any = False,
    *,
    dtype: Any = "numeric",
    copy: bool = False,
    ensure_2d: bool = True,
    ensure_all_finite: Any = True,
    **harmless: Any,
) -> list[Column]:
    only(
        keywords=(
            sorted(harmless.keys() - {"estimator", "input_name", "force_writeable"}) or None,
            None,
        )
    )
    columns = conformed(call.space, array.columns, call.real)
    if call.real.dtype.kind in "iuf" and dtype not in (None, "numeric"):
        columns = [casts.cast(each, call.real.dtype) for each in columns]
    floats = [each.held_as(FLOAT64).feature for each in columns if each.dtype.kind == "f"]
    if ensure_all_finite:
        largest = float(np.finfo(FLOAT64).max)
        require(call.space.step, floats, Limits(-largest, largest, ensure_all_finite is not True))
    return columns


@rule("sklearn.validate_data")
def _validate_data(
    call: Call,
    estimator: Any,
    X: Traced,
    *,
    reset: bool = True,
    skip_check_array: bool = False,
    **options: Any,
) -> list[Column]:
    return X.columns if skip_check_array else _check_array(call, X, **options)
