"""How a column of recordings feeds a model input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import listing
from onnxtransform._core.extras import import_extra
from onnxtransform._core.notices import Notices
from onnxtransform._engine.binding import ShapedBinding, Slot
from onnxtransform._inputs.audio.decoder import LIBRARY_BYTES
from onnxtransform._inputs.audio.feeder import AudioFeeder


@dataclass(frozen=True, eq=False, kw_only=True)
class AudioBinding(ShapedBinding):
    """Rows are never padded: most models normalize over time, and no mask prevents that."""

    kind = "audio"
    holds_window = free_of_cells = True
    outside_onnx = "Audio", "decoding audio", "samples"

    rate: int
    """The model takes so many samples a second."""
    normalize: bool
    least: int | None
    """A row needs so many samples, if that is known."""
    array_rate: int | None
    """This is the rate of cells that are bare arrays."""
    ones: str | None = None
    """This input is the model's mask, which gets 1 for every sample."""
    windows: tuple[int, int] | None = None
    """If a long row runs in windows, this is their length and their context, in samples."""
    cut: int | None = None
    """In a trial, only so many of a row's samples are fed."""

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> AudioFeeder:
        return AudioFeeder(self, slot, pieces, notices)

    @classmethod
    def standing_reserve(cls, bindings: Sequence[Self], shared: dict[Any, Any]) -> Reserve:
        return Reserve(LIBRARY_BYTES, f" The audio decoders take {format_bytes(LIBRARY_BYTES)}.")

    @property
    def blank_length(self) -> int:
        return max(self.rate // 2, self.least or 0)

    def for_trials(self) -> Self:
        """Rows are cut short, which is quick and gives them one length, if the model allows it."""
        return replace(self, cut=self.blank_length) if self.least and None in self.shape else self

    @property
    def in_chunks(self) -> bool:
        return self.windows is not None

    def identity(self) -> dict[str, Any]:
        """Equal cells are fed alike, whatever their columns are called."""
        version = import_extra("av", "audio").ffmpeg_version_info
        return {**self.to_plain(), "columns": len(self.columns), "reader": version}

    def sources(self) -> dict[str, str]:
        samples = f"the audio in {listing(self.columns)}, at {self.rate} Hz"
        samples += f", in windows of {self.windows[0] / self.rate:.3g} s" if self.windows else ""
        return {self.input: samples, **({self.ones: "ones"} if self.ones else {})}

    @property
    def takes_whole_cells(self) -> bool:
        return False

    @property
    def fed_inputs(self) -> list[str]:
        return [self.input, *filter(None, [self.ones])]
