"""Find the rows that need no run: those equal to an earlier one, and those in the cache."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from onnxtransform._core.columns import Rows, part_of, positions, row_count
from onnxtransform._core.errors import CastError
from onnxtransform._core.types import Array
from onnxtransform._core.value_bytes import joined, split
from onnxtransform._engine.feeds import WINDOW_ROWS, Feeds
from onnxtransform._engine.reuse.identity import kernels_of
from onnxtransform._engine.reuse.options import PENDING_BYTES
from onnxtransform._execution.scheduler.plan import Plan

if TYPE_CHECKING:
    from onnxtransform._engine.reuse.cache import Cache

REUSE_SHARE = 24
"""Hashing and remembering rows may take the memory limit divided by this."""
_KEY_BYTES, _KERNELS_BYTES = 16, 4
_ROW_BYTES = 512  # a row's key, in each of the lists and dicts that hold it
_MOST_REMEMBERED = 2**19
_COPIES_WHILE_HASHING = 4
_FIRST_HASHED_ROWS = 16
_SMALLEST_CLAIM, _CLAIMED_SHARE = 32, 4
_WAIT_SECONDS = 0.02


class Cells(Protocol):
    """One output's cells, to which known rows are added."""

    def add_bytes(self, rows: Array, cells: Sequence[bytes]) -> None: ...

    def copy(self, rows: Array, originals: Array) -> None: ...


