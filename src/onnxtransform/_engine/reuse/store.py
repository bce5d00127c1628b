"""The row cache on disk: one SQLite database, which any number of processes may share.

An entry is a CRC-32 of its key and its value, and then the value.
"""

import array
import contextlib
import json
import sqlite3
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._engine.reuse.database import BUSY_SECONDS, Database

FORMAT_VERSION = 1
_OWNER_ONLY = 0o700  # an embedding gives away much of its text
_CLAIM_SECONDS = 5  # after which a claim that was not renewed counts as that of a dead process
_KEYS_AT_ONCE, _ENTRIES_AT_ONCE, _USES_AT_ONCE = 500, 1024, 2**16
_LISTED = "(SELECT value FROM json_each(?))"
_SHARE_LEFT_BY_EVICTION = 0.9
# A hit updates only `uses`, whose rows are small.
_TABLES = """
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA journal_size_limit = 4194304;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key BLOB UNIQUE NOT NULL, value BLOB);
CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY, used INTEGER);
CREATE TABLE IF NOT EXISTS claims (key BLOB PRIMARY KEY, owner BLOB, renewed REAL) WITHOUT ROWID;
"""


def database_in(folder: Path) -> Path:
    return folder / f"rows-v{FORMAT_VERSION}.sqlite"


class Store:
    """One call's access to the database. Its methods raise sqlite3.Error."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        self._limit, self._owner = limit, uuid.uuid4().bytes
        self._database = Database(database_in(folder), _create_tables)
        self.writable = self._database.writable
        self._used = array.array("q")
        self._claims, self._renewed = False, 0.0
        self.damaged = 0
        """The number of entries that did not match their checksum."""

    def get(self, keys: Sequence[bytes], nbytes: int) -> Iterator[list[tuple[bytes, bytes]]]:
        """Yield the keys that have an intact entry with their values, about ``nbytes`` at once."""
        with self._database.reading() as database:
            found = _select(database, "group_concat(id) FROM entries", keys)
            listed = ",".join(filter(None, (part for (part,) in found)))
        numbers = np.sort(np.array(json.loads(f"[{listed}]"), np.int64))
        damaged: list[int] = []
        for start in range(0, len(numbers), _ENTRIES_AT_ONCE):
            left = numbers[start : start + _ENTRIES_AT_ONCE]
            while len(left):
                entries, last = self._read(left, nbytes, damaged)
                left = left[left > last]
                yield entries
        # A reader that cannot write takes no locks, so what it sees may just be half written.
        if damaged and self.writable:
            self.damaged += len(damaged)
            with self._database.writing() as database:
                _delete(database, json.dumps(damaged))

    def _read(
        self, numbers: Array, nbytes: int, damaged: list[int]
    ) -> tuple[list[tuple[bytes, bytes]], int]:
        """Read the first entries with these numbers, and give the last number that was read."""
        entries, crc32 = [], zlib.crc32
        query = f"SELECT id, key, value FROM entries WHERE id IN {_LISTED} ORDER BY id"
        with (
            self._database.reading() as database,
            contextlib.closing(database.execute(query, [str(numbers.tolist())])) as found,
        ):
            for number, key, entry in found:
                sound = type(key) is bytes is type(entry)
                if not sound or crc32(entry[4:], crc32(key)).to_bytes(4, "little") != entry[:4]:
                    damaged.append(number)
                    continue
                self._used.append(number)
                entries.append((key, entry[4:]))
                if (nbytes := nbytes - len(entry)) < 0:
                    return entries, max(number, numbers[0])  # a damaged file may give any number
        return entries, numbers[-1]

    def claim(self, keys: Sequence[bytes], most: int) -> tuple[list[bytes], bool]:
        """Claim the first ``most`` keys that nobody else has stored or is working on.

        Also tells whether somebody else is working on any key.
        """
        with self._database.writing() as database:
            now = self._renewed = time.time()
            self._claims = True
            stale = "DELETE FROM claims WHERE owner = ? OR abs(renewed - ?) > ?"
            database.execute(stale, [self._owner, now, _CLAIM_SECONDS])
            others = bool(database.execute("SELECT 1 FROM claims LIMIT 1").fetchall())
            taken = _stored(database, keys)
            if others:
                taken.update(key for (key,) in _select(database, "key FROM claims", keys))
            own = [key for key in keys if key not in taken][:most]
            claims = ((key, self._owner, now) for key in own)
            database.executemany("INSERT INTO claims VALUES (?, ?, ?)", claims)
        return own, others

    def put(self, entries: Sequence[tuple[bytes, bytes]], last: bool) -> None:
        """Write entries, note which were used, renew the claims, and evict down to the limit.

        Uses alone wait until there are many, or for the ``last`` call, since they share pages.
        """
        renews = self._claims and not last and time.time() > self._renewed + _CLAIM_SECONDS / 5
        if not entries and not renews and len(self._used) < (1 if last else _USES_AT_ONCE):
            return
        now, used, self._used = time.time_ns(), np.sort(self._used), array.array("q")
        if not entries and not self.writable:
            return
        with self._database.writing() as database:
            update = f"UPDATE uses SET used = ? WHERE id IN {_LISTED}"
            parts = np.array_split(used, 1 + len(used) // _KEYS_AT_ONCE)
            database.executemany(update, ((now, json.dumps(part.tolist())) for part in parts))
            (newest,) = database.execute("SELECT coalesce(max(id), 0) FROM entries").fetchone()
            database.executemany(
                "INSERT OR IGNORE INTO entries (key, value) VALUES (?, ?)",
                ((key, _checksum(key, value) + value) for key, value in entries),
            )
            database.execute(
                "REPLACE INTO uses SELECT id, ? FROM entries WHERE id > ?", [now, newest]
            )
            renew, self._renewed = "UPDATE claims SET renewed = ? WHERE owner = ?", time.time()
            database.execute(renew, [self._renewed, self._owner])
            _evict(database, self._limit)

    def close(self) -> None:
        with contextlib.closing(self._database), contextlib.suppress(sqlite3.Error):
            if self._claims:
                with self._database.writing() as database:
                    database.execute("DELETE FROM claims WHERE owner = ?", [self._owner])


def _create_tables(database: sqlite3.Connection) -> None:
    """Of two processes that make the file at once, one is refused without a wait."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            database.executescript(_TABLES)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 255 != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _select(database: sqlite3.Connection, what: str, keys: Sequence[bytes]) -> Iterator[Any]:
    """Query in the order of the index, so that each of its pages is read once."""
    ordered = sorted(keys)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        part = ordered[start : start + _KEYS_AT_ONCE]
        yield from database.execute(f"SELECT {what} WHERE key IN ({'?,' * (len(part) - 1)}?)", part)


