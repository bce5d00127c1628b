"""Values as bytes, so that different values never give the same ones."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_LENGTH_BYTES = 8


def joined(parts: Iterable[bytes]) -> bytes:
    return b"".join([len(part).to_bytes(_LENGTH_BYTES, "little") + part for part in parts])


def split(data: bytes) -> list[bytes]:
    """The parts that were ``joined``."""
    parts, stop = [], 0
    while (start := stop + _LENGTH_BYTES) <= len(data):
        stop = start + int.from_bytes(data[stop:start], "little")
        parts.append(data[start:stop])
    return parts


def value_bytes(value: Any) -> bytes:
    """Encode a value for hashing. Anything but an array or a container counts by its repr."""
    if isinstance(value, np.ndarray):
        data = value_bytes(value.tolist()) if value.dtype == object else value.tobytes()
        return b"a" + joined([f"{value.dtype} {value.shape}".encode(), data])
    if isinstance(value, Mapping):
        return b"m" + joined(map(value_bytes, value.items()))
    if isinstance(value, list | tuple):
        return b"l" + joined(map(value_bytes, value))
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass")
    return b"r" + repr(value).encode()
