"""Read and write a weight piece by piece."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import onnx

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._model.weights import Weight, point_to

_CHUNK_BYTES = 4 * MIB
_ALIGNMENT = 64
SMALLEST_BYTES = 16 * 1024
"""Biases and norms are too small to matter, and too sensitive to round."""


class Writer:
    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file, self._location = file, location
        self.written: set[str] = set()

    def write(self, tensor: onnx.TensorProto, chunks: Iterator[Array]) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        for chunk in chunks:
            self._file.write(chunk.data)
        tensor.ClearField("raw_data")
        point_to(tensor, self._location, start, self._file.tell() - start)
        self.written.add(tensor.name)


def chunks_of(weight: Weight, step: int = _CHUNK_BYTES) -> Iterator[Array]:
    if not weight.is_plain:
        yield weight.read()
        return
    for start in range(0, weight.length, step):
        yield np.frombuffer(
            weight.file.read(weight.offset + start, min(step, weight.length - start)), np.uint8
        )


def rows_of(weight: Weight) -> Iterator[tuple[slice, Array]]:
    """Read a weight in blocks along its first axis."""
    row_bytes, first = 4 * math.prod(weight.shape[1:]), 0
    for chunk in chunks_of(weight, max(_CHUNK_BYTES // row_bytes, 1) * row_bytes):
        block = chunk.view(np.float32).reshape(-1, *weight.shape[1:])
        yield slice(first, first + len(block)), block
        first += len(block)


def largest_along(weight: Weight, axis: int) -> Array:
    """The largest magnitude at each index along ``axis``, or NaN."""
    others = tuple(each for each in range(len(weight.shape)) if each != axis)
    largest = np.zeros(weight.shape[axis], np.float32)
    for rows, block in rows_of(weight):
        part = largest[rows if axis == 0 else slice(None)]
        np.maximum(part, np.abs(block).max(axis=others), out=part)
    return largest
