"""Calls that find nulls, or put other values in some cells."""

import math
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export.operations import Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing import times
from onnxtransform._export.tracing.calls import Call, rule
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.arithmetic import result_type
from onnxtransform._export.tracing.columns.column import Column, common_type
from onnxtransform._export.tracing.values import Traced, readable


def kept_type(old: Column, new: Any) -> DType:
    """pandas keeps a column's type as long as that holds the new values."""
    if old.is_text:
        return STRING
    new = logic.number(new)
    own = new.dtype if isinstance(new, Column) else np.asarray(new).dtype
    if own.kind not in "biuf" or (
        BOOL in (old.dtype, own) and old.dtype != own and not old.nullable
    ):
        raise Declined(f"it mixes {old.dtype} with {own} in column {old.name!r}")
    if old.dtype == FLOAT32:
        fits = own == FLOAT32 if isinstance(new, Column) else _is_float32(new)
        if not fits:
            raise Declined(
                f"pandas widens column {old.name!r} from float32 only if some row needs it",
                "convert it to float64 first",
            )
    if old.dtype.kind not in "iu":
        return old.dtype
    if isinstance(new, Column):
        return common_type(old, new) if own.kind in "iu" else FLOAT64
    ends = np.iinfo(old.dtype)
    return old.dtype if new != new or (new % 1 == 0 and ends.min <= new <= ends.max) else FLOAT64


def _is_float32(value: Any) -> bool:
    return bool(value != value or FLOAT32.type(value) == value)


def put(condition: Any, new: Any, old: Column) -> Column:
    """The new values where the condition holds, as pandas writes them."""
    if old.is_time:
        return times.choose(condition, new, old)
    return logic.choose(old.space, condition, new, old, kept_type(old, new))


@rule(".isna .isnull .notna .notnull pd.isna pd.isnull pd.notna pd.notnull np.isnan")
def _isna(call: Call, table: Traced) -> list[Column]:
    def compute(seen: DType, column: Column) -> Column:
        return logic.negated(logic.null(column)) if "not" in call.word else logic.null(column)

    in_pandas = call.name != "np.isnan"
    return call.each(compute, table, any_nulls=in_pandas, objects=in_pandas)


@rule(".fillna")
def _fillna(call: Call, table: Traced, value: Any) -> list[Column]:
    def compute(seen: DType, column: Column, new: Any) -> Column:
        if new is None or not (column.nullable or column.feature.marked):
            return column
        if column.is_time:
            return times.choose(logic.null(column), new, column)
        if not isinstance(new, Column) and is_null(new) and not column.is_text:
            return column
        return logic.filled(column, new, kept_type(column, new))

    is_mapping = isinstance(value, dict) or (hasattr(value, "iloc") and value.ndim == 1)
    if not (table.is_frame and is_mapping):
        return call.each(compute, table, value, any_nulls=True, objects=True)
    results = list(table.columns)
    for place, label in enumerate(table.real.columns):
        if label in value:
            own, new = table.at(place), value[label]
            if (not isinstance(new, Traced) and np.ndim(new)) or isinstance(new, dict):
                raise Declined(f"it fills rows by their index from {short(new)}")
            (column,) = readable(own, any_nulls=True, objects=True)
            new = readable(new, any_nulls=True)[0] if isinstance(new, Traced) else new
            results[place] = compute(column.dtype, column, new)
    return results


@rule("np.nan_to_num")
def _nan_to_num(
    call: Call, x: Traced, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> list[Column]:
    def compute(seen: DType, column: Column) -> Column:
        dtype = seen if seen.kind == "f" else FLOAT64
        largest = float(np.finfo(dtype).max)
        news = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
        if not np.isfinite(news).all():
            raise Declined("it puts a NaN or an infinity in the place of another")
        if column.dtype.kind != "f":
            return logic.filled(column, nan, kept_type(column, nan)) if column.nullable else column
        for old, new in zip((math.nan, math.inf, -math.inf), news, strict=True):
            column = logic.replaced(column, Span.of(old), new, dtype)
        return column

    return call.each(compute, x)


@rule(".where .mask")
def _where(
    call: Call, table: Traced, cond: Any, other: Any = math.nan, *, axis: Any = None
) -> list[Column]:
    def compute(seen: DType, column: Column, holds: Any, new: Any) -> Column:
        if not isinstance(holds, Column) or holds.dtype != BOOL:
            raise Declined("its condition is no column of booleans")
        return put(holds if call.word == "mask" else logic.negated(holds), new, column)

    return call.each(compute, table, cond, other, along_rows=axis in (0, "index"))


def _chosen_type(seen: DType, call: Call, choices: Any) -> DType:
    if seen != STRING:
        if seen.kind in "mM":
            raise Declined("it puts dates into an array", "call the column's own where")
        return result_type(choices, seen)
    if call.real.dtype != object and not all(map(logic.is_text, choices)):
        raise Declined("NumPy writes its numbers as text")
    return STRING


@rule("np.where")
def _choose(call: Call, condition: Any, x: Any, y: Any) -> list[Column]:
    def compute(seen: DType, holds: Any, first: Any, second: Any) -> Column:
        dtype = _chosen_type(seen, call, (first, second))
        return logic.choose(call.space, holds, first, second, dtype)

    return call.each(compute, condition, x, y)


@rule("np.select")
def _select(call: Call, condlist: Any, choicelist: Any, default: Any = 0) -> list[Column]:
    def compute(seen: DType, *operands: Any) -> Column:
        conditions, (*choices, result) = operands[: len(condlist)], operands[len(condlist) :]
        dtype = _chosen_type(seen, call, (*choices, result))
        for holds, choice in zip(conditions[::-1], choices[::-1], strict=True):
            result = logic.choose(call.space, holds, choice, result, dtype)
        return result  # type: ignore[no-any-return]

    return call.each(compute, *condlist, *choicelist, default)


@rule(".clip np.clip")
def _clip(call: Call, table: Traced, *ends: Any, axis: Any = None, **named: Any) -> list[Column]:
    if not isinstance(table, Traced) or named.keys() - {
        "lower",
        "upper",
        "a_min",
        "a_max",
        "min",
        "max",
    }:
        raise Declined("it clips in a way that no rule handles")
    low, high = (*ends, None, None)[:2]
    for name, value in named.items():
        low, high = (value, high) if name in ("lower", "a_min", "min") else (low, value)

    def compute(seen: DType, column: Column, *bounds: Any) -> Column:
        is_pandas = not table.is_array
        fixed = [each for each in bounds if each is not None and not isinstance(each, Column)]
        if is_pandas and len(fixed) == 2 and fixed[0] > fixed[1]:
            raise Declined("its lower bound is above its upper one")
        given = [each for each in bounds if each is not None]
        dtype = result_type((column, *given), seen)
        for symbol, bound in zip("<>", bounds, strict=True):
            if bound is not None:
                dtype = kept_type(column, bound) if is_pandas else dtype
                column = logic.bounded(column, symbol, bound, dtype, spreads=not is_pandas)
        return column

    return call.each(compute, table, low, high, along_rows=axis in (0, "index"))
