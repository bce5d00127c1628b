"""Cast columns inside an exported graph, as the feeders do outside it.

A graph cannot raise an error, so a value that a feeder would refuse is made to index past a table.
"""

import numbers
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, STRING, DType
from onnxtransform._export.fields import Field, dtype_of, look_up, matrix
from onnxtransform._model.builder import Builder


def category_codes(add: Builder, field: Field, values: list[Any], unknown: float | None) -> Field:
    dtype = dtype_of(field)
    kind = str if dtype == STRING else numbers.Real | np.bool_
    codes: dict[Any, float] = {
        value: code
        for code, value in enumerate(values)
        if isinstance(value, kind) and (dtype.kind in "Of" or float(value).is_integer())
    }
    if dtype.kind == "f" and all(value == value for value in codes):
        codes[np.nan] = np.nan
    table = [*codes.values(), *([] if unknown is None else [unknown])]
    places = look_up(add, matrix(add, [field], dtype), dtype, list(codes))
    return Field(field.name, add("Gather", add.constant(table, FLOAT64), places), FLOAT64)


def checked_cast(add: Builder, value: str, own: DType, dtype: DType, fill: Any) -> str:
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
