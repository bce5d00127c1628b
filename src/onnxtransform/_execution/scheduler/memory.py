"""Where steps get their tensors from: NumPy's allocator, or a pool of pages that we control."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import Array

SMALLEST_POOLED_BYTES = 16 * 1024
_LINE_FLOATS = 16


class Memory:
    """NumPy's allocator, which is the fastest when there is room to spare."""

    pooled = False

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def empties(self, shapes: Sequence[tuple[int, ...]], dtype: Any) -> list[Array]:
        return [self.empty(shape, dtype) for shape in shapes]

    def aligned(self, count: int) -> Array:
        """Floats that start at a cache line. A vector that spans two is slow to load."""
        spare = self.empty((count + _LINE_FLOATS,), np.float32)
        start = -spare.ctypes.data // 4 % _LINE_FLOATS
        return spare[start : start + count]

    def copy(self, value: Array, dtype: Any) -> Array:
        copy = self.empty(value.shape, dtype)
        copy[...] = value
        return copy

    def contiguous(self, value: Array) -> Array:
        """The usual case is to move the channels of images first or last, where NumPy is slow."""
        if value.flags.c_contiguous:
            return value
        for split in (2, 3) if value.ndim == 4 and value.dtype == np.float32 else ():
            stored = value.transpose(0, *range(split, 4), *range(1, split))
            if stored.flags.c_contiguous:
                out = self.empty(value.shape, value.dtype)
                count, rows = len(value), math.prod(value.shape[1:split])
                _native.transpose(stored.reshape(count, -1, rows), out.reshape(count, rows, -1))
                return out
        return self.copy(value, value.dtype)


class PooledMemory(Memory):
    """Pages that go back to the operating system when the plan says so.

    ONNX Runtime's aligned allocations leave holes that glibc's malloc does not reuse, up to several
    times what is alive. So in a streamed plan, the tensors between steps live here.
    """

    pooled = True

    def __init__(self) -> None:
        self._pool = _native.BufferPool()  # its idle pages last from call to call
        self._limit = 0
        self.weight_bytes = 0.0
        """The loaded steps of all graphs hold this much of it."""

    @property
    def nbytes(self) -> int:
        return self._pool.nbytes

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if nbytes < SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        return np.reshape(self._pool.take(nbytes).view(dtype), shape)

    def empties(self, shapes: Sequence[tuple[int, ...]], dtype: Any) -> list[Array]:
        """They are cut from one range, which can have huge pages where each alone is too small."""
        if len(shapes) > 1:  # the range is idle again at once
            self._pool.take(sum(map(math.prod, shapes)) * np.dtype(dtype).itemsize)
        return super().empties(shapes, dtype)

    def adopt(self, value: Any) -> Any:
        """Move a value into the pool, where the plan counts it.

        Small ones are copied too, since a session's result keeps that session's whole arena alive.
        """
        if isinstance(value, list):
            return [self.adopt(each) for each in value]
        if not isinstance(value, np.ndarray) or value.dtype == object or _is_pooled(value):
            return value
        return self.copy(value, value.dtype)

    def set_limit(self, nbytes: float) -> None:
        """Idle pages are given back while the pool holds more than this."""
        self._limit = int(nbytes)
        self._pool.set_limit(self._limit)

    def free_idle_pages(self) -> None:
        self._pool.set_limit(0)
        self._pool.set_limit(self._limit)


def _is_pooled(value: Array) -> bool:
    """The pool's buffers all start as flat arrays of bytes."""
    base = value.base
    return isinstance(base, np.ndarray) and base.dtype == np.uint8 and base.base is not None
