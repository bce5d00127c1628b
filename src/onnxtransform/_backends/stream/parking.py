"""Keep a batch's tensors between two stages, outside the heap and optionally narrowed."""

from typing import Any, NamedTuple

import numpy as np

from onnxtransform._backends.stream.memory import SMALLEST_POOLED_BYTES, CallMemory
from onnxtransform._core.types import Array

# Quantizing shorter vectors saves little, since each needs its own range.
_SHORTEST_VECTOR = 32


class _Narrowed(NamedTuple):
    codes: Array
    low: Array | None = None
    step: Array | None = None


def is_narrowed(float32: bool, shape: tuple[int, ...]) -> bool:
    return float32 and len(shape) > 1 and shape[-1] >= _SHORTEST_VECTOR


def park(value: Any, storage: str | None, memory: CallMemory) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype == object:
        return value
    if storage and is_narrowed(value.dtype == np.float32, value.shape):
        # Per vector along the last axis, so that no row depends on another.
        low, high = value.min(-1, keepdims=True), value.max(-1, keepdims=True)
        # Masks and overflowing values stay as they are.
        if (np.maximum(-low, high) < np.finfo(np.float16).max).all():
            if storage == "float16":
                return _Narrowed(memory.copy(value, np.float16))
            step = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)
            codes = np.subtract(value, low, out=memory.empty(value.shape, np.float32))
            codes /= step
            return _Narrowed(memory.copy(np.rint(codes, out=codes), np.uint8), low, step)
    if value.nbytes < SMALLEST_POOLED_BYTES or memory.owns(value):
        return value
    return memory.copy(value, value.dtype)


def unpark(value: Any, memory: CallMemory) -> Any:
    if not isinstance(value, _Narrowed):
        return value
    wide = memory.copy(value.codes, np.float32)
    if value.step is not None and value.low is not None:
        wide *= value.step
        wide += value.low
    return wide
