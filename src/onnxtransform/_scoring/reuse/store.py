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

FORMAT_VERSION = 1
_BUSY_SECONDS = 60
_CLAIM_SECONDS = 5  # after which a claim that was not renewed counts as that of a dead process
_KEYS_AT_ONCE, _USES_AT_ONCE = 500, 2**17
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
    """For one call. Its methods raise sqlite3.Error, and must not run at the same time."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._limit, self._owner = limit, uuid.uuid4().bytes
        self._database = sqlite3.connect(
            database_in(folder), _BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._used = array.array("q")
        self._claims = False
        self.damaged = 0
        """How many entries did not match their checksum."""
        try:
            self._create_tables()
        except sqlite3.Error:
            self._database.close()
            raise

    def _create_tables(self) -> None:
        """Of two processes that make the file at once, one is refused without a wait."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._database.executescript(_TABLES)
                return
            except sqlite3.OperationalError as error:
                if (
                    error.sqlite_errorcode & 255 != sqlite3.SQLITE_BUSY
                    or time.monotonic() > deadline
                ):
                    raise
                time.sleep(0.01)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _select(self, columns: str, keys: Sequence[bytes]) -> Iterator[Any]:
        """In the order of the index, so that each of its pages is read once."""
        ordered = sorted(keys)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            part = ordered[start : start + _KEYS_AT_ONCE]
            query = f"SELECT {columns} FROM entries WHERE key IN ({'?,' * (len(part) - 1)}?)"
            yield from self._database.execute(query, part)

    def get(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The keys that have a sound entry, each with its value."""
        damaged, crc32 = [], zlib.crc32
        numbers = ",".join(
            filter(None, (part for (part,) in self._select("group_concat(id)", keys)))
        )
        query = "SELECT id, key, value FROM entries WHERE id IN (SELECT value FROM json_each(?))"
        for number, key, entry in self._database.execute(query, [f"[{numbers}]"]):
            sound = type(key) is bytes is type(entry)
            if sound and crc32(value := entry[4:], crc32(key)).to_bytes(4, "little") == entry[:4]:
                self._used.append(number)
                yield key, value
            else:
                damaged.append(number)
        if damaged:
            self.damaged += len(damaged)
            with self._writing():
                self._delete(json.dumps(damaged))

    def _delete(self, numbers: str) -> None:
        for table in ("entries", "uses"):
            query = f"DELETE FROM {table} WHERE id IN (SELECT value FROM json_each(?))"
            self._database.execute(query, [numbers])

    def claim(self, keys: Sequence[bytes], most: int) -> tuple[list[bytes], bool]:
        """Up to ``most`` of the keys, in order, that nobody else has stored or is working on.

        Also tells whether somebody else is working on any key.
        """
        with self._writing() as database:
            now, self._claims = time.time(), True
            stale = "DELETE FROM claims WHERE owner = ? OR abs(renewed - ?) > ?"
            database.execute(stale, [self._owner, now, _CLAIM_SECONDS])
            taken = {key for (key,) in database.execute("SELECT key FROM claims")}
            others = bool(taken)
            taken |= self._stored(keys)
            own = [key for key in keys if key not in taken][:most]
            claims = ((key, self._owner, now) for key in own)
            database.executemany("INSERT INTO claims VALUES (?, ?, ?)", claims)
        return own, others

    def _stored(self, keys: Sequence[bytes]) -> set[bytes]:
        """SQLite does not notice if its index leads to the wrong row, which ``get`` never finds."""
        in_table = "(SELECT key FROM entries AS other WHERE other.id = entries.id)"
        found = dict(self._select(f"key, {in_table}", keys))
        if any(key != other for key, other in found.items()):
            error = sqlite3.DatabaseError("its index is damaged")
            error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise error
        return set(found)

    def put(self, entries: Sequence[tuple[bytes, bytes]], last: bool) -> None:
        """Also notes the uses of entries, renews the claims, and keeps to the limit.

        Uses alone wait until there are many, or for the ``last`` call, since they share pages.
        """
        if not entries and len(self._used) < (1 if last else _USES_AT_ONCE):
            return
        with self._writing() as database:
            now, used, self._used = time.time_ns(), np.sort(self._used), array.array("q")
            update = "UPDATE uses SET used = ? WHERE id IN (SELECT value FROM json_each(?))"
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
            renew = "UPDATE claims SET renewed = ? WHERE owner = ?"
            database.execute(renew, [time.time(), self._owner])
            self._evict()

    def _size(self) -> int:
        pages, free, size = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def _evict(self) -> None:
        while (size := self._size()) > self._limit:
            (count,) = self._database.execute("SELECT count(*) FROM uses").fetchone()
            if not count:
                return
            excess = 1 + int(count * (1 - _SHARE_LEFT_BY_EVICTION * self._limit / size))
            oldest = (
                "SELECT json_group_array(id) FROM (SELECT id FROM uses ORDER BY used, id LIMIT ?)"
            )
            self._delete(self._database.execute(oldest, [excess]).fetchone()[0])

    def close(self) -> None:
        with contextlib.closing(self._database), contextlib.suppress(sqlite3.Error):
            if self._claims:
                self._database.execute("DELETE FROM claims WHERE owner = ?", [self._owner])


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4, "little")
