"""Where a call's row cache is. This is apart from the cache, whose import starts SQLite."""

from pathlib import Path
from typing import NamedTuple


class CacheOptions(NamedTuple):
    folder: Path
    limit: int
    fingerprint: str
    """This is the fingerprint of the model's files."""
