"""Decode one image with Pillow: rotate, convert, resize, and crop or pad."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.extras import import_extra
from onnxtransform._core.message import COLUMN, option, spec_call
from onnxtransform._core.types import Array
from onnxtransform._inputs.files import (
    Medium,
    Unreadable,
    described,
    file_digest,
    file_of,
    require_file,
)
from onnxtransform._inputs.image.frames import LETTERBOX_GREY, Placement, place
from onnxtransform._inputs.image.linear import resize_linearly

IMAGE = Medium(one="an image", noun="image", source="Image")
_AS_INPUT = spec_call("Input", COLUMN)
_LOADING = threading.Lock()
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)
# Pillow keeps 4 bytes a pixel, and holds two copies while it rotates, converts or resizes.
_PIXEL_BYTES = 8
_ROW_OR_COLUMN_BYTES = 64  # a pointer, and the weights of the widest filter
_VERY_TALL = 100
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags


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
        self._options, self._channels = options, options["channels"]
        size, rule = options["size"], options.get("frame") or {}
        has_one_size = isinstance(size, tuple) or (size and options["crop"])
        self._has_one_size = bool(has_one_size) and not rule.get("stride")
        self._letterboxes = rule.get("rule") == "letterbox"
        self._resample = self._pil.Resampling[options["resample"].upper()]

    def header(self, cell: Any, memory_limit: float) -> Header:
        with self._open(cell) as image:
            # To find the rotation, a PNG is decoded. It does not matter where the size is given,
            # or for an image that is about to be refused for its size.
            too_large = self._decoding_bytes(image.height, image.width) > memory_limit
            fixed = self._has_one_size or too_large
            if not fixed and image.format == "TIFF":
                image.load()  # Pillow rotates these itself, as it opens or as it loads them
            stored = image.height, image.width
            sideways = not fixed and image.getexif().get(_ORIENTATION) in _SIDEWAYS
        upright = stored[::-1] if sideways else stored
        return Header(self._placed(*upright).fed, self._decoding_bytes(*upright))

    def _decoding_bytes(self, height: int, width: int) -> int:
        new_height, new_width = self._placed(height, width).resized
        # Pillow resizes one axis at a time: first the width, but for a very tall image.
        halfway = width * new_height if height > _VERY_TALL * width else height * new_width
        pixels = max(height * width, halfway, new_height * new_width)
        return _PIXEL_BYTES * pixels + _ROW_OR_COLUMN_BYTES * (height + width)

    def pixels(self, cell: Any) -> tuple[Array, Placement]:
        """Decode an image to bytes of shape (height, width, channels)."""
        with self._open(cell) as image:
            image.load()
            self._operations.exif_transpose(image, in_place=True)
            image = self._converted(image)
            placement = self._placed(image.height, image.width)
            if self._letterboxes:
                values = self._letterboxed(image, placement)
            else:
                if placement.resized != placement.own:
                    image = image.resize(placement.resized[::-1], self._resample)
                values = np.atleast_3d(np.asarray(self._cropped(image, placement)))
        return values[..., ::-1] if self._channels == "BGR" else values, placement

    def _letterboxed(self, image: Any, placement: Placement) -> Array:
        own, (height, width), fed, (top, left) = placement
        values = np.full((*fed, len(self._channels)), LETTERBOX_GREY, np.uint8)
        inside = values[top : top + height, left : left + width]
        if own == (height, width):
            inside[...] = np.atleast_3d(np.asarray(image))
        else:
            resize_linearly(image, inside)
        return values

    def _cropped(self, image: Any, placement: Placement) -> Any:
        _, (height, width), crop, (top, left) = placement
        if crop[0] > height or crop[1] > width:
            because = "for which " + option(crop=crop) + " is too large"
            raise c.Refusal(0, f"an image of {height} by {width}", because, "pass a size.")
        box = -left, -top, crop[1] - left, crop[0] - top
        return image if crop == (height, width) else image.crop(box)

    def _placed(self, height: int, width: int) -> Placement:
        placement = place((height, width), self._options)
        if not min(placement.resized):
            found = f"an image of {height} by {width}, which is too narrow to resize,"
            raise Unreadable(found, IMAGE)
        self._check_pixels(*placement.resized, "once it is resized")
        return placement

    def _check_pixels(self, height: int, width: int, when: str) -> None:
        if (most := self._pil.MAX_IMAGE_PIXELS) and height * width > most:
            raise Unreadable(
                f"a possible decompression bomb ({height} by {width} pixels {when}, which is more "
                "than PIL.Image.MAX_IMAGE_PIXELS)",
                IMAGE,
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
                raise Unreadable(f"an image that cannot be decoded ({error})", IMAGE) from None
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
        return file_digest(file_of(cell, IMAGE))

    @contextlib.contextmanager
    def _open(self, cell: Any) -> Iterator[Any]:
        if (decoded := self._decoded(cell)) is not None:
            self._check_pixels(decoded.height, decoded.width, "as it is")
            yield decoded
            return
        require_file(source := file_of(cell, IMAGE), IMAGE)
        what = described(source)
        try:
            with self._pil.open(source, formats=self._formats) as image:
                self._check_pixels(image.height, image.width, f"in {what}")
                yield image
        except (c.Refusal, MemoryError):
            raise
        except self._pil.UnidentifiedImageError:
            raise Unreadable(f"{what} of no known image format", IMAGE) from None
        except Exception as error:  # Pillow's decoders raise many kinds
            raise Unreadable(f"{what} that cannot be decoded ({error})", IMAGE) from None
