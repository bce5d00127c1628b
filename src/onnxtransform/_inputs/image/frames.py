"""Work out the size to which a picture is resized, and where it then lies in the model's input.

A *frame* is a detector's rule for that, as plain data: ``{"rule": "detr" or "yolos", "longest":
pixels}`` caps the longer side, and ``{"rule": "letterbox", "stride": pixels}`` pads.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from onnxtransform._inputs.image.spec import Image

Size = tuple[int, int]
"""A height and a width."""
LETTERBOX_GREY = 114
_YOLOS_PATCH = 16


@dataclass(frozen=True, repr=False, kw_only=True)
class FramedImage(Image):
    """An ``Image`` whose size follows a rule of the model's own library."""

    frame: dict[str, Any]

    @classmethod
    def of(cls, image: Image, frame: dict[str, Any]) -> Self:
        return cls(**_options(image), frame=frame)

    def __repr__(self) -> str:
        return repr(Image(**_options(self)))


def _options(image: Image) -> dict[str, Any]:
    return {each.name: getattr(image, each.name) for each in fields(Image)}


class Placement(NamedTuple):
    own: Size
    """The size of the upright picture."""
    resized: Size
    fed: Size
    corner: tuple[int, int]
    """The row and the column of the input at which the resized picture starts. A crop makes them
    negative."""


def place(own: Size, options: dict[str, Any]) -> Placement:
    """``options`` are those of an ``ImageBinding``."""
    size, frame = options["size"], options.get("frame") or {"rule": None}
    if frame["rule"] == "letterbox":
        return _letterboxed(own, size, frame["stride"])
    if frame["rule"]:
        resized = _capped(own, size, frame["longest"], frame["rule"] == "yolos")
    elif isinstance(size, int):
        resized = size * own[0] // min(own), size * own[1] // min(own)
    else:
        resized = size or own
    fed = options["crop"] or resized
    rounded: Any = round if options["crop_rounding"] == "even" else math.floor
    top, left = (-rounded((whole - part) / 2) for whole, part in zip(resized, fed, strict=True))
    return Placement(own, resized, fed, (top, left))


def _letterboxed(own: Size, box: Size, stride: int) -> Placement:
    """Fit the picture into the box, and pad to all of it, or with a stride by less than that."""
    factor = min(box[0] / own[0], box[1] / own[1])
    height, width = (max(round(side * factor), 1) for side in own)
    rows, columns = box[0] - height, box[1] - width
    if stride:
        rows, columns = rows % stride, columns % stride
    fed = height + rows, width + columns
    return Placement(own, (height, width), fed, (rows // 2, columns // 2))


def _capped(own: Size, shortest: int, longest: int, yolos: bool) -> Size:
    """Give the shorter side its length, or less where the longer one would pass ``longest``."""
    short, long = sorted(own)
    exact = longest * short / long if long / short * shortest > longest else shortest
    is_tall = own[1] < own[0]
    sides = round(exact), int(exact * long / short)
    if sides[0] == short and not (yolos and is_tall):
        sides = short, long
    if yolos:
        sides = sides[0] - sides[0] % _YOLOS_PATCH, sides[1] - sides[1] % _YOLOS_PATCH
    return (sides[1], sides[0]) if is_tall else sides
