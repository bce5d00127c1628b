"""A connection to SQLite that is safe to have while another thread forks."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from onnxtransform._platform.fork import Pause

BUSY_SECONDS = 60


class Database:
    """The connection is closed just before a fork, and opened again on its next use.

    SQLite keeps the state of a file's locks in memory, for all connections of the process. A child
    that inherited that state would wait for locks which none of its threads holds.
    """

    def __init__(self, path: Path, set_up: Callable[[sqlite3.Connection], None]) -> None:
        self._path, self._set_up = path, set_up
        self.writable = not path.exists() or all(
            os.access(each, os.W_OK) for each in (path, path.parent)
        )
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        self._pause = Pause(self._lock, self._disconnect)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A fork waits for the block to end, and no cursor may outlive it."""
        with self._lock:
            self._connection = self._connection or self._connect()
            yield self._connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def _connect(self) -> sqlite3.Connection:
        address = str(self._path)
        if not self.writable:
            # Without a writer there is no log, and a reader must not make one. Should a writer
            # come meanwhile, each entry's checksum shows whether it was read whole.
            has_log = Path(f"{self._path}-wal").exists()
            address = f"{self._path.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
        connection = sqlite3.connect(
            address,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=not self.writable,
        )
        try:
            if self.writable:
                self._set_up(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def close(self) -> None:
        with self._lock:
            self._disconnect()
