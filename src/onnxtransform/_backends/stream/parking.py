"""Narrow a batch's tensors while they wait between two stages."""

from typing import Any, NamedTuple

import numpy as np

from onnxtransform._backends.stream.memory import WorkingMemory
from onnxtransform._core.types import Array

# Quantizing shorter vectors saves little, since each needs its own range.
_SHORTEST_VECTOR = 32


class _Narrowed(NamedTuple):
    codes: Array
    low: Array | None = None
    step: Array | None = None


def is_narrowed(float32: bool, shape: tuple[int, ...]) -> bool:
    return float32 and len(shape) > 1 and shape[-1] >= _SHORTEST_VECTOR


def park(value: Any, storage: str, memory: WorkingMemory) -> Any:
    if not isinstance(value, np.ndarray) or not is_narrowed(value.dtype == np.float32, value.shape):
        return value
    # Per vector along the last axis, so that no row depends on another.
    low, high = value.min(-1, keepdims=True), value.max(-1, keepdims=True)
    if not (np.maximum(-low, high) < np.finfo(np.float16).max).all():  # a mask, or it overflows
        return value
    if storage == "float16":
        return _Narrowed(memory.copy(value, np.float16))
    step = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)
    codes = np.subtract(value, low, out=memory.empty(value.shape, np.float32))
    codes /= step
    return _Narrowed(memory.copy(np.rint(codes, out=codes), np.uint8), low, step)


def unpark(value: Any, memory: WorkingMemory) -> Any:
    if not isinstance(value, _Narrowed):
        return value
    wide = memory.copy(value.codes, np.float32)
    if value.step is not None and value.low is not None:
        wide *= value.step
        wide += value.low
    return wide
