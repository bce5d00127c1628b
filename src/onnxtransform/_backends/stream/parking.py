"""Keep a batch's tensors between two stages, outside the heap and optionally narrowed."""

from typing import Any, NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import Array

# A smaller tensor is not worth its own pages, and too few to hold the heap's pages in place.
_SMALLEST_BYTES = 16 * 1024
# Quantizing shorter vectors saves little, since each needs its own range.
_SHORTEST_VECTOR = 32


class _Narrowed(NamedTuple):
    codes: Array
    low: Array | None = None
    step: Array | None = None


def park(value: Any, storage: str | None) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    if (
        storage
        and value.dtype == np.float32
        and value.ndim > 1
        and value.shape[-1] >= _SHORTEST_VECTOR
    ):
        # Per vector along the last axis, so that no row depends on another.
        low, high = value.min(-1, keepdims=True), value.max(-1, keepdims=True)
        # Masks and overflowing values stay as they are.
        if max(-low.min(initial=0), high.max(initial=0)) < np.finfo(np.float16).max:
            if storage == "float16":
                return _Narrowed(_off_heap(value, np.float16))
            step = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)
            return _Narrowed(_off_heap(np.rint((value - low) / step), np.uint8), low, step)
    return _off_heap(value, value.dtype) if value.nbytes >= _SMALLEST_BYTES else value


def unpark(value: Any) -> Any:
    if not isinstance(value, _Narrowed):
        return value
    wide = value.codes.astype(np.float32)
    if value.step is not None and value.low is not None:
        wide *= value.step
        wide += value.low
    return wide


def allocate(nbytes: int) -> Array:
    return _native.pages(nbytes) if nbytes >= _SMALLEST_BYTES else np.empty(nbytes, np.uint8)


def _off_heap(value: Array, dtype: Any) -> Array:
    copy = allocate(value.size * np.dtype(dtype).itemsize).view(dtype).reshape(value.shape)
    copy[...] = value
    return copy
