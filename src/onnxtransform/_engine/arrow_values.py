"""Convert ONNX values to Arrow arrays, recursively as their types are composed."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.types import (
    STRING,
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    passed_as,
)


def element_type(dtype: DType) -> Any:
    return pa.large_string() if dtype == STRING else pa.from_numpy_dtype(passed_as(dtype))


def from_batch(batch: Array, kind: TensorType) -> Any:
    """Make a cell of each row of ``batch``. The result may share memory with it."""
    values = pa.array(batch.ravel(), element_type(kind.dtype))
    shape = batch.shape[1:]
    if shape and kind.shape == shape and math.prod(shape):
        values = pa.FixedSizeListArray.from_arrays(values, math.prod(shape))
        if len(shape) == 1:
            return values
        tensor = pa.fixed_shape_tensor(element_type(kind.dtype), shape)
        return pa.ExtensionArray.from_storage(tensor, values)
    for axis in range(batch.ndim - 1, 0, -1):
        values = _lists(np.full(math.prod(batch.shape[:axis]), batch.shape[axis]), values)
    return values


def from_values(values: Sequence[Any], kind: ValueType) -> Any:
    """Make a cell of each value."""
    match kind:
        case OptionalType(element):
            present = np.array([value is not None for value in values], bool)
            found = from_values(list(itertools.compress(values, present)), element)
            return found.take(pa.array(np.cumsum(present) - 1, mask=~present))
        case SequenceType(element):
            items = [item for value in values for item in value]
            return _lists([len(value) for value in values], from_values(items, element))
        case MapType(key, TensorType(dtype, _)):
            entries = [list(value.items()) for value in values]
            return pa.array(entries, pa.map_(element_type(key), element_type(dtype)))
        case TensorType(dtype, tuple(shape)):
            none = np.empty((0, *(d if isinstance(d, int) else 0 for d in shape)), passed_as(dtype))
            batches = [none, *(value[None] for value in values)]
            return pa.concat_arrays([from_batch(batch, kind) for batch in batches])
    raise NotImplementedError(kind)


def keyed(batch: Array, keys: Sequence[Any]) -> Any:
    """Make a map for each row, from the keys to the row's values."""
    offsets = pa.array(np.arange(len(batch) + 1) * len(keys), pa.int32())
    every_key = pa.array(keys).take(np.tile(np.arange(len(keys)), len(batch)))
    return pa.MapArray.from_arrays(offsets, every_key, pa.array(batch.ravel()))


def _lists(lengths: Any, values: Any) -> Any:
    return pa.LargeListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int64), values)
