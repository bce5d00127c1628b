"""Feed an image input from a column of paths or encoded bytes, one batch at a time."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape, Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.errors import listing
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, Message, row_named, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array, Shape, has_shape
from onnxtransform._engine.binding import ShapedBinding, Slot
from onnxtransform._engine.feeder import Feeder
from onnxtransform._inputs.image.decoder import Decoder, Unreadable


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageBinding(ShapedBinding):
    kind = "image"
    free_of_cells = True
    outside_onnx = "Image", "decoding images", "pixels"

    options: dict[str, Any]
    """The fields of ``Image`` with all defaults filled in, and ``channels_last``."""

    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "ImageFeeder":
        return ImageFeeder(self, slot, pieces, notices)

    def identity(self) -> dict[str, Any]:
        """Equal cells are fed alike, whatever their columns are called."""
        version = import_extra("PIL", "image").__version__
        return {**self.to_plain(), "columns": len(self.columns), "reader": version}

    @property
    def channel_axis(self) -> int | None:
        return None if len(self.shape) < 3 else -1 if self.options["channels_last"] else -3

    def sources(self) -> dict[str, str]:
        return {self.input: f"the {self.options['channels']} images in {listing(self.columns)}"}

    @property
    def takes_whole_cells(self) -> bool:
        return False


class ImageFeeder(Feeder[ImageBinding]):
    """Headers are read a window ahead, for the rows' shapes and the memory that decoding takes."""

    window_rows = 1024
    reads_files = True

    def __init__(
        self, binding: ImageBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        ((self._name, self._values),) = single_columns(pieces)
        options = self.binding.options
        self._decoder, self._last = Decoder(options), options["channels_last"]
        self._dtype = slot.dtype(self.binding.input)
        # This table has the scaled value of each of the 256 pixel values, for each channel.
        mean, std = (np.array(options[name])[:, None] for name in ("mean", "std"))
        self._levels = ((np.arange(256) * options["scale"] - mean) / std).astype(self._dtype)
        self._largest = 0, 0
        """The most bytes that decoding an image of this window takes, and its row."""
        self._decoders = threading.Semaphore(1)

    def described_input(self) -> str:
        return "fed by Image"

    def _cells(self, rows: Rows) -> Iterator[tuple[slice, Any]]:
        for row in positions(rows).tolist():
            only = slice(row, row + 1)
            yield only, c.cell(c.take(self._values, only), 0)

    def _shape(self, height: int, width: int) -> tuple[int, ...]:
        channels = (len(self._levels),) * (len(self.binding.shape) == 3)
        return (height, width, *channels) if self._last else (*channels, height, width)

    def contents(self, rows: Rows) -> list[bytes]:
        digests = []
        for row, cell in self._cells(rows):
            with self.blaming(self._name, row):
                digests.append(self._decoder.digest(cell))
        return digests

    def start_window(self, rows: Rows) -> None:
        self._largest = 0, 0

    def shapes(self, rows: Rows) -> Array:
        shapes = np.empty((row_count(rows), len(self.binding.shape)), np.int64)
        for position, (row, cell) in enumerate(self._cells(rows)):
            with self.blaming(self._name, row):
                size, decoding_bytes = self._decoder.header(cell, self.memory_limit)
                shapes[position] = self._checked(size, self.binding.shape)
            self._largest = max(self._largest, (decoding_bytes, row.start))
        return shapes

    def _checked(self, size: tuple[int, ...], wanted: Shape) -> tuple[int, ...]:
        shape = self._shape(*size)
        if not has_shape(shape, wanted):
            raise c.Refusal(
                0,
                f"an image that comes to {size[0]} by {size[1]}",
                f"which needs shape {wanted}",
                Message(
                    "pass " + spec_call("Image", COLUMN, size=..., crop=...),
                    " that give the input's height and width.",
                ),
            )
        return shape

    def reserve(self, threads: int, budget: int) -> Reserve:
        nbytes, row = self._largest
        each = rounded_up(nbytes, MIB)
        at_once = min(max(budget // max(each, 1), 1), threads)
        self._decoders = threading.Semaphore(at_once)
        reason = (
            f" Decoding the largest image takes {format_bytes(each)}. "
            f"It is in column {self._name!r}, in " + row_named(row) + "."
        )
        return Reserve(at_once * each, reason, column=self._name) if each else Reserve()

    def missing(self, rows: Rows) -> Array:
        found = np.zeros(row_count(rows), bool)
        for position, (row, cell) in enumerate(self._cells(rows)):
            with self.blaming(self._name, row):
                try:
                    self._decoder.header(cell, self.memory_limit)
                except c.Refusal as refusal:
                    if not refusal.is_null and not isinstance(refusal, Unreadable):
                        raise
                    found[position] = True
        return found

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        batch = np.zeros((row_count(rows), *shape), self._dtype)
        for out, (row, cell) in zip(batch, self._cells(rows), strict=True):
            with self.blaming(self._name, row), self._decoders:
                try:
                    pixels = self._decoder.pixels(cell)
                except Unreadable:
                    if self.dropped is None:
                        raise
                    self.dropped.append(row.start)
                    continue
                self._checked(pixels.shape[:2], shape)
            planes = out[None] if out.ndim == 2 else np.moveaxis(out, -1, 0) if self._last else out
            for channel, plane in enumerate(planes):
                plane[...] = self._levels[channel].take(pixels[..., channel])
        return {self.binding.input: self.place(batch)}

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: self.place(np.zeros((count, *shape), self._dtype))}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(self.binding.input, shape, self.binding.row_axis)]
