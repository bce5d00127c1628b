"""Do a feeder's work inside a graph, for each kind of binding that a graph can hold."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.types import STRING, TensorType
from onnxtransform._engine.binding import Binding, Slot
from onnxtransform._export.fields import Field, dtype_of, matrix, matrix_fields, width_of
from onnxtransform._export.our_steps.casts import category_codes, checked_cast
from onnxtransform._inputs.tabular.constant import ConstantBinding
from onnxtransform._inputs.tabular.ragged import RaggedBinding
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._model.builder import Builder


class Exported(NamedTuple):
    """A model input inside an exported graph, with the table's rows on its first axis."""

    tensor: str
    row_rank: int
    """The number of its other axes."""


def check_exportable(binding: Binding, slot: Slot) -> None:
    if binding.outside_onnx:
        source, work, result = binding.outside_onnx
        raise SchemaError(
            f"A graph cannot hold {source}({listing(binding.columns)}): {work} is done outside "
            "of ONNX.",
            f"pickle the pipeline, or export one whose input {binding.input!r} is fed from a "
            f"column of {result}.",
        )
    if not isinstance(slot.type, TensorType):
        raise SchemaError(
            f"Model input {binding.input!r} is a {slot.type}, and only tensors can be exported.",
            "pickle the pipeline instead.",
        )


def export(
    binding: Binding, add: Builder, slot: Slot, columns: Sequence[Field]
) -> dict[str, Exported]:
    """Add the nodes that cast these columns, for a binding that ``check_exportable`` passes."""
    return _EXPORTS[type(binding)](binding, add, slot, columns)


def _tensor(
    binding: TensorBinding, add: Builder, slot: Slot, columns: Sequence[Field]
) -> dict[str, Exported]:
    dtype, shape = slot.dtype(binding.input), [size or 0 for size in binding.shape]
    if (width := width_of(columns)) != math.prod(shape):
        raise SchemaError(
            f"Model input {binding.input!r} takes rows of shape {binding.shape}, but "
            f"{listing(f.name for f in columns)} hold {width} values.",
            "pass an X like the one in fit.",
        )
    categories = binding.categories or {}
    coded = [
        category_codes(add, field, categories[name], binding.unknown)
        if name in categories
        else field
        for name, field in zip(binding.columns, columns, strict=True)
    ]
    cast = []
    for own, group in itertools.groupby(coded, dtype_of):
        run = list(group)
        value = matrix(add, run, own if (own == STRING) == (dtype == STRING) else dtype)
        value = checked_cast(add, value, own, dtype, binding.fill)
        cast += matrix_fields([""] * width_of(run), value, dtype)
    rows = matrix(add, cast, dtype)
    if (order := binding.element_order()) is not None:
        rows = add("Gather", rows, add.integers(order), axis=1)
    return {binding.input: Exported(add.reshape(rows, [-1, *shape]), len(shape))}


def _ragged(
    binding: RaggedBinding, add: Builder, slot: Slot, columns: Sequence[Field]
) -> dict[str, Exported]:
    """Inside one tensor all rows have the same shape, so only a fixed length needs padding."""
    (field,), rank = columns, len(binding.shape)
    if field.place is not None or len(field.cell) != rank:
        raise SchemaError(
            f"Model input {binding.input!r} needs cells with {rank} axes in column {field.name!r}.",
            "pass an X whose cells have the input's own shape.",
            column=field.name,
        )
    cast = checked_cast(add, field.tensor, dtype_of(field), slot.dtype(binding.input), binding.fill)
    inputs = {binding.input: Exported(cast, rank)}
    if binding.mask:
        shape = add.slice(add("Shape", field.tensor), 0, 2, 0)
        inputs[binding.mask] = Exported(
            add("Expand", add.constant(1, slot.dtype(binding.mask)), shape), 1
        )
    if binding.pad is None or not (length := binding.shape[0]):
        return inputs
    # A longer row leaves a negative size, on which Expand fails.
    own = add("Shape", field.tensor)
    gap = add("Sub", add.integers([length]), add.slice(own, 1, 2, 0))
    for name, (value, rank) in inputs.items():
        filler = add.constant(binding.pad if name == binding.input else 0, slot.dtype(name))
        inner = [add.slice(own, 2, rank + 1, 0)] * (rank > 1)
        shape = add("Concat", add.slice(own, 0, 1, 0), gap, *inner, axis=0)
        inputs[name] = Exported(add("Concat", value, add("Expand", filler, shape), axis=1), rank)
    return inputs


def _constant(
    binding: ConstantBinding, add: Builder, slot: Slot, columns: Sequence[Field]
) -> dict[str, Exported]:
    """It has no column to count the rows by, so this is one row."""
    return {binding.input: Exported(add.constant(binding.value[None]), np.ndim(binding.value))}


_EXPORTS: dict[Any, Callable[..., dict[str, Exported]]] = {
    TensorBinding: _tensor,
    RaggedBinding: _ragged,
    ConstantBinding: _constant,
}
