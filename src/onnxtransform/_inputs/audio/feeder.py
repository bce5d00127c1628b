"""Feed a model from a column of recordings, whole or in windows."""

import contextlib
import hashlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape, Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes
from onnxtransform._core.columns import Piece, Rows, row_count
from onnxtransform._core.message import row_named
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Slot
from onnxtransform._engine.feeder import Chunk
from onnxtransform._inputs.audio import cells
from onnxtransform._inputs.audio.cells import AUDIO
from onnxtransform._inputs.audio.decoder import DECODER_BYTES, Decoder, index_bytes
from onnxtransform._inputs.audio.spec import Windows
from onnxtransform._inputs.audio.windows import Window, windows_of
from onnxtransform._inputs.files import FileFeeder, Unreadable

if TYPE_CHECKING:
    from onnxtransform._inputs.audio.binding import AudioBinding

MOST_SECONDS_WHOLE, MOST_SECONDS_IN_WINDOWS = 10 * 60, 24 * 60 * 60
_SAMPLE_BYTES = 4
_HELD_SHARE, _MOST_HELD_BYTES = 1 / 64, 64 * MIB
_EPSILON = 1e-7  # which transformers adds to the variance


class AudioFeeder(FileFeeder["AudioBinding"]):
    """Headers do not give a recording's exact length, so it is decoded once to measure it.

    That also finds any damage before the model runs. A cell may be a ``Window`` from ``chunks``.
    """

    medium = AUDIO

    def __init__(
        self, binding: "AudioBinding", slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, pieces, notices)
        self._windows = Windows(*binding.windows) if binding.windows else None
        self._most = binding.cut or (self._windows.length if self._windows else None)
        """A row is fed no more samples than this."""
        seconds = MOST_SECONDS_IN_WINDOWS if self._windows else MOST_SECONDS_WHOLE
        self._decoder = Decoder(binding.rate, seconds)

    def _cell(self, only: slice) -> Any:
        return cells.viewed(c.take(self._values, only))

    def _blocks(self, cell: Any) -> Iterator[Array]:
        if isinstance(cell, Window):
            return iter([cell.samples])
        return self._decoder.blocks(cells.recording_of(cell, self.binding.array_rate))

    def _own_bytes(self, cell: Any) -> int:
        """Count what reading takes that grows with a cell: a list's copy, or a file's index."""
        if isinstance(cell, Window):
            return 0
        with contextlib.suppress(Unreadable):  # which is for decoding to report
            rate = self.binding.array_rate
            return cells.copied_bytes(cell) or index_bytes(cells.recording_of(cell, rate))
        return 0

    def _reading(self, nbytes: int, row: int, cell: Any) -> Reserve:
        if nbytes <= DECODER_BYTES:  # which is too little to blame the row for
            return Reserve(nbytes)
        what = "as an array" if cells.copied_bytes(cell) else "for the index of its file"
        reason = f" The recording in column {self._name!r}, in " + row_named(row)
        reason += f", takes {format_bytes(nbytes)} {what}."
        return Reserve(nbytes, reason, column=self._name)

    def digest(self, cell: Any) -> bytes:
        if isinstance(cell, Window):
            return b"window" + hashlib.sha256(cell.samples.data).digest()
        return cells.digest(cells.recording_of(cell, self.binding.array_rate))

    def check(self, cell: Any) -> None:
        self._length(cell)

    def _length(self, cell: Any, out: Array | None = None) -> int:
        """Count the samples that are fed, and write those that fit into ``out``."""
        count = 0
        for block in self._blocks(cell):
            if out is not None:
                place = out[count : count + len(block)]
                place[:] = block[: len(place)]
            count += len(block)
            if self._most and count > self._most:
                return self._most
        return self._checked(count)

    def _checked(self, count: int) -> int:
        binding, found = self.binding, f"a recording of {count:,} samples at {self.binding.rate} Hz"
        if count < (least := binding.least or 1):
            needed = f"replace it with one of at least {least:,}"
            raise Unreadable(found if count else "no samples", AUDIO, needed if count else "")
        if (wanted := binding.shape[-1]) not in (None, count):
            raise c.Refusal(0, found, f"which needs {wanted:,}", "cut or pad it to that length.")
        return count

    def shapes(self, rows: Rows) -> Array:
        shapes = np.ones((row_count(rows), len(self.binding.shape)), np.int64)
        for shape, (row, cell) in zip(shapes, self._cells(rows), strict=True):
            with self.blaming(self._name, row):
                shape[-1] = count = self._length(cell)
            # A variance takes a copy of the row, and so does a cast to another type.
            nbytes = DECODER_BYTES + 2 * _SAMPLE_BYTES * count + self._own_bytes(cell)
            self._largest = max(self._largest, (nbytes, row.start))
        return shapes

    def reserve(self, threads: int, budget: int) -> Reserve:
        if not self._windows:
            return super().reserve(threads, budget)
        # Windows are decoded on one thread, between runs. The last may overshoot their allowance,
        # another is being filled, and a third is being normalized.
        nbytes = self.window_bytes + DECODER_BYTES + 3 * _SAMPLE_BYTES * self._windows.length
        share = _HELD_SHARE if self.window_bytes < _MOST_HELD_BYTES else 0
        return Reserve(nbytes, f" Decoded audio takes {format_bytes(nbytes)}.", share)

    @property
    def window_bytes(self) -> int:  # type: ignore[override]
        return math.ceil(min(self.memory_limit * _HELD_SHARE, _MOST_HELD_BYTES))

    def chunks(self, rows: Rows) -> Iterator[tuple[int, Chunk]]:
        """Under 'propagate', a row that is damaged further on is dropped after some windows."""
        assert self._windows
        for row, cell in self._cells(rows):
            with self.decoding(row):
                if self.make_room and (own := self._own_bytes(cell)) > DECODER_BYTES:
                    reading = self._reading(own, row.start, cell)
                    self.reading = max(self.reading, reading, key=lambda r: r.nbytes)
                    self.make_room(self.reading)
                for window in windows_of(self._blocks(cell), self._windows):
                    self._checked(window.length)
                    yield row.start, window

    def chunk_bytes(self, chunk: Chunk) -> int:
        return _SAMPLE_BYTES * chunk.length

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        batch = np.zeros((row_count(rows), shape[-1]), np.float32)
        for out, (row, cell) in zip(batch, self._cells(rows), strict=True):
            with self.decoding(row), self._decoders:
                if self._length(cell, out) != len(out):
                    raise Unreadable("a file that changed while it was read", AUDIO)
                if self.binding.normalize:
                    mean, deviation = out.mean(), np.sqrt(out.var() + _EPSILON)
                    out -= mean
                    out /= deviation
        return self._feeds(batch.reshape(-1, *shape))

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return self._feeds(np.zeros((count, *shape), np.float32))

    def _feeds(self, batch: Array) -> dict[str, Any]:
        name, ones = self.binding.input, self.binding.ones
        feeds = {name: self.place(batch.astype(self.slot.dtype(name), copy=False))}
        if ones:
            feeds[ones] = np.ones(feeds[name].shape, self.slot.dtype(ones))
        return feeds

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(name, shape, self.binding.row_axis) for name in self.binding.fed_inputs]
