"""Write a float32 matrix in blocks of 4-bit or 8-bit integers, as MatMulNBits takes it."""

import math
from collections.abc import Iterator

import numpy as np

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._model.weights import Weight

_SHORTEST_BLOCK, _LONGEST_BLOCK = 32, 128
_CHUNK_BYTES = 4 * MIB


def block_size(depth: int, bits: int) -> int:
    """Bytes can share a scale among more weights, which is faster unless it needs padding."""
    return _SHORTEST_BLOCK if bits == 4 else max(math.gcd(depth, _LONGEST_BLOCK), _SHORTEST_BLOCK)


def column_blocks(weight: Weight, transposed: bool, block: int) -> Iterator[Array]:
    """A few columns at a time, as [columns, blocks, block]. The last block ends in zeros."""
    depth, width = weight.shape[::-1] if transposed else weight.shape
    step, padded = max(_CHUNK_BYTES // (4 * depth), 1), -(-depth // block) * block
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
        yield columns.reshape(count, -1, block)


def scales_of(blocks: Array, bits: int) -> Array:
    """The element of the largest size becomes the lowest integer, so that all values are used."""
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2)[..., None], axis=2)
    return np.asarray(largest[..., 0] / -(2 ** (bits - 1)))


def packed(blocks: Array, bits: int) -> Array:
    scales = scales_of(blocks, bits)[..., None]
    steps = np.divide(blocks, scales, np.zeros_like(blocks), where=scales != 0)
    values = np.clip(np.rint(steps) + 2 ** (bits - 1), 0, 2**bits - 1).astype(np.uint8)
    return np.asarray(values if bits == 8 else values[..., ::2] | values[..., 1::2] << 4)
