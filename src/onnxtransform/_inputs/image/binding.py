"""Feed an image input from a column of paths or encoded bytes, one batch at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import Piece, Rows, row_count
from onnxtransform._core.errors import listing
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, Message, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array, Shape, has_shape
from onnxtransform._engine.binding import ShapedBinding, Slot
from onnxtransform._inputs.files import FileFeeder
from onnxtransform._inputs.image.decoder import IMAGE, Decoder
from onnxtransform._inputs.image.frames import Placement

PIXEL_MASK = "pixel_mask"
"""transformers' detectors take this input, which marks the pixels that are not padding."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageBinding(ShapedBinding):
    kind = "image"
    free_of_cells = True
    outside_onnx = "Image", "decoding images", "pixels"

    options: dict[str, Any]
    """The fields of ``Image`` with all defaults filled in, and ``channels_last``. A detector may
    add a ``frame``, and as ``mask`` the declared height and width of its ``pixel_mask``."""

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
        images = f"the {self.options['channels']} images in {listing(self.columns)}"
        masks = dict.fromkeys(self.fed_inputs[1:], "ones, since no image is padded")
        return {self.input: images, **masks}

    @property
    def fed_inputs(self) -> list[str]:
        return [self.input, *[PIXEL_MASK] * ("mask" in self.options)]

    @property
    def takes_whole_cells(self) -> bool:
        return False


class ImageFeeder(FileFeeder[ImageBinding]):
    """Headers are read a window ahead, for the rows' shapes and the memory that decoding takes."""

    medium = IMAGE

    def __init__(
        self, binding: ImageBinding, slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, pieces, notices)
        options = self.binding.options
        self._decoder, self._last = Decoder(options), options["channels_last"]
        self._dtype = slot.dtype(self.binding.input)
        # This table has the scaled value of each of the 256 pixel values, for each channel.
        mean, std = (np.array(options[name])[:, None] for name in ("mean", "std"))
        self._levels = ((np.arange(256) * options["scale"] - mean) / std).astype(self._dtype)
        self.placements: dict[int, Placement] = {}
        """Where each picture of this window lay in the input, by its row, once it was fed."""

    def digest(self, cell: Any) -> bytes:
        return self._decoder.digest(cell)

    def check(self, cell: Any) -> None:
        self._decoder.header(cell, self.memory_limit)

    def _shape(self, height: int, width: int) -> tuple[int, ...]:
        channels = (len(self._levels),) * (len(self.binding.shape) == 3)
        return (height, width, *channels) if self._last else (*channels, height, width)

    def start_window(self, rows: Rows) -> None:
        super().start_window(rows)
        self.placements = {}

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

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        batch = np.zeros((row_count(rows), *shape), self._dtype)
        for out, (row, cell) in zip(batch, self._cells(rows), strict=True):
            with self.decoding(row):
                with self._decoders:
                    pixels, self.placements[row.start] = self._decoder.pixels(cell)
                self._checked(pixels.shape[:2], shape)
                self._scale(pixels, out)
        return self._with_mask(batch)

    def _scale(self, pixels: Array, out: Array) -> None:
        planes = out[None] if out.ndim == 2 else np.moveaxis(out, -1, 0) if self._last else out
        for channel, plane in enumerate(planes):
            self._levels[channel].take(pixels[..., channel], out=plane, mode="clip")

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return self._with_mask(np.zeros((count, *shape), self._dtype))

    def _with_mask(self, batch: Array) -> dict[str, Any]:
        feeds = {self.binding.input: self.place(batch)}
        for name, shape, _ in self.input_shapes(batch.shape[1:])[1:]:
            feeds[name] = np.ones((len(batch), *shape), self.slot.dtype(name))
        return feeds

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        shapes = [InputShape(self.binding.input, shape, self.binding.row_axis)]
        if declared := self.binding.options.get("mask"):
            sides = zip(declared, shape[:2] if self._last else shape[-2:], strict=True)
            shapes.append(InputShape(PIXEL_MASK, tuple(fixed or own for fixed, own in sides), 0))
        return shapes
