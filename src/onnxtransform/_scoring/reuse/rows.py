"""Find the rows that need no run: those equal to an earlier one, and those in the cache."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxtransform._casters.collectors import Collector
from onnxtransform._core.columns import Rows, part_of, positions, row_count
from onnxtransform._core.errors import CastError
from onnxtransform._core.types import Array
from onnxtransform._core.value_bytes import joined, split
from onnxtransform._scoring.feeds import WINDOW_ROWS, Feeds
from onnxtransform._scoring.reuse.cache import PENDING_BYTES, Cache

_KEY_BYTES = 16
_REMEMBERED_ROW_BYTES = 160
_SMALLEST_CLAIM, _CLAIMED_SHARE = 32, 4
_WAIT_SECONDS = 0.02


class Reuse:
    """A stored value is a byte that tells whether the row was truncated, and its outputs."""

    def __init__(
        self,
        feeds: Feeds,
        collectors: Sequence[Collector],
        rows: int,
        advance: Callable[[int], None],
        memory: int,
        cache: Cache | None,
        identity: bytes,
    ) -> None:
        self._feeds, self._collectors, self._advance = feeds, collectors, advance
        self._cache, self._identity = cache, identity
        self._most_remembered = max(memory // _REMEMBERED_ROW_BYTES, 1)
        self._firsts: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}
        """Those of the rows that are being scored."""
        self._truncated = np.zeros(rows, np.uint8)
        self.originals = np.arange(rows)
        """For each row, the one whose result it gets."""

    def _keys_of(self, rows: Rows) -> tuple[list[bytes], list[int]]:
        """Also the sizes of the rows, which go roughly with their cost."""
        keys, sizes, identity, sha256 = [], list[int](), self._identity, hashlib.sha256
        for contents in self._feeds.contents(rows):
            keys += [sha256(identity + each).digest()[:_KEY_BYTES] for each in contents]
            sizes += map(len, contents)
        return keys, sizes

    def left_to_score(self, window: Rows) -> Iterator[Rows]:
        """The caller scores each part before it asks for the next."""
        step = min(WINDOW_ROWS, self._most_remembered)
        for start in range(0, row_count(window), step):
            rows = part_of(window, start, start + step)
            self._keys = {}
            try:
                keys, sizes = self._keys_of(rows)
            except CastError:  # scoring them finds the first row that fails
                yield rows
                continue
            new = self._new_rows(positions(rows), keys)
            if self._cache:
                yield from self._misses(self._cache, new, dict(zip(keys, sizes, strict=True)))
            elif new:
                yield rows if len(new) == len(keys) else np.fromiter(new.values(), np.intp)
            copies = positions(rows)[self.originals[rows] != positions(rows)]
            self._feeds.count_truncated(self._truncated[self.originals[copies]])
            self._advance(len(copies))

    def _new_rows(self, rows: Array, keys: list[bytes]) -> dict[bytes, int]:
        if len(self._firsts) > self._most_remembered:
            self._firsts = {}
        own = rows.tolist()
        self.originals[rows] = firsts = [*map(self._firsts.setdefault, keys, own)]
        return {key: row for key, row, first in zip(keys, own, firsts, strict=True) if row == first}

    def _misses(
        self, cache: Cache, left: dict[bytes, int], sizes: dict[bytes, int]
    ) -> Iterator[Array]:
        """Processes that need the same rows share them out, and wait for each other's."""
        self._collect_hits(cache, left)
        has_company = True  # until a claim shows that nobody else is at work
        while left:
            share = max(len(left) // _CLAIMED_SHARE, _SMALLEST_CLAIM)
            # Rows of like length stay together, since they may be padded to the longest.
            wanted = sorted(left, key=sizes.__getitem__, reverse=True)
            own, has_company = cache.claim(wanted, share if has_company else len(left))
            if own:
                self._keys = {left.pop(key): key for key in own}
                yield np.sort(np.fromiter(self._keys, np.intp))
            else:
                time.sleep(_WAIT_SECONDS)
            cache.flush()
            self._collect_hits(cache, left)
        cache.flush()

    def _collect_hits(self, cache: Cache, left: dict[bytes, int]) -> None:
        rows: list[int] = []
        values, size = list[bytes](), 0
        for key, value in cache.get(list(left)):
            if (row := left.pop(key, None)) is not None:
                rows.append(row)
                values.append(value)
            if (size := size + len(value)) > PENDING_BYTES:
                self._collect(rows, values)
                rows, values, size = [], [], 0
        if rows:
            self._collect(rows, values)

    def _collect(self, rows: list[int], values: list[bytes]) -> None:
        order = np.argsort(rows)
        places, values = np.array(rows)[order], [values[i] for i in order.tolist()]
        self._truncated[places] = [value[0] for value in values]
        cells = [value[1:] for value in values]
        columns = zip(*map(split, cells), strict=True) if self._collectors[1:] else [cells]
        for collector, column in zip(self._collectors, columns, strict=True):
            collector.add_bytes(places, column)
        self._feeds.count_truncated(self._truncated[places])
        self._advance(len(rows))

    @property
    def stores(self) -> bool:
        return bool(self._keys)

    def scored(self, rows: Array, outputs: list[dict[int, bytes]]) -> None:
        """From any thread. If it ``stores``, each of the ``outputs`` has a cell for each row."""
        self._truncated[rows] = self._feeds.truncated(rows)
        if not self._cache or not self.stores:
            return
        sound = set(rows.tolist()).difference(self._feeds.dropped)
        if self._feeds.reads_files:  # one may have been written to since it was hashed
            now = zip(rows.tolist(), self._keys_of(rows)[0], strict=True)
            sound -= {row for row, key in now if key != self._keys[row]}
        entries = []
        for row in sorted(sound):
            cells = [each[row] for each in outputs]
            value = joined(cells) if cells[1:] else cells[0]
            entries.append((self._keys[row], bytes([self._truncated[row]]) + value))
        self._cache.put(entries)
