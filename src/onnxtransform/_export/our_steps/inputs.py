"""A graph's inputs, typed from a table's columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import helper

from onnxtransform._cells import cells as c
from onnxtransform._cells.times import time_type
from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import STRING, DType
from onnxtransform._export.fields import Field, matrix_fields
from onnxtransform._inputs.tabular.casters.inspection import look_at
from onnxtransform._inputs.tabular.casters.tensors import measure
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._tables import Table

TYPED_ROWS = 200


def add_inputs(add: Builder, table: Table, known: Sequence[str]) -> list[Field]:
    """An input of shape [N, 1] for each named column, or one named X for an array.

    ``known`` has the names that the source was fitted on, if any. An array's columns take them, and
    the inputs are in their order, since that order binds an array.
    """
    columns = single_columns(table.select(range(len(table.names))))
    names = [str(name) if table.named else f"x{name}" for name in table.names]
    if not table.named and len(known) == len(names):
        names = list(known)
    fields = [_field(name, values) for name, (_, values) in zip(names, columns, strict=True)]
    first = fields[0]
    alike = all((f.dtype, f.place) == (first.dtype, 0) for f in fields)
    if not table.named and alike and first.dtype is not None:
        fields = matrix_fields([field.name for field in fields], "X", first.dtype)
    elif not table.named and len(fields) == 1:
        fields = [first._replace(tensor="X")]
    places = {name: place for place, name in enumerate(known)}
    for field in sorted(fields, key=lambda field: places.get(field.name, len(places))):
        if field.dtype is not None and not field.place:
            name, shape = add.fresh(field.tensor), ["N", *field.cell]
            add.graph.input.append(
                helper.make_tensor_value_info(name, element_type(field.dtype), shape)
            )
        elif field.time is not None:  # it becomes an input only if a step reads it
            add.fresh(field.tensor)
    return fields


def _field(name: str, values: Any) -> Field:
    """The field takes its type from the column's first cells that are not null."""
    cells = c.take(values, slice(0, TYPED_ROWS))
    if c.nulls(cells).all():
        rest = c.take(values, slice(0, len(values)))
        if (present := ~c.nulls(rest)).any():
            cells = c.take(rest, slice(0, int(present.argmax()) + TYPED_ROWS))
    look = look_at(cells)
    if not look.shape:
        return Field(name, name, _dtype(cells), time=time_type(c.unwrapped(cells)))
    tensors = measure(c.take(cells, np.flatnonzero(~c.nulls(cells))))
    sizes = [int(n[0]) if (n == n[0]).all() else None for n in tensors.shapes.T]
    return Field(name, name, _dtype(tensors.elements()), tuple(sizes), None)


def _dtype(cells: Any) -> DType | None:
    """Integers with nulls are floats to scikit-learn, unless they are categories or objects."""
    if objects := isinstance(cells, np.ndarray):
        if cells.dtype.kind in "biuf":
            return np.dtype(str(cells.dtype.name))
        try:
            cells = pa.array(cells, from_pandas=True)
        except pa.ArrowException:
            return None
    coded = pa.types.is_dictionary(cells.type)
    kind = cells.type.value_type if coded else cells.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return STRING
    if objects and pa.types.is_int64(kind):
        return np.dtype(np.int64)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return np.dtype(
            np.float64
            if cells.null_count and not coded and not pa.types.is_floating(kind)
            else kind.to_pandas_dtype()
        )
    return None
