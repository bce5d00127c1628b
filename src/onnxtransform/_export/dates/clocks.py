"""Move dates between zones and units, and round them."""

from dataclasses import replace
from typing import Any

from onnxtransform._cells.times import zone_name
from onnxtransform._core.times import PER_DAY
from onnxtransform._core.types import FLOAT64, INT64
from onnxtransform._export.dates.columns import TimeColumn, read, read_alike
from onnxtransform._export.dates.terms import Term
from onnxtransform._export.dates.zones import fixed_offset, offset_at
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep

_DAY = PER_DAY["s"]


def wall_clock(column: TimeColumn) -> TimeColumn:
    """What a clock in the column's zone shows, as dates without a zone."""
    if (zone := column.type.zone) is None:
        return column
    fixed = fixed_offset(zone)
    offset = offset_at(column, _seconds(column)) if fixed is None else fixed
    return _moved(column, offset, None)


def in_zone(column: TimeColumn, zone: str | None) -> TimeColumn:
    """The instants at which a clock in the zone shows these dates."""
    if zone is None:
        return column
    column = column.in_unit("s") if column.type.unit == "D" else column
    if (fixed := fixed_offset(zone)) is not None:
        return _moved(column, -fixed, zone)
    zoned, wall = replace(column, type=column.type._replace(zone=zone)), _seconds(column)
    early, late = (offset_at(zoned, wall + shift) for shift in (-_DAY, _DAY))
    is_early, is_late = (offset_at(zoned, wall - each).equals(each) for each in (early, late))
    is_unique = early.equals(late) | is_early.node("Xor", is_late)
    column.refuse(~is_unique, "a time that the zone's clocks skip or show twice")
    return _moved(column, 0 - late.unless(is_early, early), zone)


def _seconds(column: TimeColumn) -> Term:
    return column.in_unit("s").ticks.cast(FLOAT64)


def _moved(column: TimeColumn, seconds: Term | int, zone: str | None) -> TimeColumn:
    shift = seconds * (column.type.per_day // _DAY)
    if column.type.unit == "ns" and isinstance(shift, int) and shift:
        column.refuse_beyond_range(column.ticks.cast(FLOAT64) + shift)
    ticks = column.ticks + (shift.cast(INT64) if isinstance(shift, Term) else shift)
    return replace(column, type=column.type._replace(zone=zone), ticks=ticks)


def localize(step: PipelineStep, feature: Feature, zone: Any) -> Feature:
    """pandas' ``tz_localize``. A time that the zone skips or repeats fails on its row."""
    column = read(step, feature, "timestamp")
    if zone is not None and column.type.zone is not None:
        raise Declined(f"column {column.name!r} already has a zone")
    return in_zone(wall_clock(column), _name(zone)).feature()


def convert_zone(step: PipelineStep, feature: Feature, zone: Any) -> Feature:
    """pandas' ``tz_convert``. None gives the time in UTC, without a zone."""
    column = read(step, feature, "timestamp")
    if column.type.zone is None:
        raise Declined(f"column {column.name!r} has no zone to convert from")
    return replace(column, type=column.type._replace(zone=_name(zone))).feature()


def _name(zone: Any) -> str | None:
    name = zone_name(zone)
    if name is None and zone is not None:
        raise Declined(f"the zone {zone!r} has no name", "give the zone by its name")
    return name


def as_unit(step: PipelineStep, feature: Feature, unit: str) -> Feature:
    """A coarser unit rounds down. "D" gives the day by the zone's clock, as ``.dt.date`` does."""
    if unit not in PER_DAY:
        raise Declined(f"{unit!r} is no listed unit of time")
    column = read(step, feature)
    return (wall_clock(column) if unit == "D" else column).in_unit(unit).feature()


def rounded(step: PipelineStep, feature: Feature, size: Any, how: str = "floor") -> Feature:
    """pandas' ``floor``, ``ceil`` or ``round`` to a duration. ``normalize`` is a floor to a day."""
    column = read(step, feature)
    read(step, size, "duration")
    _, one = read_alike(step, feature, size)
    if isinstance(size, Feature) or how not in ("floor", "ceil", "round"):
        raise Declined("it rounds dates in a way that is not listed")
    assert one.value is not None
    count, finer = divmod(one.value, one.type.per_day // column.type.per_day)
    if finer or count < 1:
        raise Declined(f"it rounds to {size}, which is no whole number of the column's units")
    wall = wall_clock(column)
    rest = wall.ticks % count
    ticks = wall.ticks - rest
    if how == "ceil":
        ticks = ticks.unless(rest > 0, ticks + count)
    elif how == "round":  # a tie goes to the even multiple
        is_odd = ticks % (2 * count) > 0
        ticks = ticks.unless((rest * 2 + is_odd.cast(INT64)) > count, ticks + count)
    if column.type.unit == "ns":
        wall.refuse_beyond_range(wall.ticks.cast(FLOAT64).node("Abs") + count)
    return in_zone(replace(wall, ticks=ticks), column.type.zone).feature()