class Reuse:
    """One call's search for known rows. Its memory does not grow with the table.

    A stored key is the hash of a row and then that of the kernels. A stored value is a byte that
    tells whether the row was truncated, and then its outputs.
    """

    def __init__(
        self,
        feeds: Feeds,
        collectors: Sequence[Cells],
        rows: int,
        advance: Callable[[int], None],
        memory: int,
        cache: "Cache | None",
        identity: bytes,
    ) -> None:
        self._feeds, self._collectors, self._advance = feeds, collectors, advance
        self._cache, self._identity, self._kernels = cache, identity, b""
        self._most_remembered = max(min(memory // _ROW_BYTES, rows, _MOST_REMEMBERED), 1)
        self._most_hashed_bytes = memory // _COPIES_WHILE_HASHING
        self._firsts: dict[bytes, int] = {}
        """The first row with each hash."""
        self._truncated: dict[int, int] = {}
        """The truncation flags of the first rows that have any."""
        self._hashes: dict[int, bytes] = {}
        """The hashes of the rows that are being scored for the cache."""

    def runs_on(self, kernels: str) -> None:
        """From now on, results are stored and looked for under the kernels of this name."""
        self._kernels = hashlib.sha256(kernels.encode()).digest()[:_KERNELS_BYTES]

    def runs_with(self, plan: Plan) -> None:
        """From now on, results are stored and looked for under this plan's kernels."""
        if self._cache:
            self.runs_on(kernels_of(plan))

    def _hashes_of(self, rows: Rows) -> tuple[list[bytes], list[int]]:
        """Give the rows' hashes, and their sizes, which go roughly with their cost."""
        hashes, sizes, identity, sha256 = list[bytes](), list[int](), self._identity, hashlib.sha256
        step = _FIRST_HASHED_ROWS
        while (done := len(hashes)) < row_count(rows):
            for contents in self._feeds.contents(part_of(rows, done, done + step)):
                hashes += [sha256(identity + each).digest()[:_KEY_BYTES] for each in contents]
                sizes += map(len, contents)
            # No shape tells how long strings are, so the rows so far say how many come next.
            step = max(self._most_hashed_bytes // max(*sizes[done:], 1), 1)
        return hashes, sizes

    def left_to_score(self, window: Rows) -> Iterator[Rows]:
        """The caller scores each part before it asks for the next."""
        step = min(WINDOW_ROWS, self._most_remembered)
        for start in range(0, row_count(window), step):
            rows = part_of(window, start, start + step)
            self._hashes = {}
            try:
                hashes, sizes = self._hashes_of(rows)
            except CastError:  # scoring them finds the first row that fails
                yield rows
                continue
            new, copies, originals = self._new_rows(positions(rows), hashes)
            if self._cache:
                yield from self._misses(self._cache, new, dict(zip(hashes, sizes, strict=True)))
            elif new:
                yield _as_rows(np.fromiter(new.values(), np.intp))
            if len(copies):
                self._copy(copies, originals)

    def _new_rows(self, rows: Array, hashes: list[bytes]) -> tuple[dict[bytes, int], Array, Array]:
        """Give the first row with each new hash, the other rows, and the rows that those equal."""
        if len(self._firsts) + len(hashes) > 2 * self._most_remembered:
            self._firsts, self._truncated = {}, {}
        own = rows.tolist()
        firsts = [*map(self._firsts.setdefault, hashes, own)]
        new = {
            key: row for key, row, first in zip(hashes, own, firsts, strict=True) if row == first
        }
        originals = np.array(firsts, np.intp)
        return new, rows[originals != rows], originals[originals != rows]

    def _copy(self, copies: Array, originals: Array) -> None:
        for collector in self._collectors:
            collector.copy(copies, originals)
        if dropped := self._feeds.dropped:
            dropped += copies[np.isin(originals, dropped)].tolist()
        if self._truncated:
            flags = [self._truncated.get(row, 0) for row in originals.tolist()]
            self._feeds.count_truncated(np.array(flags, np.uint8))
        self._advance(len(copies))

    def _misses(
        self, cache: "Cache", left: dict[bytes, int], sizes: dict[bytes, int]
    ) -> Iterator[Rows]:
        """Processes that need the same rows share them out, and wait for each other's."""
        self._collect_hits(cache, left)
        has_company = True  # until a claim shows that nobody else is at work
        while left:
            share = max(len(left) // _CLAIMED_SHARE, _SMALLEST_CLAIM)
            # Rows of like length stay together, since they may be padded to the longest.
            wanted = [
                each + self._kernels for each in sorted(left, key=sizes.__getitem__, reverse=True)
            ]
            own, has_company = cache.claim(wanted, share if has_company else len(left))
            if own:
                self._hashes = {left.pop(key[:_KEY_BYTES]): key[:_KEY_BYTES] for key in own}
                yield _as_rows(np.sort(np.fromiter(self._hashes, np.intp)))
            else:
                time.sleep(_WAIT_SECONDS)
            cache.flush()
            self._collect_hits(cache, left)
        cache.flush()

    def _collect_hits(self, cache: "Cache", left: dict[bytes, int]) -> None:
        for entries in cache.get([each + self._kernels for each in left]):
            hits = sorted(
                (row, value)
                for key, value in entries
                if (row := left.pop(key[:_KEY_BYTES], None)) is not None
            )
            if hits:
                self._collect(np.array([row for row, _ in hits]), [value for _, value in hits])

    def _collect(self, rows: Array, values: list[bytes]) -> None:
        cells = [value[1:] for value in values]
        columns = zip(*map(split, cells), strict=True) if self._collectors[1:] else [cells]
        for collector, column in zip(self._collectors, columns, strict=True):
            collector.add_bytes(rows, column)
        flags = np.array([value[0] for value in values], np.uint8)
        self._note_truncated(rows, flags)
        self._feeds.count_truncated(flags)
        self._advance(len(rows))

    def _note_truncated(self, rows: Array, flags: Array) -> None:
        cut = np.flatnonzero(flags)
        self._truncated.update(zip(rows[cut].tolist(), flags[cut].tolist(), strict=True))

    @property
    def stores(self) -> bool:
        return bool(self._hashes)

    def scored(self, rows: Array, outputs: list[dict[int, bytes]]) -> None:
        """Record scored rows, from any thread. If it ``stores``, ``outputs`` has their cells."""
        self._note_truncated(rows, self._feeds.truncated(rows))
        if not self._cache or not self.stores:
            return
        sound = set(rows.tolist()).difference(self._feeds.dropped)
        if self._feeds.reads_files:  # one may have been written to since it was hashed
            now = zip(rows.tolist(), self._hashes_of(rows)[0], strict=True)
            sound -= {row for row, key in now if key != self._hashes[row]}
        entries, nbytes = [], 0
        for row in sorted(sound):
            cells = [each.pop(row) for each in outputs]
            value = joined(cells) if cells[1:] else cells[0]
            flags = bytes([self._truncated.get(row, 0)])
            entries.append((self._hashes[row] + self._kernels, flags + value))
            if (nbytes := nbytes + len(value)) > PENDING_BYTES:
                self._cache.put(entries)
                entries, nbytes = [], 0
        self._cache.put(entries)


def _as_rows(rows: Array) -> Rows:
    """Sorted rows without a gap become a slice, which is cast in place and without a copy."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows
