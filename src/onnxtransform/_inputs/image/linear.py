"""Resize as OpenCV's INTER_LINEAR does, to the bit, since Ultralytics' models are fed that way.

Pillow's bilinear filter widens as it shrinks. This one always blends two neighbours on each axis,
in integers with 11 bits of fraction.
"""

from typing import Any

import numpy as np

from onnxtransform._core.types import Array

_ONE = 1 << 11
_BAND_ROWS, _LEAST_BANDS = 32, 16  # a band stays in the processor's cache, and takes little memory


def resize_linearly(image: Any, out: Array) -> None:
    """Fill ``out``, which has bytes of shape (height, width, channels), from a PIL image."""
    height, width, channels = out.shape
    (above, below), row_weights = _taps(image.height, height, sharp_edges=False)
    columns, column_weights = _taps(image.width, width, sharp_edges=True)
    left, right = (columns[..., None] * channels + np.arange(channels)).reshape(2, -1)
    left_weight, right_weight = column_weights.repeat(channels, axis=1)
    step = max(min(_BAND_ROWS, height // _LEAST_BANDS), 1)
    for start in range(0, height, step):
        band = slice(start, start + step)
        needed, places = np.unique([above[band], below[band]], return_inverse=True)
        first, stop = int(needed[0]), int(needed[-1]) + 1
        source = np.asarray(image.crop((0, first, image.width, stop))).reshape(stop - first, -1)
        source = source[needed - first]
        blended = source.take(left, axis=1) * left_weight
        blended += source.take(right, axis=1) * right_weight
        blended >>= 4
        pairs = blended[places.reshape(2, -1)]
        pairs *= row_weights[:, band, None]
        pairs >>= 16
        out[band] = ((pairs[0] + pairs[1] + 2) >> 2).reshape(-1, width, channels)


def _taps(old: int, new: int, sharp_edges: bool) -> tuple[Array, Array]:
    """Give the two old positions for each new one, and their weights.

    Beyond the edge, a column has one whole weight, while a row blends the last one with itself.
    """
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    centres = centres.clip(0, old - 1) if sharp_edges else centres
    before = np.floor(centres)
    share = centres - before
    positions = (before.astype(np.intp) + np.array([[0], [1]])).clip(0, old - 1)
    return positions, np.rint(np.stack([1 - share, share]) * _ONE).astype(np.int32)
