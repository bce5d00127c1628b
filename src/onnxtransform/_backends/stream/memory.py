"""Keep tensors in buffers of our own, and ONNX Runtime's heap in check.

Its aligned allocations leave holes that glibc's malloc does not reuse, up to several times what is
alive. So results go straight into pooled buffers, and the heap is trimmed whenever the process has
grown by more than the plan allows for.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array

SMALLEST_POOLED_BYTES = 16 * 1024
HEAP_SLACK_BYTES = 2 * MIB


class WorkingMemory:
    def __init__(self) -> None:
        self._pool = _native.BufferPool()  # its idle pages last from call to call
        self.session_bytes = 0
        """What the loaded sessions take, which is no reason to trim."""
        self._pool_bytes = self._floor = self._trimmed = 0
        self._floor = self._growth()

    def take(self, nbytes: int) -> Array:
        return self._pool.take(nbytes)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if nbytes < SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        return np.reshape(self.take(nbytes).view(dtype), shape)

    def empties(self, shapes: Sequence[tuple[int, ...]], dtype: Any) -> list[Array]:
        """Cut from one range, which can have huge pages where its pieces are too small for them."""
        if len(shapes) > 1:
            self.take(sum(map(math.prod, shapes)) * np.dtype(dtype).itemsize)  # idle again at once
        return [self.empty(shape, dtype) for shape in shapes]

    def adopt(self, value: Any) -> Any:
        """Move a value into our buffers, where the plan counts it.

        Small ones are copied too, since a session's result keeps that session's whole arena alive.
        """
        if isinstance(value, list):
            return [self.adopt(each) for each in value]
        if not isinstance(value, np.ndarray) or value.dtype == object or _is_pooled(value):
            return value
        return self.copy(value, value.dtype)

    def copy(self, value: Array, dtype: Any) -> Array:
        copy = self.empty(value.shape, dtype)
        copy[...] = value
        return copy

    def contiguous(self, value: Array) -> Array:
        """NumPy is slow at the usual case, which is to move images' channels first or last."""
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

    def allow(self, pool_bytes: float) -> None:
        """Enter a stage. Idle buffers beyond this are given up."""
        self._pool_bytes, self._trimmed = int(pool_bytes), 0
        self._pool.set_limit(self._pool_bytes)

    def make_room(self) -> None:
        """Before a session is built: that takes the place of the stage's working memory."""
        self._pool.set_limit(0)
        self._pool.set_limit(self._pool_bytes)

    def _growth(self) -> int:
        return _native.resident_bytes() - self._pool.nbytes - self.session_bytes - self._floor

    def check(self, heap_bytes: float) -> None:
        """Trim the heap if it has grown by more than this since the last time."""
        if self._growth() > heap_bytes + HEAP_SLACK_BYTES:
            self.trim()

    def trim(self, freed_bytes: int = 0) -> None:
        """What cannot be handed back is in use, and no longer counts as growth."""
        growth = max(self._growth(), freed_bytes, 0)
        _native.trim_heap(2 * growth)
        self._floor += self._growth()
        self._trimmed = max(self._trimmed, growth)

    def leave_stage(self, heap_bytes: float) -> None:
        """On each thread. The top of its heap is out of reach of the others' trimming."""
        if self._trimmed:
            _native.trim_heap(2 * self._trimmed)
            self._lower_floor()
        self.check(heap_bytes)

    def enter_call(self, heap_bytes: float) -> None:
        """What earlier calls left in the heap counts against this one's allowance."""
        self._lower_floor()
        self.check(heap_bytes)

    def _lower_floor(self) -> None:
        self._floor += min(self._growth(), 0)


def _is_pooled(value: Array) -> bool:
    """Our buffers all start as flat arrays of bytes."""
    base = value.base
    return isinstance(base, np.ndarray) and base.dtype == np.uint8 and base.base is not None
