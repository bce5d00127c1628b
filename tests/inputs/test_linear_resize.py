"""The letterbox resizes as OpenCV does."""

import numpy as np
import PIL.Image
import pytest

from onnxtransform._inputs.image.linear import resize_linearly


def resized(pixels, height, width):
    out = np.empty((height, width, 3), np.uint8)
    resize_linearly(PIL.Image.fromarray(pixels), out)
    return out


@pytest.mark.parametrize("size", [(1, 1), (7, 90), (70, 9), (130, 131)])
def test_each_pixel_blends_its_four_neighbours_however_much_is_shrunk(size):
    pixels = np.random.default_rng(0).integers(0, 256, (41, 53, 3), np.uint8)
    expected = pixels.astype(float)
    for axis, new in enumerate(size):
        old = np.arange(pixels.shape[axis])
        centres = (np.arange(new) + 0.5) * len(old) / new - 0.5
        weights = [np.interp(centres, old, old == each) for each in old]
        expected = np.moveaxis(np.tensordot(expected, weights, (axis, 0)), -1, axis)
    np.testing.assert_allclose(resized(pixels, *size), expected, rtol=0, atol=1)
