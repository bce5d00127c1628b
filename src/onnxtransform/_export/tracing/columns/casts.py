"""Conversions between numbers, booleans and text."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from onnxtransform._export import dates
from onnxtransform._export.limits import require
from onnxtransform._export.operations import Replace, ReplaceText, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns import arithmetic, logic
from onnxtransform._export.tracing.columns.categories import picked
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.exactness import (
    LARGEST_INTEGER,
    as_operand,
    whole,
)
from onnxtransform._model.metadata import MISSING_TEXT, Limits

_TRUTHS = ("False", "True")


def cast(column: Column, dtype: DType) -> Column:
    """``astype`` to a type of NumPy's. No integer stands for a null, so such a row fails."""
    if column.is_time and dtype == INT64:
        return column.space.column(dates.ticks(column.space.step, column.feature))
    if column.dtype.kind not in "biuf" or dtype.kind not in "biuf":
        raise Declined(f"it converts column {column.name!r} to {short(dtype)}")
    if dtype.kind == "f":
        own = column.dtype if column.dtype.kind == "f" else FLOAT64
        return arithmetic.as_float(column.held_as(own), dtype)
    if dtype == BOOL:
        return logic.truth(column)  # type: ignore[no-any-return]
    if column.dtype == BOOL:
        return replace(column.held_as(FLOAT64), dtype=dtype)
    refuse_nulls(column, "a null as an integer")
    column = whole(column) if column.may_hold_fractions else column
    if column.dtype.kind in "iu" and np.can_cast(column.dtype, dtype):
        return replace(column, dtype=dtype, nullable=False, categories=None)
    if column.dtype.kind in "iu":
        return arithmetic.integers(column, dtype, *as_operand(column).bounds, False)
    cut = arithmetic.function(np.trunc, column, column.dtype).held_as(FLOAT64)
    most = LARGEST_INTEGER + 1
    return arithmetic.integers(cut.then(arithmetic.NO_NEGATIVE_ZERO), dtype, -most, most, False)


def widened(column: Column, dtype: DType) -> Column:
    """Booleans or integers as integers of a type that holds them all, with any nulls."""
    return replace(column.held_as(FLOAT64), dtype=dtype, categories=None)


def refuse_nulls(column: Column, reason: str, is_usual: bool = False) -> None:
    if not column.nullable:
        return
    if is_usual:
        column.space.step.may_fail(reason)
    feature = column.feature
    is_plain = all(each.increasing and each.least == -math.inf for each in feature.operations)
    if column.is_input and feature.field.dtype in (FLOAT32, FLOAT64) and is_plain:
        require(column.space.step, [feature], Limits(None, None, False))
    else:
        column.space.guard(logic.null(column).tensor(), reason)


def as_strings(column: Column) -> Column:
    """``astype(str)`` of booleans and integers. With one null, pandas would write floats."""
    if column.dtype == BOOL:
        return picked(column.space, column.space.cast(column.tensor(), INT64), _TRUTHS, column)
    if column.dtype.kind not in "iu":
        raise Declined(f"ONNX writes {column.dtype} as text in a way of its own")
    space = column.space
    refuse_nulls(column, "a null among integers that become text", is_usual=True)
    known = whole(column).held_as(FLOAT64).then(Replace(Span.of(math.nan), 0))
    return space.result(space.cast(space.cast(known.tensor(), INT64), STRING), STRING, [column])


def parsed(column: Column, dtype: DType, nulls: Sequence[str] = ()) -> Column:
    """Text as numbers. Any other form than plain digits fails on its row, and a null is NaN."""
    space, is_float = column.space, dtype.kind == "f"
    logic.with_text_operators(space)
    nulls = [*logic.NULL_TEXTS, *nulls]
    texts, missing = column.tensor(), logic.among_texts(column, nulls).tensor()
    # With at most 15 digits and no exponent, each parser gives the nearest double.
    forms = "|".join(rf"[0-9]{{{n}}}\.[0-9]{{1,{15 - n}}}" for n in range(1, 15))
    pattern = rf"-?(?:[1-9][0-9]{{0,14}}|0*[1-9][0-9]{{0,8}}|{forms})|0+"
    pattern = pattern if is_float else "-?[0-9]{1,15}"
    is_plain = space.node("RegexFullMatch", texts, pattern=pattern)
    taken = space.node("Or", is_plain, missing) if is_float else is_plain
    space.guard(space.node("Not", taken), "a text that is no plain number", is_usual=True)
    digits = space.node("Where", is_plain, texts, space.constant("nan", STRING))
    numbers = space.result(space.cast(digits, FLOAT64), FLOAT64, [column])
    if is_float:
        return arithmetic.as_float(numbers, dtype)
    return arithmetic.integers(numbers.then(arithmetic.NO_NEGATIVE_ZERO), dtype, -1e15, 1e15, False)


def none_as_nan(column: Column) -> Column:
    """pandas' ``str`` and ``category`` have one null, which None turns into."""
    return column.then(ReplaceText(logic.NULL_TEXTS[1], MISSING_TEXT))
