"""A zone's offset from UTC, as a table of its transitions.

Libraries bring their own copies of the world's zones, so the table is read from the source's.
"""

import functools
import re
import sys
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells.times import zone_name
from onnxtransform._core.errors import short
from onnxtransform._core.times import PER_DAY
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.dates.columns import TimeColumn
from onnxtransform._export.dates.terms import Term
from onnxtransform._export.step import Declined

FIRST_YEAR, LAST_YEAR = 1900, 2099
_DAY = PER_DAY["s"]
_START, _STOP = (
    int(np.datetime64(str(year), "s").astype(np.int64)) for year in (FIRST_YEAR, LAST_YEAR + 1)
)


class Transitions(NamedTuple):
    """All numbers are seconds."""

    instants: Array
    offsets: Array
    """The offset before each instant, and last the one after them all."""


def fixed_offset(zone: str) -> int | None:
    if found := re.fullmatch(r"([+-])(\d\d):(\d\d)", zone):
        return int(found[1] + "60") * (60 * int(found[2]) + int(found[3]))
    return 0 if zone == "UTC" else None


def offset_at(column: TimeColumn, seconds: Term) -> Term:
    """The offset of the column's zone at these instants. Both are seconds, as doubles."""
    assert column.type.zone
    instants, offsets = transitions(column.type.zone, column.step.export.X)
    # Time is cut into periods so short that each has at most one transition.
    period = int(np.diff(instants).min(initial=_STOP - _START))
    following = np.searchsorted(instants, np.arange(_START, _STOP, period))
    instant = np.append(instants, _STOP)[following]
    before, after = offsets[following], np.append(offsets, offsets[-1])[following + 1]
    inside = (seconds > _START - 1) & (seconds < _STOP)
    column.refuse(~inside, f"a date with a zone outside the years {FIRST_YEAR} to {LAST_YEAR}")
    place = ((seconds - _START) // period).unless(~inside, 0)
    has_passed = (seconds > place.pick(instant - 1)).cast(FLOAT64)
    return (place * 2 + has_passed).pick(np.column_stack([before, after]).ravel())


def transitions(zone: str, X: Any) -> Transitions:
    if hasattr(X, "to_series") or hasattr(X, "to_dummies"):
        return _transitions(zone, "polars")
    # pytz and dateutil know no summer time after 2037, so a column's own object is asked.
    own = (getattr(each, "tz", None) for each in (X.dtypes if hasattr(X, "iterrows") else ()))
    rules = next((each for each in own if each and zone_name(each) == zone), zone)
    return (
        _transitions.__wrapped__(rules, "pandas") if rules != zone else _transitions(zone, "pandas")
    )


@functools.lru_cache(maxsize=8)
def _transitions(zone: Any, library: str) -> Transitions:
    """No zone has changed twice within three days, so a look at every other day misses none."""
    grid = np.arange(_START, _STOP + _DAY, 2 * _DAY)
    offsets = _offsets(grid, zone, library)
    changes = np.flatnonzero(np.diff(offsets))
    low, high = grid[changes], grid[changes + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_before = _offsets(middle, zone, library) == offsets[changes]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return Transitions(high, np.append(offsets[changes], offsets[-1]))


def _offsets(seconds: Array, zone: Any, library: str) -> Array:
    module, instants = sys.modules[library], (seconds * 1000).view("M8[ms]")
    try:
        if library == "polars":
            zoned = module.Series(instants).dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
            wall = zoned.dt.replace_time_zone(None)
        else:
            wall = module.DatetimeIndex(instants, tz="UTC").tz_convert(zone).tz_localize(None)
    except Exception:  # each library refuses in its own way
        raise Declined(f"{library} knows no zone {short(zone)}") from None
    return np.asarray((wall.to_numpy() - instants) // np.timedelta64(1, "s"))
