"""The numbers that a field may hold, and the terminals that spell its floats.

llguidance's own number admits 1e999. Between bounds it misses some values, such as 1.50 up to 1.5.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from onnxtransform._tasks.generation.fields.description import Description, kind_of

# llguidance reads a bound as a double, and this is the largest one that fits int64.
_LARGEST_INTEGER = 2**63 - 1024
_DIGITS = 30  # on either side of the point
_FRACTION = rf"(\.[0-9]{{1,{_DIGITS}}})?"
_PLAIN = rf"(0|[1-9][0-9]{{0,{_DIGITS - 1}}}){_FRACTION}"
_ANY_FLOAT = (
    rf"/-?({_PLAIN}([eE](-[0-9]{{1,3}}|\+?[0-9]{{1,2}}))?"
    rf"|[1-9]{_FRACTION}[eE]\+?([12][0-9][0-9]|30[0-7]))/"
)
_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")


class _Steps(NamedTuple):
    """The least and the greatest value, as multiples of a step."""

    least: int
    most: int


def is_bounded(part: Description) -> bool:
    return any(key in part for key in (*_LOWER, *_UPPER))


def has_numbers(part: Description) -> bool:
    if kind_of(part) == "number":
        least, most = _float_steps(part)
        return least <= most and float.__le__(*float_range(part))
    least, most = integer_range(part)
    return bool(most - most % part.get("multipleOf", 1) >= least)


def _steps(part: Description, in_one: int, largest: int) -> _Steps:
    """A float bound counts as the decimal that was written for it."""
    scaled = {k: Fraction(repr(part[k])) * in_one for k in (*_LOWER, *_UPPER) if k in part}
    least = math.floor(scaled.get("exclusiveMinimum", -largest - 1)) + 1
    most = math.ceil(scaled.get("exclusiveMaximum", largest + 1)) - 1
    return _Steps(
        max(least, math.ceil(scaled.get("minimum", least)), -largest),
        min(most, math.floor(scaled.get("maximum", most)), largest),
    )


def _float_steps(part: Description) -> _Steps:
    return _steps(part, 10**_DIGITS, 100**_DIGITS - 1)


def integer_range(part: Description) -> tuple[int, int]:
    """Give the least and the greatest value. Both are exact as doubles."""
    least, most = _steps(part, 1, _LARGEST_INTEGER)
    return int(_inwards(least, math.inf)), int(_inwards(most, -math.inf))


def float_range(part: Description) -> tuple[float, float]:
    """Give the least and the greatest double inside the bounds."""
    lower = [_inwards(part[key], math.inf, key != "minimum") for key in _LOWER if key in part]
    upper = [_inwards(part[key], -math.inf, key != "maximum") for key in _UPPER if key in part]
    return max(lower, default=-math.inf), min(upper, default=math.inf)


def _inwards(bound: float, towards: float, exclusive: bool = False) -> float:
    near = float(min(max(bound, -1e300), 1e300))
    is_outside = near < bound if towards > 0 else near > bound
    return math.nextafter(near, towards) if is_outside or (exclusive and near == bound) else near


def float_terminal(part: Description) -> str:
    """A float with bounds has no exponent, with which they could not be enforced."""
    if not is_bounded(part):
        return _ANY_FLOAT
    least, most = _float_steps(part)
    signs = {"": (max(least, 0), most), '"-" ': (max(-most, 1), -least)}
    return " | ".join(
        f"{sign}(/{_PLAIN}/ & /{_at_least(low)}/ & ~/{_at_least(high + 1)}/)"
        for sign, (low, high) in signs.items()
        if low <= high
    )


def _at_least(steps: int) -> str:
    """Match the plain decimals of at least so many steps, by the first digit that differs."""
    whole, rest = divmod(steps, 10**_DIGITS)
    fraction, more = f"{rest:0{_DIGITS}}".rstrip("0"), "[0-9.]*"
    count = len(str(whole))
    greater = [f"{start}[0-9]{{{count - place - 1}}}{more}" for place, start in _raised(str(whole))]
    equal = [f"{whole}\\.{start}{more}" for _, start in _raised(fraction)]
    same = f"{whole}\\.{fraction}{more}" if fraction else f"{whole}{more}"
    return "|".join([f"[0-9]{{{count + 1}}}{more}", *greater, *equal, same])


def _raised(digits: str) -> list[tuple[int, str]]:
    """For each place, match the digits before it and then a greater one."""
    return [(i, f"{digits[:i]}[{int(d) + 1}-9]") for i, d in enumerate(digits) if d != "9"]
