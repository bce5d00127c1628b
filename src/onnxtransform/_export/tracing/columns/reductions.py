"""Sums, means and extremes of several columns, row by row."""

import functools
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, INT64, DType
from onnxtransform._export.tracing.columns import casts, logic
from onnxtransform._export.tracing.columns.arithmetic import (
    NO_NEGATIVE_ZERO,
    arithmetic,
    as_float,
    function,
    result_type,
)
from onnxtransform._export.tracing.columns.column import Column

_MOST_IN_ORDER = 7
"""NumPy adds more columns than this in an order that depends on how they lie in memory."""


def extreme(first: Any, symbol: str, second: Any, dtype: DType, skips_nan: bool) -> Column:
    """The greater one for ``<``, and the lesser for ``>``."""
    first, second = (first, second) if isinstance(first, Column) else (second, first)
    if skips_nan and first.nullable:
        first = logic.filled(first, second, dtype)
    return logic.bounded(first, symbol, second, dtype, spreads=not skips_nan)


def reduced(word: str, columns: list[Column], seen: DType, skips: bool, ddof: int = 1) -> Column:
    """``word`` is pandas' method, and ``seen`` its result's type. It ``skips`` nulls, or not."""
    if word in ("any", "all"):
        columns = [_without_nulls(each, word == "all") if skips else each for each in columns]
        join = functools.partial(logic.combined, "Or" if word == "any" else "And")
        first: Column = logic.truth(columns[0])
        return functools.reduce(join, columns[1:], first)
    dtype = result_type(columns, seen)
    if word in ("min", "max"):
        symbol = "<" if word == "max" else ">"
        first = columns[0] if columns[0].dtype == dtype else _as(columns[0], dtype)
        return functools.reduce(
            lambda a, b: extreme(a, symbol, b, dtype, skips), columns[1:], first
        )
    if word in ("sum", "prod"):
        dtype = dtype if dtype.kind == "f" else np.zeros(1, dtype).sum().dtype
        return _total(columns, dtype, skips, "Add" if word == "sum" else "Mul")
    held = seen if word == "mean" else FLOAT64
    count = count_present(columns) if skips and logic.may_be_null(*columns) else len(columns)
    mean = arithmetic("Div", _total(columns, held, skips), count, held)
    if word == "mean":
        return mean
    return _spread(columns, mean, count, ddof, skips, seen, word == "std")


def _without_nulls(column: Column, value: Any) -> Column:
    return logic.filled(column, int(value), column.dtype) if column.nullable else column


def _as(column: Column, dtype: DType) -> Column:
    return as_float(column, dtype) if dtype.kind == "f" else casts.widened(column, dtype)


def _total(columns: list[Column], dtype: DType, skips: bool, operator: str = "Add") -> Column:
    terms = [_without_nulls(each, operator == "Mul") if skips else each for each in columns]
    first = _as(terms[0], dtype)
    total = functools.reduce(lambda a, b: arithmetic(operator, a, b, dtype), terms[1:], first)
    if dtype.kind != "f" or operator == "Mul":
        return total
    if len(terms) > _MOST_IN_ORDER and any(each.dtype.kind == "f" for each in terms):
        total.space.step.rounds(total.feature.field.tensor, dtype)
    return total.then(NO_NEGATIVE_ZERO)  # NumPy starts from 0.0


def count_present(columns: list[Column]) -> Column:
    present = [casts.cast(logic.negated(logic.null(each)), INT64) for each in columns]
    return _total(present, INT64, skips=False)


def _spread(
    columns: list[Column],
    mean: Column,
    count: Any,
    ddof: int,
    skips: bool,
    dtype: DType,
    root: bool,
) -> Column:
    space, squares = mean.space, []
    for column in columns:
        square = function(np.square, arithmetic("Sub", column, mean, FLOAT64), FLOAT64)
        is_skipped = skips and column.nullable
        squares.append(
            logic.choose(space, logic.null(column), 0, square, FLOAT64) if is_skipped else square
        )
    if isinstance(count, Column):
        degrees: Any = arithmetic("Sub", count, ddof, FLOAT64)
        degrees = logic.choose(space, logic.compare(degrees, "<=", 0), np.nan, degrees, FLOAT64)
    else:
        degrees = count - ddof if count > ddof else np.nan
    variance = arithmetic("Div", _total(squares, FLOAT64, skips=False), degrees, FLOAT64)
    result = space.computed(function(np.sqrt, variance, FLOAT64) if root else variance)
    if dtype != FLOAT64:
        space.step.rounds(result.feature.field.tensor, dtype)
    return as_float(result, dtype)
