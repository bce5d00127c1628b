"""Build a model's inputs from columns, as the feeders do.

A graph cannot raise an error, so a value that a feeder would refuse is made to index past a table.
"""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxtransform._casters import Slot
from onnxtransform._core.bindings import Binding
from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.types import FLOAT64, STRING, DType, TensorType
from onnxtransform._model.builder import Builder
from onnxtransform._scoring.export.fields import (
    Field,
    dtype_of,
    look_up,
    matrix,
    matrix_fields,
    width_of,
)


def check_exportable(slot: Slot) -> None:
    binding = slot.binding
    if binding.kind in ("text", "image"):
        name = binding.kind.title()
        raise SchemaError(
            f"A graph cannot hold {name}({listing(binding.columns)}): "
            f"{'tokenizing' if name == 'Text' else 'decoding images'} is done outside of ONNX.",
            f"pickle the pipeline, or export one whose input {binding.input!r} is fed from a "
            f"column of {'token ids' if name == 'Text' else 'pixels'}.",
        )
    if not isinstance(slot.type, TensorType):
        raise SchemaError(
            f"Model input {binding.input!r} is a {slot.type}, and only tensors can be exported.",
            "pickle the pipeline instead.",
        )


def rows_first(add: Builder, slot: Slot, fields: Sequence[Field]) -> dict[str, str]:
    """The inputs that a binding feeds from these columns, with the rows on their first axis."""
    binding = slot.binding
    dtype = slot.dtype(binding.input)
    if binding.kind == "ragged":
        return _ragged(add, slot, fields[0])
    if (width := width_of(fields)) != np.prod([size or 0 for size in binding.shape]):
        raise SchemaError(
            f"Model input {binding.input!r} takes rows of shape {binding.shape}, but "
            f"{listing(f.name for f in fields)} hold {width} values.",
            "pass an X like the one in fit.",
        )
    categories = binding.categories or {}
    coded = [
        _coded(add, field, categories[column], binding) if column in categories else field
        for column, field in zip(binding.columns, fields, strict=True)
    ]
    cast = []
    for own, group in itertools.groupby(coded, dtype_of):
        run = list(group)
        value = matrix(add, run, own if (own == STRING) == (dtype == STRING) else dtype)
        cast += matrix_fields(
            [""] * width_of(run), _cast(add, value, own, dtype, binding.fill), dtype
        )
    shape = [-1, *(size or 0 for size in binding.shape)]
    return {binding.input: add.reshape(matrix(add, cast, dtype), shape)}


def _ragged(add: Builder, slot: Slot, field: Field) -> dict[str, str]:
    """Inside one tensor all rows have the same shape, so only a fixed length needs padding."""
    binding = slot.binding
    if field.place is not None or len(field.cell) != len(binding.shape):
        raise SchemaError(
            f"Model input {binding.input!r} needs cells with {len(binding.shape)} axes in column "
            f"{field.name!r}.",
            "pass an X whose cells have the input's own shape.",
        )
    dtype = slot.dtype(binding.input)
    feeds = {binding.input: _cast(add, field.tensor, dtype_of(field), dtype, binding.fill)}
    if binding.mask:
        shape = add.slice(add("Shape", field.tensor), 0, 2, 0)
        feeds[binding.mask] = add("Expand", add.constant(1, slot.dtype(binding.mask)), shape)
    if binding.pad is None or not (length := binding.shape[0]):
        return feeds
    # A longer row leaves a negative size, on which Expand fails.
    own = add("Shape", field.tensor)
    gap = add("Sub", add.integers([length]), add.slice(own, 1, 2, 0))
    for name, value in feeds.items():
        filler, rank = (binding.pad, len(binding.shape)) if name == binding.input else (0, 1)
        inner = [add.slice(own, 2, rank + 1, 0)] * (rank > 1)
        shape = add("Concat", add.slice(own, 0, 1, 0), gap, *inner, axis=0)
        feeds[name] = add(
            "Concat", value, add("Expand", add.constant(filler, slot.dtype(name)), shape), axis=1
        )
    return feeds


def _coded(add: Builder, field: Field, values: list[Any], binding: Binding) -> Field:
    dtype = dtype_of(field)
    kind = str if dtype == STRING else numbers.Real | np.bool_
    codes: dict[Any, float] = {
        value: code
        for code, value in enumerate(values)
        if isinstance(value, kind) and (dtype.kind in "Of" or float(value).is_integer())
    }
    if dtype.kind == "f" and all(value == value for value in codes):
        codes[np.nan] = np.nan
    table = [*codes.values(), *([] if binding.unknown is None else [binding.unknown])]
    places = look_up(add, matrix(add, [field], dtype), dtype, list(codes))
    return Field(field.name, add("Gather", add.constant(table, FLOAT64), places), FLOAT64)


def _cast(add: Builder, value: str, own: DType, dtype: DType, fill: Any) -> str:
    if fill is not None and own.kind == "f":
        value, own = add.cast(value, FLOAT64), FLOAT64
        value = add("Where", add("IsNaN", value), add.constant(fill, own), value)
    if own == dtype:
        return value
    result = add.cast(value, dtype)
    if dtype.kind == "f" or np.can_cast(own, dtype):
        return result
    exact = add("Equal", add.cast(result, FLOAT64), add.cast(value, FLOAT64))
    zeros = add("Gather", add.constant([0], own), add.cast(add("Not", exact), np.dtype(np.int64)))
    return add.cast(add("Add", value, zeros), dtype)
