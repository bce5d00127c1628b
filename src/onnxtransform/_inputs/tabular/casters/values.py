"""Cast cells to one ONNX value each, recursively as the types are composed."""

import itertools
import math
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.types import (
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    known_sizes,
)
from onnxtransform._inputs.tabular.casters.tensors import conform, element_caster, measure


def cast_values(kind: ValueType, cells: Any, fill: Any = None, exact: bool = False) -> list[Any]:
    """Cast each cell to an array for a tensor, a list for a sequence, a dict for a map, or None."""
    match kind:
        case OptionalType(element):
            present = np.flatnonzero(~c.nulls(cells))
            with c.within(~c.nulls(cells)):
                found = cast_values(element, c.take(cells, present), fill, exact)
            by_position = dict(zip(present.tolist(), found, strict=True))
            return [by_position.get(position) for position in range(len(cells))]
        case SequenceType(element):
            lengths, elements = c.unnest(cells)
            with c.within(lengths):
                items = iter(_cast_items(element, elements(), fill, exact))
            return [list(itertools.islice(items, length)) for length in lengths.tolist()]
        case MapType(key, value):
            lengths, keys, values = c.entries(cells)
            with c.within(lengths):
                plain = [item.item() for item in cast_values(value, values, fill, exact)]
                pairs = zip(element_caster(key).cast(keys).tolist(), plain, strict=True)
            return [dict(itertools.islice(pairs, length)) for length in lengths.tolist()]
        case TensorType(dtype, shape):
            tensors = measure(cells)
            shapes = tensors.shapes
            if shape is not None:
                shapes = conform(shapes, known_sizes(shape))
            flat = tensors.cast(element_caster(dtype, fill), exact)
            ends = np.cumsum(tensors.sizes).tolist()
            return [
                flat[end - math.prod(dims) : end].reshape(dims)
                for end, dims in zip(ends, shapes.tolist(), strict=True)
            ]


def _cast_items(kind: ValueType, cells: Any, fill: Any, exact: bool) -> list[Any]:
    """Cast the items one by one, since the tensors of a sequence need not have the same rank."""
    items = []
    for position in range(len(cells)):
        with c.within(np.arange(position + 1) == position):
            items += cast_values(kind, cells[position : position + 1], fill, exact)
    return items


def holds_refused_null(kind: ValueType, cells: Any, fill: Any) -> bool:
    """Whether casting fails because of a null."""
    try:
        cast_values(kind, cells, fill)
    except c.Refusal as refusal:
        return refusal.is_null
    return False