def _stored(database: sqlite3.Connection, keys: Sequence[bytes]) -> set[bytes]:
    """SQLite does not notice if its index leads to the wrong row, which ``get`` never finds."""
    in_table = "(SELECT key FROM entries AS other WHERE other.id = entries.id)"
    found = dict(_select(database, f"key, {in_table} FROM entries", keys))
    if any(key != other for key, other in found.items()):
        error = sqlite3.DatabaseError("its index is damaged")
        error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
        raise error
    return set(found)


def _delete(database: sqlite3.Connection, numbers: str) -> None:
    for table in ("entries", "uses"):
        database.execute(f"DELETE FROM {table} WHERE id IN {_LISTED}", [numbers])


def _size(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)


def _evict(database: sqlite3.Connection, limit: int) -> None:
    """The numbers of the oldest entries wait in a temporary file, since they may be millions."""
    while (size := _size(database)) > limit:
        (count,) = database.execute("SELECT count(*) FROM uses").fetchone()
        if not count:
            return
        excess = 1 + int(count * (1 - _SHARE_LEFT_BY_EVICTION * limit / size))
        oldest = "CREATE TEMP TABLE oldest AS SELECT id FROM uses ORDER BY used, id LIMIT ?"
        database.execute(oldest, [excess])
        for table in ("entries", "uses"):
            database.execute(f"DELETE FROM {table} WHERE id IN oldest")
        database.execute("DROP TABLE oldest")


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4, "little")
