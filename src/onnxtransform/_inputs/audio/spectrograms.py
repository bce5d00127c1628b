"""Feed a model that takes log-mel features, as Whisper's encoder does."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Piece, Rows, row_count
from onnxtransform._core.errors import listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import Slot
from onnxtransform._inputs.audio import cells
from onnxtransform._inputs.audio.binding import AudioBinding
from onnxtransform._inputs.audio.cells import AUDIO
from onnxtransform._inputs.audio.decoder import DECODER_BYTES, Decoder
from onnxtransform._inputs.audio.feeder import MOST_SECONDS_IN_WINDOWS, AudioFeeder
from onnxtransform._inputs.audio.mel import Changed, Mel, Spectrogram
from onnxtransform._inputs.files import Unreadable, require_file


def open_bytes(mel: Mel) -> int:
    """A recording takes this much between two of its windows."""
    return DECODER_BYTES + mel.held_bytes


def reading_bytes(mel: Mel) -> int:
    """It takes this much while a window is computed."""
    return open_bytes(mel) + mel.working_bytes + mel.window_bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectrogramBinding(AudioBinding):
    """Every row is padded with silence to one window."""

    kind = "spectrogram"
    outside_onnx = "Audio", "decoding audio", "features"

    mel: tuple[int, ...]
    """These are the fields of a ``Mel``."""
    any_length: bool = False
    """Whether the task takes a long recording window by window. If not, it is refused."""

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "SpectrogramFeeder":
        return SpectrogramFeeder(self, slot, pieces, notices)

    def sources(self) -> dict[str, str]:
        mel = Mel(*self.mel)
        return {
            self.input: f"the audio in {listing(self.columns)}, at {self.rate} Hz, "
            f"as {mel.bins} log-mel features for {mel.window / self.rate:.3g} s"
        }


class SpectrogramFeeder(AudioFeeder):
    binding: SpectrogramBinding

    def __init__(
        self, binding: SpectrogramBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, pieces, notices)
        self._mel = Mel(*binding.mel)
        self._decoder = Decoder(binding.rate, MOST_SECONDS_IN_WINDOWS)

    def _blocks(self, cell: Any) -> Iterator[Array]:
        count, mel = 0, self._mel
        for block in super()._blocks(cell):
            count += len(block)
            if count // mel.hop > mel.frames and not self.binding.any_length:
                found = f"a recording of over {mel.window / mel.rate:.3g} s"
                because = "which is the most that it takes for these outputs"
                raise c.Refusal(0, found, because, "cut it into several rows.")
            yield block
        if not count:
            raise Unreadable("no samples", AUDIO)

    def check(self, cell: Any) -> None:
        for _ in self._blocks(cell):
            pass

    def shapes(self, rows: Rows) -> Array:
        own = reading_bytes(self._mel)
        for row, cell in self._cells(rows):
            with self.blaming(self._name, row):
                self.check(cell)
            self._largest = max(self._largest, (own + self._own_bytes(cell), row.start))
        return np.tile([self._mel.bins, self._mel.frames], (row_count(rows), 1))

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        batch = np.zeros((row_count(rows), *shape), np.float32)
        for out, (row, _) in zip(batch, self._cells(rows), strict=True):
            with self.reading_row(row.start), self._decoders:
                out[:] = self.spectrogram(row.start).window(0)
        return self._feeds(batch)

    def survey(self, rows: Rows) -> Reserve:
        """Refuse what shows without decoding, and give the most that a cell adds to a decoder."""
        most = Reserve()
        for row, cell in self._cells(rows):
            with self.blaming(self._name, row):
                # Under 'propagate' every cell has been checked, and a list would have to be copied.
                if self.dropped is None and not cells.copied_bytes(cell):
                    require_file(cells.recording_of(cell, self.binding.array_rate), AUDIO)
                if (own := self._own_bytes(cell)) > most.nbytes:
                    most = self._reading(own, row.start, cell)
        return most

    def spectrogram(self, row: int) -> Spectrogram:
        """Make it and use it inside ``reading_row``."""
        cell = self._cell(slice(row, row + 1))
        return Spectrogram(self._mel, lambda: self._blocks(cell))

    @contextlib.contextmanager
    def reading_row(self, row: int) -> Iterator[None]:
        with self.decoding(slice(row, row + 1)):
            try:
                yield
            except Changed:
                raise Unreadable("a file that changed while it was read", AUDIO) from None
