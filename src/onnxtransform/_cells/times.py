"""Tell the type of cells that hold dates or durations."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.times import PER_DAY, TimeType

_UTC = {"UTC", "utc", "Etc/UTC", "Z", "+00:00", "-00:00"}
_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=datetime.UTC)
_PYTHON_TIMES = datetime.datetime | datetime.timedelta  # pandas' own derive from them
_MICROSECOND = datetime.timedelta(microseconds=1)


def zone_name(zone: Any) -> str | None:
    """The name of a zone, or an offset such as "+01:00". It is None if the zone has neither."""
    if isinstance(zone, datetime.tzinfo):
        try:
            zone = getattr(zone, "key", None) or pa.lib.tzinfo_to_string(zone)
        except (pa.ArrowException, TypeError, ValueError):
            return None
    if not isinstance(zone, str):
        return None
    return "UTC" if zone in _UTC else zone


def time_type(cells: Any) -> TimeType | None:
    """The one type that all the cells have, if they are dates or durations."""
    if not isinstance(cells, np.ndarray):
        return _of_arrow(cells.type)
    if cells.dtype != object:
        return _of_numpy(cells.dtype)
    found = [in_ticks(each) for each in cells if not is_missing(each)]
    if not found or None in found:
        return None
    types = {each[0] for each in found if each}
    if len({each._replace(unit="") for each in types}) > 1:
        return None
    return max(types, key=lambda each: each.per_day)


def _of_arrow(kind: Any) -> TimeType | None:
    if pa.types.is_timestamp(kind):
        return TimeType("timestamp", kind.unit, zone_name(kind.tz))
    if pa.types.is_dictionary(kind):
        return _of_arrow(kind.value_type)
    if pa.types.is_duration(kind):
        return TimeType("duration", kind.unit)
    return TimeType("timestamp", "D") if pa.types.is_date(kind) else None


def _of_numpy(dtype: Any) -> TimeType | None:
    if dtype.kind not in "mM":
        return None
    unit, count = np.datetime_data(dtype)
    if count > 1 or unit not in [*PER_DAY, "h", "m", "W", *"YM" * (dtype.kind == "M")]:
        return None
    return TimeType("timestamp" if dtype.kind == "M" else "duration", _unit_for(unit))


def _unit_for(unit: str) -> str:
    return unit if unit in PER_DAY else "s" if unit in ("h", "m") else "D"


def is_missing(value: Any) -> bool:
    is_numpy = isinstance(value, np.datetime64 | np.timedelta64)
    return bool(np.isnat(value)) if is_numpy else c.is_null(value)


def in_ticks(value: Any) -> tuple[TimeType, int] | None:
    """The type and the count of units of a value that is not missing, or None if it is no time."""
    rules = getattr(value, "tzinfo", None)
    if (zone := zone_name(rules)) is None and rules is not None:
        return None
    value = getattr(value, "asm8", value) if isinstance(value, _PYTHON_TIMES) else value
    if isinstance(value, np.datetime64 | np.timedelta64):
        if (own := _of_numpy(value.dtype)) is None:
            return None
        ticks = value.astype(f"{value.dtype.kind}8[{own.unit}]").view(np.int64)
        return own._replace(zone=zone), int(ticks)
    if isinstance(value, datetime.datetime):
        since = value - (_EPOCH_IN_UTC if zone else _EPOCH)
        return TimeType("timestamp", "us", zone), since // _MICROSECOND
    if isinstance(value, datetime.date):
        return TimeType("timestamp", "D"), value.toordinal() - _EPOCH.toordinal()
    if isinstance(value, datetime.timedelta):
        return TimeType("duration", "us"), value // _MICROSECOND
    return None


def arrow_type(time: TimeType) -> Any:
    if time.kind == "duration":
        return pa.duration("s" if time.unit == "D" else time.unit)
    return pa.date32() if time.unit == "D" else pa.timestamp(time.unit, time.zone)
