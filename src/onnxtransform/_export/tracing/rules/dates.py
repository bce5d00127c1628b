"""The parts of dates and durations, and the calls that make dates."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.times import TimeType
from onnxtransform._core.types import INT64
from onnxtransform._export import dates
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing import times
from onnxtransform._export.tracing.calls import Call, only, rule
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.exactness import decisive, within
from onnxtransform._export.tracing.values import Traced, pandas, readable

_INT32, _UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
_RANGES = {
    "year": (1, 9999),
    "quarter": (1, 4),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    **dict.fromkeys(["minute", "second"], (0, 59)),
    **dict.fromkeys(["weekday", "dayofweek", "day_of_week"], (0, 6)),
    **dict.fromkeys(["dayofyear", "day_of_year"], (1, 366)),
    **dict.fromkeys(["daysinmonth", "days_in_month"], (28, 31)),
    **dict.fromkeys(["microsecond", "microseconds"], (0, 999_999)),
    **dict.fromkeys(["nanosecond", "nanoseconds"], (0, 999)),
    "days": (-(2**31), 2**31),
    "seconds": (0, 86_399),
}
_WEEK_DATE = {"iso_year": (0, 10_000), "iso_week": (1, 53), "iso_day": (1, 7)}


def _dates(table: Traced) -> Column:
    (column,) = readable(table)
    if not column.is_time:
        raise Declined(f"column {column.name!r} holds no dates or durations")
    return column


def _whole(call: Call, table: Traced, name: str, dtype: Any, ends: tuple[int, int]) -> Column:
    part = call.space.column(dates.part(call.space.step, _dates(table).feature, name))
    return within(replace(part, dtype=dtype), *ends)


@rule(" ".join(f".dt.{name}" for name in _RANGES), is_property=True)
def _part(call: Call, table: Traced) -> list[Column]:
    dtype = INT64 if call.word == "days" else _INT32
    return [_whole(call, table, call.word, dtype, _RANGES[call.word])]


@rule(".dt.isocalendar")
def _isocalendar(call: Call, table: Traced) -> list[Column]:
    return [_whole(call, table, name, _UINT32, ends) for name, ends in _WEEK_DATE.items()]


@rule(" ".join(f".dt.{name}" for name in dates.FLAGS), is_property=True)
@rule(".dt.day_name .dt.month_name")
def _flag_or_name(call: Call, table: Traced) -> list[Column]:
    return [call.space.column(dates.part(call.space.step, _dates(table).feature, call.word))]


@rule(".dt.total_seconds")
def _total_seconds(call: Call, table: Traced) -> list[Column]:
    return [call.space.column(dates.total_seconds(call.space.step, _dates(table).feature))]


@rule(".dt.normalize .dt.floor .dt.ceil .dt.round")
def _rounded(call: Call, table: Traced, freq: Any = "D") -> list[Column]:
    size = pandas().Timedelta(pandas().tseries.frequencies.to_offset(freq).nanos)
    how = "floor" if call.word == "normalize" else call.word
    size = (
        size.as_unit("s") if size % datetime.timedelta(seconds=1) == datetime.timedelta() else size
    )
    return [call.space.column(dates.rounded(call.space.step, _dates(table).feature, size, how))]


@rule(".dt.tz_localize .dt.tz_convert")
def _zone(call: Call, table: Traced, tz: Any) -> list[Column]:
    change = dates.localize if call.word == "tz_localize" else dates.convert_zone
    return [call.space.column(change(call.space.step, _dates(table).feature, call.real.dt.tz))]


@rule(".dt.as_unit")
def _as_unit(call: Call, table: Traced, unit: str) -> list[Column]:
    return [times.as_type(_dates(table), call.real.dtype)]


@rule("pd.to_datetime pd.to_timedelta")
def _to_time(
    call: Call,
    arg: Any,
    *,
    errors: str = "raise",
    format: Any = None,
    unit: Any = None,
    utc: bool = False,
    dayfirst: bool = False,
) -> list[Column]:
    """A text that has not the format fails on its row, also where pandas would coerce it."""
    if not isinstance(arg, Traced) or not arg.is_vector or arg.is_array:
        raise Declined("it makes dates of other than a series")
    (column,), step, dtype = readable(arg, objects=True), call.space.step, call.real.dtype
    if dtype.kind not in "mM":
        raise Declined(f"it gives {dtype}")
    if column.is_text and call.word == "to_datetime":
        only(unit=(unit, None), dayfirst=(dayfirst and format is None, False))
        texts = [each for each in arg.real if isinstance(each, str) and each]
        format = dates.inferred_format(texts) if format is None else format
        offset = dates.offset_in(texts)
        column = call.space.column(
            dates.parse(step, column.feature, format, times.unit_of(dtype), offset)
        )
    elif not column.is_time:
        only(format=(format, None))
        if column.dtype.kind not in "iuf" or unit is None:
            raise Declined("it makes dates of numbers without a unit, or durations of texts")
        time = TimeType("timestamp" if dtype.kind == "M" else "duration", times.unit_of(dtype))
        column = call.space.column(dates.from_number(step, decisive(column).feature, unit, time))
    return [times.as_type(column, dtype)]
