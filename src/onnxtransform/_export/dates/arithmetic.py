"""Sums, differences and comparisons of dates and durations.

An operand is a feature, or one date or duration of Python's, NumPy's or pandas'.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.times import NAT, PER_DAY, TimeType
from onnxtransform._core.types import BOOL, FLOAT64, INT64
from onnxtransform._export.dates import gregorian
from onnxtransform._export.dates.clocks import in_zone, wall_clock
from onnxtransform._export.dates.columns import TimeColumn, read, read_alike
from onnxtransform._export.dates.terms import Term, made_in
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.step import Declined, PipelineStep

READS_TICKS = "reads ticks"
"""The key under which a graph notes that its result depends on the units of its inputs."""
_STEP = 2.0**-53 + 2.0**-105  # a double plus this share of its size rounds to the next double
_COMPARISONS = {
    "==": "Equal",
    "!=": "Equal",
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
}


def is_missing(step: PipelineStep, feature: Feature) -> Feature:
    return read(step, feature).is_missing.feature(step, feature.field.name)


def ticks(step: PipelineStep, feature: Feature) -> Feature:
    """The int64 that pandas' ``astype("int64")`` gives, which is the least one for NaT."""
    made_in(step.add)[READS_TICKS] = True
    column = read(step, feature)
    return column.ticks.unless(column.is_missing, NAT).feature(step, column.name)


def total_seconds(step: PipelineStep, feature: Feature) -> Feature:
    """The seconds of a duration as pandas rounds them, or those from 1970 in UTC to a date."""
    column = read(step, feature)
    column = column.in_unit("s") if column.type.unit == "D" else column
    size = column.type.per_day // PER_DAY["s"]
    if size == 1 or column.type.kind == "timestamp" or _pandas_divides_once():
        return column.with_nan(column.ticks.cast(FLOAT64) / size).feature(step, column.name)
    whole, rest = column.in_unit("s").ticks.cast(FLOAT64), (column.ticks % size).cast(FLOAT64)
    # A fraction of a second never rounds to a whole number.
    above, below = whole + whole.node("Abs") * _STEP, whole + 1 - (whole + 1).node("Abs") * _STEP
    seconds = (whole + rest / size).node("Max", above).node("Min", below)
    return column.with_nan(whole.unless(rest > 0, seconds)).feature(step, column.name)


def _pandas_divides_once() -> bool:
    """Later releases add the fraction to the whole seconds, which may give another last bit."""
    if (pandas := sys.modules.get("pandas")) is None:
        return True
    probe = np.array([10**18 + 1])
    seconds = pandas.TimedeltaIndex(probe.view("m8[ns]")).total_seconds()
    return bool((seconds == probe / 1e9).all())


def add(step: PipelineStep, first: Any, second: Any) -> Feature:
    left, right = read_alike(step, first, second)
    if left.type.kind == right.type.kind == "timestamp":
        raise Declined("it adds two dates")
    return _combined("Add", left, right, right.type if left.type.kind == "duration" else left.type)


def subtract(step: PipelineStep, first: Any, second: Any) -> Feature:
    left, right = read_alike(step, first, second)
    if right.type.kind == "duration":
        return _combined("Sub", left, right, left.type)
    _require_comparable(left, right)
    return _combined("Sub", left, right, TimeType("duration", left.type.unit))


def negative(step: PipelineStep, feature: Feature, absolute: bool = False) -> Feature:
    """A duration with the other sign, or with ``absolute`` without its sign."""
    column = read(step, feature, "duration")
    return replace(column, ticks=column.ticks.node("Abs" if absolute else "Neg")).feature()


def ratio(step: PipelineStep, first: Any, second: Any, floor: bool = False) -> Feature:
    """One duration divided by another. With ``floor``, the divisor is a positive constant."""
    left, right = read_alike(step, first, second)
    if not left.type.kind == right.type.kind == "duration":
        raise Declined("it divides a date")
    both = _both(left, right)
    if not floor:
        quotient = left.ticks.cast(FLOAT64) / right.ticks.cast(FLOAT64)
    elif right.value is not None and right.value > 0:
        whole = (left.ticks - left.ticks % right.value) / right.value
        quotient = whole.cast(FLOAT64)
        both.refuse(quotient.node("Abs") > 2**53 - 1, "a quotient of durations beyond 2**53")
    else:
        raise Declined("it floor-divides durations by other than one positive duration")
    return both.with_nan(quotient).feature(step, both.name)


