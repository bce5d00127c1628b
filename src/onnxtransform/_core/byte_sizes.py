"""Amounts of memory, as users write and read them."""

import math
import numbers
import re
from fractions import Fraction

from onnxtransform._core.errors import OnnxTransformError, short
from onnxtransform._core.message import Message, Parameter, fix

KIB, MIB, GIB = 2**10, 2**20, 2**30

_SIZE = re.compile(
    r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(i?)b|b?)\s*", re.IGNORECASE | re.ASCII
)


def parse_bytes(size: object, name: str = "memory_limit") -> int:
    """Read the value of the parameter ``name`` as a number of bytes."""
    count = 0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = " kmgt".index((prefix or " ").lower())
        count = int(Fraction(number) * (1024 if binary else 1000) ** power)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and math.isfinite(size):
        count = int(float(size))
    if count <= 0:
        raise OnnxTransformError(
            Parameter(name) + f"={short(size)} is not an amount of memory.",
            "pass a positive number of bytes, or text such as '256MiB' or '2GB'.",
        )
    return count


def format_bytes(count: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f} {name}"
    return f"{count:.0f} B"


def as_limit(count: float) -> Message:
    """Give the fix that raises ``memory_limit`` to at least ``count`` bytes."""
    return fix(memory_limit=f"{math.ceil(count / MIB)}MiB")


def rounded_up(count: int, least_step: int) -> int:
    """Round up to one of four sizes per doubling, so that similar needs share a plan."""
    step = max(1 << max(count.bit_length() - 3, 0), least_step)
    return -(-count // step) * step
