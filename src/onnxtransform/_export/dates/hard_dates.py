"""The dates and durations on which a calendar goes wrong."""

import datetime

import numpy as np
import pyarrow as pa

from onnxtransform._cells.times import arrow_type
from onnxtransform._core.columns import object_array
from onnxtransform._core.times import PER_DAY
from onnxtransform._core.types import Array
from onnxtransform._export.dates.zones import fixed_offset, transitions
from onnxtransform._export.fields import Field
from onnxtransform._export.step import Export

_DATES = """2024-02-29T12:30:45 2023-02-28T23:59:59 2023-03-01T00:00:00 2000-02-29T06:00:00
    1900-03-01T01:02:03 2096-02-29T18:00:00 2020-12-31T23:59:59 2021-01-01T00:00:00
    2021-01-03T11:59:59 2021-01-04T12:00:00 2024-12-30T07:07:07 2026-12-31T13:00:00
    1969-12-31T23:59:59 1970-01-01T00:00:00 1955-11-05T06:15:30 2022-03-31T22:30:00
    2022-04-01T00:30:00 2019-06-30T09:45:00 2019-07-01T15:20:10 2018-09-30T20:00:01
    2018-10-01T04:00:00 2038-01-19T03:14:08 2050-07-15T23:30:00 2025-05-17T10:10:10
    2025-08-31T16:40:00""".split()  # noqa: SIM905
_SECONDS = np.array([0, 1, -1, 60, 3600, 43_200, 86_400, -43_200, -86_400, 400 * 86_400 + 43_200])
_MOST_CHANGES = 32


def as_texts(layout: str) -> list[str]:
    return [datetime.datetime.fromisoformat(each).strftime(layout) for each in _DATES]


def hard_times(export: Export, field: Field) -> Array:
    """Objects of the field's type: each hard value, and the last one before it."""
    time = field.time
    assert time is not None
    seconds = np.array(_DATES, "M8[s]").view(np.int64) if time.kind == "timestamp" else _SECONDS
    if time.zone and fixed_offset(time.zone) is None:
        changes = transitions(time.zone, export.X).instants
        seconds = np.append(seconds, changes[:: len(changes) // _MOST_CHANGES * 2 + 1])
    kind = arrow_type(time)
    per_day = PER_DAY[getattr(kind, "unit", "D")]
    ticks = [int(each) * per_day // PER_DAY["s"] for each in seconds]
    return object_array(pa.array([*ticks, *(each - 1 for each in ticks)], kind).to_pylist())
