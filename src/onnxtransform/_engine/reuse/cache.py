"""One call's use of the row cache. Whatever goes wrong with the store, the call goes on without."""

import contextlib
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from onnxtransform._core.errors import counted
from onnxtransform._core.notices import Notices
from onnxtransform._engine.reuse.options import PENDING_BYTES, CacheOptions
from onnxtransform._engine.reuse.store import Store, database_in
from onnxtransform._platform.paths import is_foreign

_PENDING_SECONDS = 1
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Cache:
    def __init__(self, options: CacheOptions, notices: Notices, check: Callable[[], None]) -> None:
        """``check`` raises if the results so far may have come from other weights."""
        self._folder, self._notices, self._check = options.folder, notices, check
        self._lock = threading.Lock()
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes, self._written_at = 0, time.monotonic()
        self._store: Store | None = None
        self._writable = True
        with self._tolerating():
            if is_foreign(options.folder):
                raise OSError("it is a Windows path")
            self._store = Store(options.folder, options.limit)

    @contextlib.contextmanager
    def _tolerating(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self._writable = False
            hint = "check the folder, its permissions and its free space."
            damaged = getattr(error, "sqlite_errorcode", 0) & 255 in _DAMAGE
            if damaged and self._store and self._store.writable:
                self._discard()
                hint = "it was deleted, and the next call starts a new one."
            self._warn(f"cannot be used ({error}), so rows were computed and not kept", hint)

    def _discard(self) -> None:
        if self._store:
            self._store.close()
        self._store = None
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                Path(f"{database_in(self._folder)}{suffix}").unlink()

    def _warn(self, problem: str, hint: str) -> None:
        message = f"The cache in {str(self._folder)!r} {problem}.\nHint: {hint}"
        self._notices.messages.setdefault((Cache, hint), message)

    def get(self, keys: Sequence[bytes]) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yield the entries under these keys, a few at a time."""
        with self._tolerating():
            yield from self._store.get(keys, PENDING_BYTES // 2) if self._store else ()

    def claim(self, keys: list[bytes], most: int) -> tuple[list[bytes], bool]:
        """Claim keys as ``Store.claim`` does. Without a store, this call gets them all."""
        with self._tolerating():
            if self._store and self._writable:
                return self._store.claim(keys, most)
        return keys, False

    def put(self, entries: list[tuple[bytes, bytes]]) -> None:
        """Queue entries from any thread. They are written within about a second."""
        with self._lock:
            self._pending += entries
            self._pending_bytes += sum(len(value) for _, value in entries)
            late = time.monotonic() > self._written_at + _PENDING_SECONDS
            if late or self._pending_bytes > PENDING_BYTES:
                self.flush()

    def flush(self, last: bool = False) -> None:
        entries, self._pending, self._pending_bytes = self._pending, [], 0
        if entries:
            self._check()
        with self._tolerating():
            if self._store and self._writable:
                self._store.put(entries, last)
        self._written_at = time.monotonic()

    def close(self) -> None:
        try:
            self.flush(last=True)
        finally:
            if store := self._store:
                store.close()
        if store and store.damaged:
            problem = f"had damaged data for {counted(store.damaged, 'row')}, now computed again"
            self._warn(problem, "if that happens again, check the disk.")
