"""The dates and durations on which a calendar goes wrong."""

import datetime

import numpy as np

from onnxtransform._core.times import PER_DAY, TimeType
from onnxtransform._core.types import Array

_DATES = """2024-02-29T12:30:45 2023-02-28T23:59:59 2023-03-01T00:00:00 2000-02-29T06:00:00
    1900-03-01T01:02:03 2096-02-29T18:00:00 2020-12-31T23:59:59 2021-01-01T00:00:00
    2021-01-03T11:59:59 2021-01-04T12:00:00 2024-12-30T07:07:07 2026-12-31T13:00:00
    1969-12-31T23:59:59 1970-01-01T00:00:00 1955-11-05T06:15:30 2022-03-31T22:30:00
    2022-04-01T00:30:00 2019-06-30T09:45:00 2019-07-01T15:20:10 2018-09-30T20:00:01
    2018-10-01T04:00:00 2038-01-19T03:14:08 2050-07-15T23:30:00 2025-05-17T10:10:10
    2025-08-31T16:40:00""".split()  # noqa: SIM905
_SECONDS = [0, 1, -1, 59, 3600, 86_399, 86_400, -86_399, -86_400, -86_401, 400 * 86_400 + 43_200]


def as_texts(layout: str) -> list[str]:
    return [datetime.datetime.fromisoformat(each).strftime(layout) for each in _DATES]


def as_ticks(time: TimeType, changes: Array) -> list[int]:
    """``changes`` are the seconds at which the zone's clocks change."""
    if time.kind == "duration":
        seconds = _SECONDS
    else:
        seconds = [*np.array(_DATES, "M8[s]").view(np.int64).tolist(), *changes.tolist()]
    ticks = [each * time.per_day // PER_DAY["s"] for each in seconds]
    return [*ticks, *(each - 1 for each in ticks)]
