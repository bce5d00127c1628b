"""Decode one image with Pillow: rotate, convert, resize and crop."""

import contextlib
import hashlib
import io
import math
import os
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.errors import short
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, fix, option, spec_call
from onnxtransform._core.types import Array

_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_AS_INPUT, _AS_IMAGE = spec_call("Input", COLUMN), spec_call("Image", COLUMN)
_LOADING = threading.Lock()
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
# Pillow keeps 4 bytes a pixel, and holds two copies while it rotates, converts or resizes.
_PIXEL_BYTES = 8
_ROW_OR_COLUMN_BYTES = 64  # a pointer, and the weights of the widest filter
_VERY_TALL = 100
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags


class Unreadable(c.Refusal):
    """A file that is missing or damaged, which counts as a null under 'propagate'."""

    def __init__(self, found: str) -> None:
        propagate = fix(handle_missing="propagate")
        hint = "replace that image, or pass " + propagate + " for a null result there."
        super().__init__(0, found, "which needs an image", hint)


class Header(NamedTuple):
    size: tuple[int, int]
    """The image's height and width, once it is resized and cropped."""
    decoding_bytes: int


class Decoder:
    """Decodes one cell at a time, so a Refusal from it has position 0."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._pil = import_extra("PIL.Image", "image")
        self._operations = import_extra("PIL.ImageOps", "image")
        self._pil.init()
        self._formats = [name for name in self._pil.ID if name != "EPS"]  # that runs Ghostscript
        self._size, self._crop = options["size"], options["crop"]
        self._rounded: Any = round if options["crop_rounding"] == "even" else math.floor
        self._channels = options["channels"]
        self._resample = self._pil.Resampling[options["resample"].upper()]

    def header(self, cell: Any, memory_limit: float) -> Header:
        with self._open(cell) as image:
            # To find the rotation, a PNG is decoded. It does not matter where the size is given,
            # or for an image that is about to be refused for its size.
            fixed = isinstance(self._size, tuple) or (self._size and self._crop)
            fixed = fixed or self._decoding_bytes(image.height, image.width) > memory_limit
            if not fixed and image.format == "TIFF":
                image.load()  # Pillow rotates these itself, as it opens or as it loads them
            stored = image.height, image.width
            sideways = not fixed and image.getexif().get(_ORIENTATION) in _SIDEWAYS
        upright = stored[::-1] if sideways else stored
        return Header(self._crop or self._resized(*upright), self._decoding_bytes(*upright))

    def _decoding_bytes(self, height: int, width: int) -> int:
        new_height, new_width = self._resized(height, width)
        # Pillow resizes one axis at a time: first the width, but for a very tall image.
        halfway = width * new_height if height > _VERY_TALL * width else height * new_width
        pixels = max(height * width, halfway, new_height * new_width)
        return _PIXEL_BYTES * pixels + _ROW_OR_COLUMN_BYTES * (height + width)

    def pixels(self, cell: Any) -> Array:
        """Decode an image to bytes of shape (height, width, channels)."""
        with self._open(cell) as image:
            image.load()
            self._operations.exif_transpose(image, in_place=True)
            image = self._converted(image)
            height, width = self._resized(image.height, image.width)
            if (width, height) != image.size:
                image = image.resize((width, height), self._resample)
            if crop := self._crop:
                if crop[0] > height or crop[1] > width:
                    because = "for which " + option(crop=crop) + " is too large"
                    raise c.Refusal(0, f"an image of {height} by {width}", because, "pass a size.")
                top, left = map(self._rounded, [(height - crop[0]) / 2, (width - crop[1]) / 2])
                image = image.crop((left, top, left + crop[1], top + crop[0]))
            values = np.atleast_3d(np.asarray(image))
        return values[..., ::-1] if self._channels == "BGR" else values

    def _resized(self, height: int, width: int) -> tuple[int, int]:
        size = self._size or (height, width)
        if isinstance(size, int):
            shorter = min(height, width)
            size = size * height // shorter, size * width // shorter
        self._check_pixels(size[0], size[1], "once it is resized")
        return size

    def _check_pixels(self, height: int, width: int, when: str) -> None:
        if (most := self._pil.MAX_IMAGE_PIXELS) and height * width > most:
            raise Unreadable(
                f"a possible decompression bomb ({height} by {width} pixels {when}, which is more "
                "than PIL.Image.MAX_IMAGE_PIXELS)"
            )

    def _converted(self, image: Any) -> Any:
        # Pillow's own conversion would clip these three to 255.
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            tags = getattr(image, "tag_v2", {})
            grey = (np.asarray(image) >> tags.get(_BITS_PER_SAMPLE, [16])[0] - 8).astype(np.uint8)
            image = self._pil.fromarray(~grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey)
        elif image.mode in ("I", "F"):
            because, hint = "which needs pixels of a known range", "save it with 8 or 16 bits."
            raise c.Refusal(0, "an image of 32-bit pixels", because, hint)
        elif image.mode == "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        mode = "RGB" if self._channels == "BGR" else self._channels
        return image if image.mode == mode else image.convert(mode)

    def _decoded(self, cell: Any) -> Any:
        """Copy a cell that is a PIL image or holds pixels to a PIL image. Others give None."""
        if isinstance(cell, self._pil.Image):
            try:
                with _LOADING:  # one that was only opened reads its file now
                    return cell.copy()
            except (OSError, ValueError) as error:
                raise Unreadable(f"an image that cannot be decoded ({error})") from None
        if not isinstance(cell, np.ndarray | list):
            return None
        pixels = np.zeros(0)
        with contextlib.suppress(ValueError):  # lists of unequal lengths
            pixels = np.asarray(cell)
            pixels = np.array(pixels.tolist()) if pixels.dtype.kind == "O" else pixels
        laid_out = pixels.size and pixels.ndim > 1 and pixels.shape[2:] in ((), (1,), (3,), (4,))
        if (
            not laid_out
            or pixels.dtype.kind not in "iu"
            or not 0 <= pixels.min() <= pixels.max() < 256
        ):
            raise c.Refusal(
                0,
                f"an array of {pixels.dtype} and shape {pixels.shape}",
                "which needs integers from 0 to 255, with any channels last",
                "feed pixels that are already decoded and scaled with " + _AS_INPUT + ".",
            )
        grey = pixels.ndim == 3 and pixels.shape[-1] == 1
        return self._pil.fromarray((pixels[..., 0] if grey else pixels).astype(np.uint8))

    def digest(self, cell: Any) -> bytes:
        """Hash the image's content, whatever its path is."""
        if (image := self._decoded(cell)) is not None:
            form = image.mode, image.size, image.getpalette(), image.info.get("transparency")
            described = repr((form, image.getexif().get(_ORIENTATION))).encode()
            return b"decoded" + hashlib.sha256(described + image.tobytes()).digest()
        source = _source(cell)
        if isinstance(source, io.BytesIO):
            return hashlib.file_digest(source, "sha256").digest()
        if os.path.isfile(source):
            with contextlib.suppress(OSError), open(source, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        return os.urandom(32)  # it equals no other, since it may be readable by the time it is fed

    @contextlib.contextmanager
    def _open(self, cell: Any) -> Iterator[Any]:
        if (decoded := self._decoded(cell)) is not None:
            self._check_pixels(decoded.height, decoded.width, "as it is")
            yield decoded
            return
        source = _source(cell)
        what = f"the file {source!r}" if isinstance(source, str) else "bytes"
        if isinstance(source, str) and not os.path.isfile(source):
            raise Unreadable(f"the path {source!r}, where there is no file,")
        try:
            with self._pil.open(source, formats=self._formats) as image:
                self._check_pixels(image.height, image.width, f"in {what}")
                yield image
        except (c.Refusal, MemoryError):
            raise
        except self._pil.UnidentifiedImageError:
            raise Unreadable(f"{what} of no known image format") from None
        except Exception as error:  # Pillow's decoders raise many kinds
            raise Unreadable(f"{what} that cannot be decoded ({error})") from None


def _source(cell: Any) -> str | io.BytesIO:
    if isinstance(cell, Mapping):  # as Hugging Face's datasets store an image
        cell = cell.get("bytes") or cell.get("path")
    if c.is_null(cell):
        raise c.null_refusal(0)
    if isinstance(cell, bytes | bytearray | memoryview):
        return io.BytesIO(cell)
    if not isinstance(cell, str | os.PathLike):
        instead = (
            "feed numbers that need no decoding with " + _AS_INPUT + ", not " + _AS_IMAGE + "."
        )
        raise c.Refusal(0, short(cell), "which needs an image, or its path or bytes", instead)
    if _URL.match(path := os.fsdecode(cell)):
        hint = "download the images first, and pass their paths or bytes."
        raise c.Refusal(0, f"the URL {short(path)}", "for which nothing is ever fetched", hint)
    return os.path.expanduser(path)
