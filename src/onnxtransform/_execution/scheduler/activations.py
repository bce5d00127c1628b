"""Store a batch's tensors as float16 or uint8 while they wait between two stages. This is lossy."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.memory import Memory
from onnxtransform._graph.tensors import TensorInfo

# Quantizing shorter vectors saves little, since each needs its own range.
_SHORTEST_VECTOR = 32
_SHARE_OF_FLOAT32 = {None: 1.0, "float16": 0.5, "uint8": 0.3}


class _Compressed(NamedTuple):
    codes: Array
    low: Array | None = None
    step: Array | None = None


def _is_worth_it(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] >= _SHORTEST_VECTOR


def stored_share(tensor: TensorInfo, storage: str | None) -> float:
    """The share of its size that a tensor takes while it waits."""
    compressed = tensor.element_type == onnx.TensorProto.FLOAT and _is_worth_it(tensor.shape or ())
    return _SHARE_OF_FLOAT32[storage] if compressed else 1.0


def compress(value: Any, storage: str, memory: Memory) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    if not _is_worth_it(value.shape):
        return value
    # Each vector along the last axis has its own range, so that no row depends on another.
    low, high = value.min(-1, keepdims=True), value.max(-1, keepdims=True)
    if not (np.maximum(-low, high) < np.finfo(np.float16).max).all():  # a mask, or it overflows
        return value
    if storage == "float16":
        return _Compressed(memory.copy(value, np.float16))
    step = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)
    codes = np.subtract(value, low, out=memory.empty(value.shape, np.float32))
    codes /= step
    return _Compressed(memory.copy(np.rint(codes, out=codes), np.uint8), low, step)


def restore(value: Any, memory: Memory) -> Any:
    if not isinstance(value, _Compressed):
        return value
    restored = memory.copy(value.codes, np.float32)
    if value.step is not None and value.low is not None:
        restored *= value.step
        restored += value.low
    return restored
