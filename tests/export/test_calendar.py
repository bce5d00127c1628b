"""The calendar's nodes give what pandas gives, in plain ONNX Runtime."""

import datetime
import operator

import numpy as np
import pandas as pd
import polars as pl
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnxtransform import OnnxTransformer
from onnxtransform._core.times import TimeType
from onnxtransform._export import dates
from onnxtransform._export.step import Declined
from tests.export.times import assert_same, model_of, moments, results

UNITS = ["s", "ms", "us", "ns"]
ALL_PARTS = [*dates.PARTS, *dates.FLAGS, *dates.NAMES]
NEWER_NAMES = {
    "weekday": "day_of_week",
    "dayofweek": "day_of_week",
    "dayofyear": "day_of_year",
    "daysinmonth": "days_in_month",
}


def part_in_pandas(column, name):
    if name.startswith("iso_"):
        return column.dt.isocalendar()[name.removeprefix("iso_")]
    found = getattr(column.dt, NEWER_NAMES.get(name, name))
    return found() if callable(found) else found


def assert_all_parts(column):
    found = results(column.to_frame("d"), lambda s, d: [dates.part(s, d, n) for n in ALL_PARTS])
    assert_same(found, [part_in_pandas(column, name) for name in ALL_PARTS])


def zoned(zone, unit="us"):
    """Random instants, and every half hour of two years, in which the clocks change."""
    hours = pd.Series(pd.date_range("2010-01-01", "2012-01-03", freq="30min", unit=unit))
    column = pd.concat([moments(unit, "1900", "2100"), hours, hours - np.timedelta64(1, unit)])
    return column.reset_index(drop=True).dt.tz_localize("UTC").dt.tz_convert(zone)


@pytest.mark.parametrize("unit", UNITS)
def test_every_part_of_a_date_is_that_of_pandas(unit):
    assert_all_parts(moments(unit) if unit == "ns" else moments(unit, "0001", "9999"))


@pytest.mark.slow
def test_every_day_of_four_centuries_has_its_parts():
    assert_all_parts(pd.Series(np.arange("1799-12-25", "2200-01-07", dtype="M8[D]")))


