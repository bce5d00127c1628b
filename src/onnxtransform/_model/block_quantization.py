"""Write a float32 matrix in blocks of 4-bit integers, as MatMulNBits takes it."""

from collections.abc import Iterator

import numpy as np

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._model.weights import Weight

BLOCK = 32
_ZERO = 8
_CHUNK_BYTES = 4 * MIB


def column_blocks(weight: Weight, transposed: bool) -> Iterator[Array]:
    """A few columns at a time, as [columns, blocks, BLOCK]. The last block ends in zeros."""
    depth, width = weight.shape[::-1] if transposed else weight.shape
    step, padded = max(_CHUNK_BYTES // (4 * depth), 1), -(-depth // BLOCK) * BLOCK
    for start in range(0, width, step):
        count = min(step, width - start)
        columns = np.zeros((count, padded), np.float32)
        if transposed:
            columns[:, :depth] = (
                weight.rows(start, start + count).read().view("f4").reshape(count, -1)
            )
        else:
            for row in range(depth):
                data = weight.file.read(weight.offset + 4 * (row * width + start), 4 * count)
                columns[:, row] = np.frombuffer(data, np.float32)
        yield columns.reshape(count, -1, BLOCK)


def scales_of(blocks: Array) -> Array:
    """The element of the largest size becomes -8, so that all sixteen values are used."""
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2)[..., None], axis=2)
    return np.asarray(largest[..., 0] / -_ZERO)


def packed(blocks: Array) -> Array:
    scales = scales_of(blocks)[..., None]
    steps = np.divide(blocks, scales, np.zeros_like(blocks), where=scales != 0)
    values = np.clip(np.rint(steps) + _ZERO, 0, 15).astype(np.uint8)
    return np.asarray(values[..., ::2] | values[..., 1::2] << 4)
