"""The source that decodes images."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Image(Source):
    """Feed a column of images to a model as pixels.

    The steps are EXIF rotation, conversion to ``channels``, resize, centre crop, and then
    ``(pixel * scale - mean) / std``. Channels go first or last, as the input declares. Options
    that are at their defaults come from the model's image configuration, if it has one. This
    needs the ``image`` extra. See :ref:`Images <text-and-images#images>`.

    Parameters
    ----------
    column : str or int
        The column. A cell is a local path, encoded bytes, a PIL image, an array of integers with
        any channels last, or a struct of ``bytes`` and ``path``.
    size : int, (height, width) or False, default=None
        The size to resize to. An int is the length of the shorter side, and False means no
        resize. By default it is the input's size, and there is no resize if that is free.
    crop : int or (height, width), default=None
        The size of the centre crop. An int gives a square.
    crop_rounding : {"down", "even"}, default="down"
        How half of an odd margin is rounded: down, as in transformers, or to an even number, as in
        torchvision.
    scale : float, default=1/255
        The factor for the pixels, which run from 0 to 255. An integer input gets them unscaled.
    mean : float or sequence of float, default=None
        What is subtracted after scaling: one number, or one for each of ``channels``.
    std : float or sequence of float, default=None
        What the result is then divided by: one number, or one for each of ``channels``.
    channels : {"RGB", "BGR", "RGBA", "L"}, default="RGB"
        The channels that the model takes, in its order. "L" is grey.
    resample : {"bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"}, default="bilinear"
        The filter with which Pillow resizes.

    See Also
    --------
    Output : Pool a feature map over its pixels.
    Text : Feed a column of text as tokens.

    Examples
    --------
    This model gives the mean of each channel.

    >>> import PIL.Image
    >>> import pandas as pd
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import Image, OnnxTransformer
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 3, 8, 8] pixels) => (float[N, 3, 1, 1] rgb) {
    ...         rgb = GlobalAveragePool(pixels)
    ...     }
    ... ''')
    >>> photos = [PIL.Image.new("RGB", (40, 30), colour) for colour in ("red", "cyan")]
    >>> step = OnnxTransformer(model, inputs=Image("photo", mean=0.5, std=0.5))
    >>> step.fit_transform(pd.DataFrame({"photo": photos})).round(2)
       rgb_0  rgb_1  rgb_2
    0    1.0   -1.0   -1.0
    1   -1.0    1.0    1.0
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
