"""The source that decodes images."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Image(Source):
    """A column of paths, encoded bytes, PIL images or arrays, laid out as the input declares.

    The order is: EXIF rotation, resize, centre crop, scale, mean and std. Options that are at
    their defaults come from the model's image configuration, if it has one.

    Parameters
    ----------
    column : column
    size : (height, width), int or False, optional
        An int is the length of the shorter side, and False means no resize. By default, the
        input's size.
    crop : (height, width) or int, optional
    crop_rounding : {"down", "even"}, default="down"
        How half of an odd margin is rounded: down, as in transformers, or to an even number, as in
        torchvision.
    scale : float, default=1/255
        Multiplies the pixels, which run from 0 to 255. An integer input gets them unscaled.
    mean, std : float or one per channel, optional
        In the order of ``channels``.
    channels : {"RGB", "BGR", "RGBA", "L"}, default="RGB"
        "L" is grey.
    resample : {"bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"}, default="bilinear"
    """

    column: Hashable
    _: KW_ONLY
    size: int | Sequence[int] | None = None
    crop: int | Sequence[int] | None = None
    crop_rounding: str = "down"
    scale: float = 1 / 255
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    channels: str = "RGB"
    resample: str = "bilinear"
