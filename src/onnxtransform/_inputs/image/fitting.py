"""Work out how an ``Image`` fills a model input: its layout, size and pixel values."""

import numbers
from collections.abc import Hashable
from typing import Any

import numpy as np

from onnxtransform._core.errors import SchemaError, check_choice, short
from onnxtransform._core.message import Words, option
from onnxtransform._core.types import TensorType, ValueType, has_shape, known_sizes, passed_as
from onnxtransform._inputs.image.binding import ImageBinding
from onnxtransform._inputs.image.frames import FramedImage
from onnxtransform._inputs.image.spec import Image

_RESAMPLING = ("bilinear", "bicubic", "nearest", "lanczos", "box", "hamming")


def fit_image(name: str, kind: ValueType, spec: Image, columns: list[Hashable]) -> ImageBinding:
    check_choice("channels", spec.channels, ("RGB", "BGR", "RGBA", "L"))
    check_choice("resample", spec.resample, _RESAMPLING)
    check_choice("crop_rounding", spec.crop_rounding, ("down", "even"))
    if len(columns) != 1:
        raise SchemaError(f"{spec!r} has {len(columns)} columns.", "pass one.")

    def misfit(hint: Words) -> SchemaError:
        return SchemaError(f"Model input {name!r} ({kind}) cannot be fed from {spec!r}.", hint)

    if not isinstance(kind, TensorType) or len(axes := kind.shape or (None,) * 4) not in (3, 4):
        raise misfit("Image needs an input with axes for height, width and channels.")
    dims = known_sizes(axes)
    count = len(spec.channels)
    grey_rows = len(dims) == 3 and count == 1 and dims[2] != 1
    batched = len(dims) == 4 or grey_rows
    cell = dims[batched:]
    named_last = "chan" in str(axes[-1]).lower()
    last = not grey_rows and cell[0] != count and (cell[2] == count or (named_last and not cell[2]))
    if not grey_rows and not last and cell[0] not in (count, None):
        grey = option(channels="L")
        raise misfit(f"it has no axis of {count} channels. Choose others, such as " + grey + ".")

    declared = tuple(cell[:2] if last else cell[-2:])
    crop = checked_pair("crop", spec.crop)
    size: Any = declared if None not in declared else None
    if spec.size is False:
        size = None
    elif spec.size is not None:
        pair = checked_pair("size", spec.size)
        size = int(spec.size) if isinstance(spec.size, numbers.Integral) else pair
    frame = spec.frame if isinstance(spec, FramedImage) else {}
    final = crop or (size if isinstance(size, tuple) and not frame.get("stride") else None)
    if final and not has_shape(final, declared):
        raise misfit(f"pass a size or a crop of {declared}.")
    if not final and size and None not in declared and size != min(filter(None, declared)):
        raise misfit("pass " + option(crop=declared) + " too.")
    sides = final or declared
    channels = () if grey_rows else (count,)
    return ImageBinding(
        input=name,
        columns=tuple(columns),
        shape=(*sides, *channels) if last else (*channels, *sides),
        row_axis=0 if batched else None,
        fixed_rows=dims[0] if batched else None,
        options={
            "size": size,
            "crop": crop,
            "crop_rounding": spec.crop_rounding,
            "channels": spec.channels,
            "channels_last": last,
            "resample": spec.resample,
            **_levels(spec, kind, misfit),
            **({"frame": frame} if frame else {}),
        },
    )


def _levels(spec: Image, kind: TensorType, misfit: Any) -> dict[str, Any]:
    count, dtype = len(spec.channels), passed_as(kind.dtype)
    if dtype.kind != "f":
        if dtype.kind not in "iu" or np.iinfo(dtype).max < 255:
            raise misfit("Image needs an input that holds the numbers 0 to 255.")
        if spec.mean is not None or spec.std is not None or spec.scale not in (Image.scale, 1):
            raise misfit("an integer input gets plain pixels, so leave out scale, mean and std.")
        return {"scale": 1.0, "mean": [0.0] * count, "std": [1.0] * count}
    levels = {}
    for name, default, shape in (("scale", 1, ()), ("mean", 0, count), ("std", 1, count)):
        given = getattr(spec, name)
        try:
            values = np.broadcast_to(np.asarray(default if given is None else given, float), shape)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if not np.isfinite(values).all() or (default and not values.all()):
            number = "a number that is not 0" if default else "a number"
            raise SchemaError(
                f"{name}={short(given)} is not valid for {spec.channels} images.",
                f"pass {number}, or {count} of them." if shape else f"pass {number}.",
            )
        levels[name] = values.tolist()
    return levels


def checked_pair(name: str, value: Any) -> tuple[int, int] | None:
    if value is None:
        return None
    sides = np.ravel([value] * 2 if isinstance(value, numbers.Integral) else value)
    if sides.shape != (2,) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise SchemaError(
            f"{name}={short(value)} is not valid.", "pass a positive integer, or (height, width)."
        )
    return int(sides[0]), int(sides[1])
