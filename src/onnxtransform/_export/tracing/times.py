"""Operators on traced dates, whose constants take any of the forms that pandas reads."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._cells.times import zone_name
from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, INT64
from onnxtransform._export import dates
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns.column import Column, space_of
from onnxtransform._export.tracing.columns.logic import is_time
from onnxtransform._export.tracing.values import pandas

CLOCK = "it reads the clock, and an export would keep today's time for ever"
PASS_THE_DATE = "pass the date as a column, or name a fixed one"


def reads_clock(value: Any) -> bool:
    """pandas also gives today's date to a time without one."""
    return isinstance(value, str) and bool(re.match(r"(?i)\s*(now$|today$|\d\d?:\d\d)", value))


def _operand(value: Any, beside: Column) -> Any:
    if isinstance(value, Column):
        if not value.is_time:
            raise Declined(f"it mixes dates with column {value.name!r}")
        return value.feature
    if not isinstance(value, str):
        return value
    time = beside.feature.field.time
    assert time is not None
    if time.kind == "duration":
        return pandas().Timedelta(value)
    if reads_clock(value):
        raise Declined(CLOCK, PASS_THE_DATE)
    stamp = pandas().Timestamp(value)
    return stamp.tz_localize(time.zone) if stamp.tz is None else stamp


def _both(first: Any, second: Any) -> tuple[Any, Any]:
    beside = first if is_time(first) else second
    return _operand(first, beside), _operand(second, beside)


def compare(first: Any, symbol: str, second: Any) -> Column:
    space, (left, right) = space_of(first, second), _both(first, second)
    return space.column(dates.compare(space.step, left, symbol, right))


def calculate(word: str, first: Any, second: Any) -> Column:
    """``word`` is the name of a ufunc."""
    space = space_of(first, second)
    if word == "add" and hasattr(first, "rollforward"):
        first, second = second, first
    if word in ("add", "subtract") and hasattr(second, "rollforward"):
        return _shifted(first, second if word == "add" else -second)
    step, both = space.step, _both(first, second)
    if word in ("add", "subtract"):
        return space.column(getattr(dates, word)(step, *both))
    if word == "divide":
        return space.column(dates.ratio(step, *both))
    if word != "floor_divide":
        raise Declined(f"it takes np.{word} of dates or durations")
    quotient = space.column(dates.ratio(step, *both, floor=True))
    return replace(quotient, dtype=INT64, bounds=(-(2**53), 2**53))


def _shifted(column: Column, offset: Any) -> Column:
    space, feature, time = column.space, column.feature, column.feature.field.time
    assert time is not None
    if isinstance(offset, pandas().offsets.Tick):
        return space.column(dates.add(space.step, feature, pandas().Timedelta(offset)))
    kind = type(offset).__name__
    parts = {"days": 1} if kind == "Day" else dict(offset.kwds)
    months = offset.n * (12 * parts.pop("years", 0) + parts.pop("months", 0))
    is_fixed = parts.keys() <= {"weeks", "days", "hours", "minutes", "seconds"}
    is_listed = kind == "Day" or (kind == "DateOffset" and offset.kwds and not offset.normalize)
    if not is_listed or not is_fixed or (parts and time.zone):
        raise Declined(f"it moves dates by {short(offset)}", "add a pd.Timedelta")
    feature = dates.shift_months(space.step, feature, months) if months else feature
    if parts:
        feature = dates.add(space.step, feature, offset.n * pandas().Timedelta(**parts))
    return space.column(feature)


def negative(column: Column, absolute: bool) -> Column:
    return column.space.column(dates.negative(column.space.step, column.feature, absolute))


def choose(condition: Column, new: Any, old: Column) -> Column:
    space = old.space
    holds = space.result(condition.tensor(BOOL), BOOL, []).feature
    new = None if not isinstance(new, Column) and is_null(new) else _operand(new, old)
    return space.column(dates.where(space.step, holds, new, old.feature))


def unit_of(dtype: Any) -> str:
    return str(getattr(dtype, "unit", None) or np.datetime_data(dtype)[0])


def as_type(column: Column, dtype: Any) -> Column:
    """The dates in the unit and the zone of one of pandas' types."""
    step, feature, time = column.space.step, column.feature, column.feature.field.time
    assert time is not None
    zone = getattr(dtype, "tz", None)
    if zone_name(zone) != time.zone:
        feature = (dates.convert_zone if time.zone else dates.localize)(step, feature, zone)
    if unit_of(dtype) != time.unit:
        feature = dates.as_unit(step, feature, unit_of(dtype))
    return column.space.column(feature)
