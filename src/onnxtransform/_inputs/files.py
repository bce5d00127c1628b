"""Cells that are a file's path or its bytes, as those of images and of audio are."""

import contextlib
import hashlib
import io
import os
import re
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.errors import counted, short
from onnxtransform._core.message import COLUMN, Words, fix, row_named, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Slot
from onnxtransform._engine.feeder import B, Feeder

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_RELATIVE = "a relative path starts at the working directory"


class Medium(NamedTuple):
    """The words that messages use for what the files hold."""

    one: str
    """The noun with its article, such as "an image"."""
    noun: str
    source: str
    """The name of the class that users write in ``inputs``."""


class Unreadable(c.Refusal):
    """A file that is missing or damaged, which counts as a null under 'propagate'."""

    def __init__(self, found: str, medium: Medium, remedy: Words = "") -> None:
        propagate = ", or pass " + fix(handle_missing="propagate") + " for a null result there."
        hint = (remedy or f"replace that {medium.noun}") + propagate
        super().__init__(0, found, f"which needs {medium.one}", hint)


def file_of(cell: Any, medium: Medium) -> str | io.BytesIO:
    """Give a cell's local path or its bytes. A Refusal from here has position 0."""
    if isinstance(cell, Mapping):  # as Hugging Face's datasets store a file
        cell = cell.get("bytes") or cell.get("path")
    if c.is_null(cell):
        raise c.null_refusal(0)
    if isinstance(cell, bytes | bytearray | memoryview):
        return io.BytesIO(cell)
    if not isinstance(cell, str | os.PathLike):
        as_input, own = spec_call("Input", COLUMN), spec_call(medium.source, COLUMN)
        instead = "feed numbers that need no decoding with " + as_input + ", not " + own + "."
        raise c.Refusal(0, short(cell), f"which needs {medium.one}, or its path or bytes", instead)
    if _URL.match(path := os.fsdecode(cell)):
        hint = f"download the {medium.noun}s first, and pass their paths or bytes."
        raise c.Refusal(0, f"the URL {short(path)}", "for which nothing is ever fetched", hint)
    return os.path.expanduser(path)


def described(source: Any) -> str:
    return f"the file {source!r}" if isinstance(source, str) else "bytes"


def require_file(source: Any, medium: Medium) -> None:
    """Refuse a path that leads to no regular file. Reading a pipe or a device might never end."""
    if isinstance(source, str) and not os.path.isfile(source):
        if os.path.isdir(source):
            raise Unreadable(f"the folder {source!r}", medium, "give each of its files a row")
        remedy = "" if os.path.isabs(source) else f"correct the path ({_RELATIVE})"
        raise Unreadable(f"the path {source!r}, where there is no file,", medium, remedy)


def file_digest(source: Any) -> bytes:
    """Hash the content of a path or of an open file."""
    if not isinstance(source, str):
        return hashlib.file_digest(source, "sha256").digest()
    if os.path.isfile(source):
        with contextlib.suppress(OSError), open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return os.urandom(32)  # it equals no other, since it may be readable by the time it is fed


class FileFeeder(Feeder[B]):
    """Feeds from one column, whose cells it decodes one at a time."""

    medium: ClassVar[Medium]
    window_rows = 1024
    reads_files = True

    def __init__(self, binding: B, slot: Slot, pieces: list[Piece], notices: Notices) -> None:
        super().__init__(binding, slot, notices)
        ((self._name, self._values),) = single_columns(pieces)
        self._told, self._damaged = notices, set[int]()
        self._tallying = threading.Lock()
        self._largest = 0, 0
        """The most bytes that decoding a cell of this window takes, and its row."""
        self._decoders = threading.Semaphore(1)

    @abstractmethod
    def digest(self, cell: Any) -> bytes:
        """Hash the cell's content, whatever its path is."""

    @abstractmethod
    def check(self, cell: Any) -> None:
        """Raise a Refusal if the cell cannot be read."""

    def described_input(self) -> str:
        return f"fed by {self.medium.source}"

    def _cell(self, only: slice) -> Any:
        return c.cell(c.take(self._values, only), 0)

    def _cells(self, rows: Rows) -> Iterator[tuple[slice, Any]]:
        for row in positions(rows).tolist():
            only = slice(row, row + 1)
            yield only, self._cell(only)

    def contents(self, rows: Rows) -> list[bytes]:
        digests = []
        for row, cell in self._cells(rows):
            with self.blaming(self._name, row):
                digests.append(self.digest(cell))
        return digests

    def start_window(self, rows: Rows) -> None:
        self._largest = 0, 0

    def reserve(self, threads: int, budget: int) -> Reserve:
        nbytes, row = self._largest
        each = rounded_up(nbytes, MIB)
        at_once = min(max(budget // max(each, 1), 1), threads)
        self._decoders = threading.Semaphore(at_once)
        reason = (
            f" Decoding the largest {self.medium.noun} takes {format_bytes(each)}. "
            f"It is in column {self._name!r}, in " + row_named(row) + "."
        )
        return Reserve(at_once * each, reason, column=self._name) if each else Reserve()

    def missing(self, rows: Rows) -> Array:
        found, unreadable = np.zeros(row_count(rows), bool), 0
        for position, (row, cell) in enumerate(self._cells(rows)):
            with self.blaming(self._name, row):
                try:
                    self.check(cell)
                except c.Refusal as refusal:
                    if not refusal.is_null and not isinstance(refusal, Unreadable):
                        raise
                    found[position] = True
                    unreadable += isinstance(refusal, Unreadable)
        self._tally(int(np.count_nonzero(~found)), unreadable)
        return found

    def _tally(self, readable: int, unreadable: int) -> None:
        """Warn if the call reads no file at all, since then the column or the folder is wrong."""
        counts, good, bad = self._told.counts, ("readable", self._name), ("unreadable", self._name)
        counts[good] = counts.get(good, 0) + readable
        counts[bad] = counts.get(bad, 0) + unreadable
        if counts[bad]:
            warning = (
                f"No cell of column {self._name!r} can be read as {self.medium.one}, so all "
                f"results are null. It has {counted(counts[bad], 'missing or damaged file')}.\n"
                f"Hint: check the column and its paths; {_RELATIVE}."
            )
            self._told.messages[bad] = "" if counts[good] > 0 else warning

    @contextlib.contextmanager
    def decoding(self, row: slice) -> Iterator[None]:
        """Blame the row for a Refusal. Under 'propagate', an unreadable file drops it instead."""
        with self.blaming(self._name, row):
            try:
                yield
            except Unreadable:
                if self.dropped is None:
                    raise
                self.dropped.append(row.start)
                with self._tallying:
                    if row.start not in self._damaged:
                        self._damaged.add(row.start)
                        self._tally(-1, 1)
