"""The row cache's location and sizes, which can be imported without loading SQLite."""

from pathlib import Path
from typing import NamedTuple

from onnxtransform._core.byte_sizes import MIB

CACHE_BYTES = 8 * MIB
"""The memory that a call needs for SQLite's pages, and for entries on their way."""
PENDING_BYTES = MIB
"""Entries are written once they take this much."""


class CacheOptions(NamedTuple):
    folder: Path
    limit: int
    fingerprint: str
    """This is the fingerprint of the model's files."""