@pytest.mark.slow
@pytest.mark.parametrize(
    "zone", ["Europe/Oslo", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Cairo", "Etc/GMT+5"]
)
def test_parts_follow_the_clock_of_a_named_zone(zone):
    assert_all_parts(zoned(zone))


@pytest.mark.parametrize("zone", ["UTC", "-03:30"])
@pytest.mark.slow
def test_a_fixed_offset_has_no_limit_on_its_years(zone):
    assert_all_parts(moments("s", "0002", "9998").dt.tz_localize("UTC").dt.tz_convert(zone))


def test_a_date_beyond_the_table_of_its_zone_fails():
    X = pd.DataFrame({"d": pd.to_datetime(["2099-12-31", "2100-07-01"]).tz_localize("Europe/Oslo")})
    assert results(X[:1], lambda s, d: [dates.part(s, d, "day")]) == [31]
    with pytest.raises(InvalidArgument, match="outside the years 1900 to 2099"):
        results(X, lambda s, d: [dates.part(s, d, "day")])


@pytest.mark.slow
def test_a_polars_zone_has_the_transitions_of_polars():
    X = pl.from_pandas(zoned("America/New_York")[:3000].to_frame("d"))
    ours = OnnxTransformer(model_of(X, lambda s, d: [dates.part(s, d, "hour")]))
    assert ours.fit_transform(X).to_series().to_list() == X["d"].dt.hour().to_list()


@pytest.mark.parametrize(("first", "second"), [("s", "us"), ("ns", "ms"), ("us", "us")])
def test_differences_and_comparisons_are_those_of_pandas(first, second):
    a, b = moments(first, "1900", "2100"), moments(second, "1900", "2100", seed=1)
    b[:100], b[100], b[3500:] = a[:100].dt.floor("s"), pd.NaT, b[3500:][::-1].to_numpy()
    day, week, start = datetime.timedelta(1), pd.Timedelta("7D"), pd.Timestamp("1970-03-01")
    symbols = dict(
        zip(["<", "<=", "==", "!=", ">=", ">"], ["lt", "le", "eq", "ne", "ge", "gt"], strict=True)
    )

    def build(s, x, y):
        gap = dates.subtract(s, x, y)
        return [
            gap,
            *(dates.part(s, gap, name) for name in dates.DURATION_PARTS),
            *(dates.compare(s, x, symbol, other) for other in (y, start) for symbol in symbols),
            *(dates.total_seconds(s, gap), dates.is_missing(s, gap), dates.ticks(s, x)),
            *(dates.ratio(s, gap, day), dates.ratio(s, gap, week, floor=True)),
            *(dates.negative(s, gap), dates.negative(s, gap, absolute=True)),
            *(dates.add(s, gap, y), dates.part(s, dates.subtract(s, start, x), "days")),
            *(dates.fill(s, x, start.as_unit("s")), dates.shift_months(s, x, -13)),
            dates.where(s, dates.compare(s, x, "<", y), x, None),
        ]

    gap = a - b
    expected = [
        gap,
        *(getattr(gap.dt, name) for name in dates.DURATION_PARTS),
        *(getattr(operator, name)(a, other) for other in (b, start) for name in symbols.values()),
        *(gap.dt.total_seconds(), gap.isna(), a.astype("int64"), gap / day, gap // week),
        *(-gap, gap.abs(), gap + b, (start - a).dt.days),
        *(a.fillna(start), a - pd.DateOffset(months=13), a.where(a < b)),
    ]
    assert_same(results(pd.DataFrame({"a": a, "b": b}), build), expected)


def test_a_difference_that_overflows_in_pandas_fails():
    X = pd.DataFrame({"a": ["2250-01-01"], "b": ["1700-01-01"]}).astype("M8[ns]")
    with pytest.raises(OverflowError):
        X.a - X.b
    with pytest.raises(InvalidArgument, match="out of range"):
        results(X, lambda s, a, b: [dates.part(s, dates.subtract(s, a, b), "days")])


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_rounding_is_that_of_pandas(unit):
    column = pd.concat([moments(unit), moments(unit).dt.floor("30min")], ignore_index=True)
    ways = [(size, how) for size in ("1h", "24h", "7min") for how in ("floor", "ceil", "round")]

    def build(s, d):
        rounded = [dates.rounded(s, d, pd.Timedelta(size), how) for size, how in ways]
        return [*rounded, dates.as_unit(s, d, "ms")]

    expected = [*(getattr(column.dt, how)(size) for size, how in ways), column.dt.as_unit("ms")]
    assert_same(results(column.to_frame("d"), build), expected)


@pytest.mark.slow
def test_dates_move_between_zones_as_in_pandas():
    column, zone = zoned("Europe/Oslo")[::7], "America/New_York"
    column = column[~(column.dt.year < 1971) & ~(column.dt.year > 2098)]
    wall = column.dt.tz_localize(None)
    column = column[wall.dt.tz_localize(zone, "NaT", "NaT").notna() | wall.isna()]

    def build(s, d):
        return [
            dates.rounded(s, d, datetime.timedelta(1)),
            dates.localize(s, dates.localize(s, d, None), zone),
            dates.part(s, dates.convert_zone(s, d, zone), "hour"),
        ]

    moved = column.dt.tz_localize(None).dt.tz_localize(zone)
    expected = [column.dt.normalize(), moved, column.dt.tz_convert(zone).dt.hour]
    assert_same(results(column.to_frame("d"), build), expected)


@pytest.mark.parametrize("text", ["2024-03-31 02:30", "2024-10-27 02:30"])
def test_a_time_that_the_clocks_skip_or_repeat_fails(text):
    X = pd.DataFrame({"d": pd.to_datetime([text])})
    with pytest.raises(InvalidArgument, match="skip or show twice"):
        results(X, lambda s, d: [dates.localize(s, d, "Europe/Oslo")])


def test_whole_numbers_are_read_as_dates_and_a_fraction_fails():
    X = pd.DataFrame({"n": [0, -1, 1.7e9, np.nan]})

    def build(s, n):
        return [dates.from_number(s, n, "s", TimeType("timestamp", "ns"))]

    assert_same(results(X, build), [pd.to_datetime(X.n, unit="s").dt.as_unit("ns")])
    with pytest.raises(InvalidArgument, match="a fraction"):
        results(X + 0.5, build)


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %H:%M", "%Y%m%d", "%Y%m%d %H%M%S"),
        *("%d-%b-%y", "%B %d, %Y", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y", "%Y-%m-%d %H:%M:%S%z"),
    ],
)
@pytest.mark.slow
def test_texts_of_a_fixed_format_are_read_as_in_pandas(layout):
    texts = moments("us", "1000", "9999", 300).dt.tz_localize("-05:00").dt.strftime(layout)
    texts[0] = ""
    if "/" in layout:
        texts[1:200] = texts[1:200].str.replace(r"(^|/)0", r"\1", regex=True)
    texts[200:300] = texts[200:300].str[:-4] if "%f" in layout else texts[200:300]
    found = results(texts.to_frame("t"), lambda s, t: [dates.parse(s, t, layout, offset="-0500")])
    assert_same(found, [pd.to_datetime(texts, format=layout).dt.as_unit("us")])


@pytest.mark.parametrize(
    "text", ["2023-02-29", "2023-13-01", "2023-04-31", "today", "2023-01-01 ", "2023-01-01\n", "1"]
)
def test_any_other_text_fails_on_its_row(text):
    with pytest.raises(InvalidArgument, match="no date of the format"):
        results(pd.DataFrame({"t": [text]}), lambda s, t: [dates.parse(s, t, "%Y-%m-%d")])


@pytest.mark.parametrize("layout", ["%Y-%j", "%H:%M", "%Y-%m-%d %Z", "%d%b%Y", "%Y-%m-%d %I", "%"])
def test_a_format_that_is_not_listed_is_declined(layout):
    with pytest.raises(Declined, match="is not listed"):
        model_of(pd.DataFrame({"t": ["x"]}), lambda s, t: [dates.parse(s, t, layout)])


def test_a_format_is_inferred_only_if_no_first_row_would_change_it():
    assert dates.inferred_format([None, "2024-02-01 10:00"]) == "%Y-%m-%d %H:%M"
    with pytest.warns(UserWarning, match="dayfirst"), pytest.raises(Declined, match="first row"):
        dates.inferred_format(["13/02/2024"])


def test_a_second_part_shares_the_nodes_of_the_first():
    X = moments("us").to_frame("d")
    one, two = (
        model_of(X, lambda s, d, names=names: [dates.part(s, d, name) for name in names])
        for names in (["month"], ["month", "year"])
    )
    assert len(two.graph.node) == len(one.graph.node) + 2
