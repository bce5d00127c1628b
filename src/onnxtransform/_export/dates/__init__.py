"""Dates and durations in a graph.

Such a feature has ``field.time`` and no ``dtype``. Each function here takes the step first, gives
features, and raises ``Declined`` for what it cannot do exactly. Equal nodes are added only once, so
a caller may ask for each part on its own.

A number that comes from a date is a double, and is NaN for NaT. pandas gives int32 unless some row
is NaT, so its values are the same, but its type depends on the other rows.
"""

from onnxtransform._export.dates.arithmetic import (
    add,
    compare,
    fill,
    from_number,
    is_missing,
    negative,
    ratio,
    shift_months,
    subtract,
    ticks,
    total_seconds,
    where,
)
from onnxtransform._export.dates.clocks import as_unit, convert_zone, localize, rounded
from onnxtransform._export.dates.parts import DURATION_PARTS, FLAGS, NAMES, PARTS, part
from onnxtransform._export.dates.texts import inferred_format, offset_in, parse

__all__ = [
    "DURATION_PARTS",
    "FLAGS",
    "NAMES",
    "PARTS",
    "add",
    "as_unit",
    "compare",
    "convert_zone",
    "fill",
    "from_number",
    "inferred_format",
    "is_missing",
    "localize",
    "negative",
    "offset_in",
    "parse",
    "part",
    "ratio",
    "rounded",
    "shift_months",
    "subtract",
    "ticks",
    "total_seconds",
    "where",
]
