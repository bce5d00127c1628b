"""Fill in the options of an ``Image`` that the user left out, from the model's configuration."""

import dataclasses
from typing import Any

from onnxtransform._core.errors import ModelError, short
from onnxtransform._core.message import COLUMN, Message, spec_call
from onnxtransform._core.types import ValueType
from onnxtransform._inputs.image.frames import FramedImage
from onnxtransform._inputs.image.processors import PREPROCESSOR, file_of, image_options
from onnxtransform._inputs.image.spec import Image
from onnxtransform._source.configuration import Setting

_GIVE_OPTIONS = Message(
    "pass " + spec_call("Image", COLUMN, size=..., mean=..., std=...),
    " as in training, with any crop.",
)


def with_configured_options(
    source: Image, file: dict[str, Any], kind: ValueType, read: list[Setting]
) -> Image:
    """``kind`` is the type of the input. The options that are taken are added to ``read``."""
    try:
        if not file:
            raise ModelError(
                f"The model has no {PREPROCESSOR} that says how its images are resized and scaled.",
                "put that file beside it, or " + _GIVE_OPTIONS,
            )
        options = image_options(file, _GIVE_OPTIONS)
    except ModelError:
        if _needs_no_configuration(source, kind):
            return source
        raise
    frame = options.pop("frame", None)
    options = {key: value for key, value in options.items() if is_left_out(source, key)}
    read.extend((key, short(value), file_of(file)) for key, value in options.items() if value)
    image = dataclasses.replace(source, **options)
    if not frame or "size" not in options:
        return image
    read.append(("longest side", str(frame["longest"]), file_of(file)))
    return FramedImage.of(image, frame)


def is_left_out(image: Image, option: str) -> bool:
    value, default = getattr(image, option), getattr(Image, option)
    return type(value) is type(default) and value == default


def _needs_no_configuration(image: Image, kind: ValueType) -> bool:
    """Tell whether the user has settled the scaling, and either the user or the input the size."""
    shape = getattr(kind, "shape", None) or [None] * 3
    has_size = image.size is not None or all(isinstance(size, int) for size in shape[-3:])
    return has_size and not all(is_left_out(image, each) for each in ("scale", "mean", "std"))
