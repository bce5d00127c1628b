"""A column's values in the form that another library needs."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import is_list, object_array
from onnxtransform._core.types import Array


def to_arrow(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values
    if values.ndim > 1:
        return pa.array(values.tolist())
    return pa.array(values, from_pandas=values.dtype == object)


def as_chunked(values: Any) -> Any:
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def to_objects(values: Any) -> Array:
    """One Python object per row: an array for a tensor, a dict for a map, and None for a null."""
    if isinstance(values, np.ndarray):
        as_they_are = values.ndim > 1 or values.dtype.kind in "mM"  # nanoseconds would turn to int
        return object_array(values if as_they_are else values.tolist(), len(values))
    if isinstance(values, pa.ChunkedArray):
        return np.concatenate([object_array(()), *map(to_objects, values.chunks)])
    kind = values.type
    if isinstance(kind, pa.FixedShapeTensorType):
        order = kind.permutation or range(len(kind.shape))
        stored = to_objects(values.storage)
        cells = (None if c is None else c.reshape(kind.shape).transpose(order) for c in stored)
        return object_array(cells, len(values))
    if not is_list(kind):
        return object_array(values.to_pylist(maps_as_pydicts="strict"), len(values))
    elements = values.flatten()
    nested = pa.types.is_nested(elements.type) or isinstance(elements.type, pa.BaseExtensionType)
    exact = nested or (elements.null_count and pa.types.is_integer(elements.type))
    flat = to_objects(elements) if exact else elements.to_numpy(False, writable=True)
    ends = np.cumsum(values.value_lengths().fill_null(0).to_numpy()).tolist()
    cells = (flat[start:end] for start, end in itertools.pairwise([0, *ends]))
    result = object_array(map(_stacked, cells) if nested else cells, len(values))
    result[values.is_null().to_numpy(False)] = None
    return result


def _stacked(items: Any) -> Any:
    """Stack arrays of one shape into one array. Anything else stays a list."""
    shapes = {item.shape if isinstance(item, np.ndarray) else None for item in items}
    return np.stack(list(items)) if len(shapes) == 1 and None not in shapes else list(items)
