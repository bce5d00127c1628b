"""The numbers that a field may hold."""

import math

from onnxtransform._tasks.generation.fields.description import Description

# llguidance reads a bound as a double, and this is the largest one that fits int64.
LARGEST_INTEGER = 2**63 - 1024
LARGEST_BOUNDED_FLOAT = 1e18


def is_bounded(part: Description) -> bool:
    return any(key.lower().endswith(("minimum", "maximum")) for key in part)


def integer_range(part: Description) -> tuple[int, int]:
    """Give the least and the greatest value. Both are exact as doubles."""
    least, most = -LARGEST_INTEGER, LARGEST_INTEGER
    least = max(least, math.ceil(part.get("minimum", least)))
    least = max(least, math.floor(part.get("exclusiveMinimum", least - 1)) + 1)
    most = min(most, math.floor(part.get("maximum", most)))
    most = min(most, math.ceil(part.get("exclusiveMaximum", most + 1)) - 1)
    if least > most:
        return 1, 0
    return int(_inwards(least, math.inf)), int(_inwards(most, -math.inf))


def float_range(part: Description) -> tuple[float, float]:
    """Give the least and the greatest double inside the bounds."""
    least, most = -LARGEST_BOUNDED_FLOAT, LARGEST_BOUNDED_FLOAT
    for key in ("minimum", "exclusiveMinimum"):
        if key in part:
            least = max(least, _inwards(part[key], math.inf, key != "minimum"))
    for key in ("maximum", "exclusiveMaximum"):
        if key in part:
            most = min(most, _inwards(part[key], -math.inf, key != "maximum"))
    return least, most


def _inwards(bound: float, towards: float, exclusive: bool = False) -> float:
    near = float(min(max(bound, -1e300), 1e300))
    is_outside = near < bound if towards > 0 else near > bound
    return math.nextafter(near, towards) if is_outside or (exclusive and near == bound) else near
