"""The source that decodes images."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass

from onnxtransform._core.specs.spec import Spec


@dataclass(frozen=True, repr=False)
class Image(Spec):
    """A column of paths, encoded bytes, PIL images or arrays, laid out as the input declares.

    The order is: EXIF rotation, resize, centre crop, scale, mean and std.

    Parameters
    ----------
    column : column
    size : (height, width) or int, optional
        An int is the length of the shorter side. By default, the input's size.
    crop : (height, width) or int, optional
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
    scale: float = 1 / 255
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    channels: str = "RGB"
    resample: str = "bilinear"
