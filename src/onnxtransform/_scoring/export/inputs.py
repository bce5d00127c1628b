"""A graph's inputs, typed from a table's columns."""

from typing import Any

import numpy as np
import pyarrow as pa
from onnx import helper

from onnxtransform._casters import cells as c
from onnxtransform._casters.inspection import look_at
from onnxtransform._casters.tensors import measure
from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import STRING, DType
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._model.fields import Field, matrix_fields
from onnxtransform._tables import Table

TYPED_ROWS = 200


def add_inputs(add: Builder, table: Table) -> list[Field]:
    """An input of shape [N, 1] for each named column, or one named X for an array."""
    columns = single_columns(table.select(range(len(table.names))))
    fields = [_field(str(name) if table.named else f"x{name}", values) for name, values in columns]
    first = fields[0]
    alike = all((f.dtype, f.place) == (first.dtype, 0) for f in fields)
    if not table.named and alike and first.dtype is not None:
        fields = matrix_fields([field.name for field in fields], "X", first.dtype)
    elif not table.named and len(fields) == 1:
        fields = [first._replace(tensor="X")]
    for field in fields:
        if field.dtype is not None and not field.place:
            name, shape = add.fresh(field.tensor), ["N", *field.cell]
            add.graph.input.append(
                helper.make_tensor_value_info(name, element_type(field.dtype), shape)
            )
    return fields


def _field(name: str, values: Any) -> Field:
    """Typed by its first cells, or if those are all null, by the first that are not."""
    cells = c.take(values, slice(0, TYPED_ROWS))
    if c.nulls(cells).all():
        rest = c.take(values, slice(0, len(values)))
        if (present := ~c.nulls(rest)).any():
            cells = c.take(rest, slice(0, int(present.argmax()) + TYPED_ROWS))
    look = look_at(cells)
    if not look.shape:
        return Field(name, name, _dtype(cells))
    tensors = measure(c.take(cells, np.flatnonzero(~c.nulls(cells))))
    sizes = [int(n[0]) if (n == n[0]).all() else None for n in tensors.shapes.T]
    return Field(name, name, _dtype(tensors.elements()), tuple(sizes), None)


def _dtype(cells: Any) -> DType | None:
    if isinstance(cells, np.ndarray):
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
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return np.dtype(
            np.float64
            if cells.null_count and not coded and not pa.types.is_floating(kind)
            else kind.to_pandas_dtype()
        )
    return None