def compare(step: PipelineStep, first: Any, symbol: str, second: Any) -> Feature:
    """``symbol`` is one of Python's six. With NaT, only ``!=`` is true."""
    left, right = read_alike(step, first, second)
    _require_comparable(left, right)
    both = _both(left, right)
    holds = left.ticks.node(_COMPARISONS[symbol], right.ticks) & ~both.is_missing
    return (~holds if symbol == "!=" else holds).feature(step, both.name)


def where(step: PipelineStep, condition: Feature, first: Any, second: Any) -> Feature:
    """The first where a feature of booleans is true, and else the second. None stands for NaT."""
    holds = Term(step.add, as_matrix(step.add, [condition], BOOL), BOOL)
    if first is None or second is None:
        column = read(step, second if first is None else first)
        gone = holds if first is None else ~holds
        return replace(column, missing=column.is_missing | gone).feature()
    left, right = read_alike(step, first, second)
    if left.type != right.type:
        raise Declined(f"it mixes {left.type} with {right.type}")
    never = holds & ~holds
    missing = (holds & (left.missing or never)) | (~holds & (right.missing or never))
    chosen = right.ticks.unless(holds, left.ticks)
    return replace(_both(left, right), ticks=chosen, missing=missing).feature()


def fill(step: PipelineStep, feature: Feature, other: Any) -> Feature:
    return where(step, is_missing(step, feature), other, feature)


def shift_months(step: PipelineStep, feature: Feature, months: int) -> Feature:
    """Add ``pd.DateOffset(months=...)``. A day that the new month lacks becomes its last."""
    column = read(step, feature, "timestamp")
    wall = wall_clock(column)
    days, _ = wall.days_and_rest()
    year, month, day = gregorian.date_of(days)
    day = day.node("Min", gregorian.days_in_month(year, month + months))
    moved = gregorian.first_of_month(year, month + months) + day - 1 - days
    wall.refuse_beyond_range(wall.ticks.cast(FLOAT64) + moved * wall.type.per_day)
    shift = moved.unless(wall.is_missing, 0).cast(INT64) * wall.type.per_day
    return in_zone(replace(wall, ticks=wall.ticks + shift), column.type.zone).feature()


def from_number(step: PipelineStep, feature: Feature, counts: str, time: TimeType) -> Feature:
    """Read whole numbers of the unit ``counts``, as ``pd.to_datetime(column, unit=...)`` does.

    NaN is NaT. A fraction, or a number beyond 2**53, fails on its row.
    """
    per_day = {**PER_DAY, "h": 24, "m": 24 * 60}.get(counts)
    if per_day is None or time.per_day % per_day:
        raise Declined(f"it reads numbers in the unit {counts!r}, which is not listed")
    number = Term(step.add, as_matrix(step.add, [feature.cast(FLOAT64)], FLOAT64), FLOAT64)
    missing, size = number.node("IsNaN"), time.per_day // per_day
    whole = number.unless(missing, 0).cast(INT64)
    column = TimeColumn(step, feature.field.name, time, whole * size, missing)
    is_exact = number.floor().equals(number) & (number.node("Abs") < 2**53)
    column.refuse(~is_exact, "a fraction or a number beyond 2**53 as a time")
    column.refuse_beyond_range(number * size)
    return column.feature()


def _require_comparable(left: TimeColumn, right: TimeColumn) -> None:
    first, second = ((each.type.kind, each.type.zone is None) for each in (left, right))
    if first != second:
        raise Declined(f"it mixes {left.type} with {right.type}")


def _both(left: TimeColumn, right: TimeColumn) -> TimeColumn:
    """The one that is a column, which is now also missing wherever the other is."""
    if left.missing is None or right.missing is None:
        return right if left.missing is None else left
    return replace(left, missing=left.missing | right.missing)


def _combined(operator: str, left: TimeColumn, right: TimeColumn, time: TimeType) -> Feature:
    result = replace(_both(left, right), type=time, ticks=left.ticks.node(operator, right.ticks))
    if time.unit == "ns":  # coarser units have room for many sums of ten thousand years
        exact = left.ticks.cast(FLOAT64).node(operator, right.ticks.cast(FLOAT64))
        result.refuse_beyond_range(exact)
    return result.feature()
