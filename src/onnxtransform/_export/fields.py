"""A table's columns inside a graph."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.times import TimeType
from onnxtransform._core.types import FLOAT64, STRING, DType, Shape
from onnxtransform._model.builder import Builder

ML = "ai.onnx.ml"


class Field(NamedTuple):
    """One column of a tensor whose first axis runs over rows."""

    name: str
    tensor: str
    """The name is empty if the table lacks the column."""
    dtype: DType | None
    """It is None if the column holds neither numbers nor text."""
    cell: Shape = (1,)
    """The tensor's other axes."""
    place: int | None = 0
    """The column's place in a matrix, or None if it is the whole tensor."""
    time: TimeType | None = None
    """Set for dates and durations. Their tensor is int64, but ``dtype`` is None, so that only the
    functions of ``dates`` can read them."""


def matrix_fields(names: Sequence[str], tensor: str, dtype: DType) -> list[Field]:
    return [Field(name, tensor, dtype, (len(names),), place) for place, name in enumerate(names)]


def dtype_of(field: Field) -> DType:
    if not field.tensor:
        raise SchemaError(f"X lacks {field.name!r}, which it had in fit.", "add that column.")
    if field.time is not None:
        raise SchemaError(
            f"Column {field.name!r} holds {field.time}, where the graph needs numbers or text.",
            "drop it, or take numbers from it in an earlier step, such as its year or its days.",
            column=field.name,
        )
    if field.dtype is None:
        raise SchemaError(
            f"Column {field.name!r} is not of a type that a graph's input can have.",
            "convert it to numbers or strings before the pipeline.",
            column=field.name,
        )
    return field.dtype


def width_of(fields: Sequence[Field]) -> int:
    for field in fields:
        if None in field.cell:
            raise SchemaError(
                f"The cells of column {field.name!r} differ in size, but the next step needs a "
                "fixed width.",
                "reduce them with Output(tensor, pool=...).",
                column=field.name,
            )
    return sum(1 if f.place is not None else math.prod(n or 0 for n in f.cell) for f in fields)


def require(fields: Sequence[Field], dtype: DType) -> None:
    """Raise unless the columns can be cast to this type."""
    if wrong := [f.name for f in fields if (dtype_of(f) == STRING) != (dtype == STRING)]:
        wanted = "text" if dtype == STRING else "numbers"
        raise SchemaError(
            f"The graph needs {wanted} in {listing(wrong)}.",
            "pass an X whose columns have the types that they had in fit.",
        )


def matrix(add: Builder, fields: Sequence[Field], dtype: DType) -> str:
    """The columns side by side."""
    require(fields, dtype)
    parts = []
    for (tensor, whole), group in itertools.groupby(fields, lambda f: (f.tensor, f.place is None)):
        run = list(group)
        if whole:
            values = [add.reshape(tensor, [-1, width_of([field])]) for field in run]
        elif (places := [field.place for field in run]) != list(range(run[0].cell[0] or 0)):
            values = [add("Gather", tensor, add.integers(places), axis=1)]
        else:
            values = [tensor]
        parts += [value if run[0].dtype == dtype else add.cast(value, dtype) for value in values]
    joined = parts[0] if len(parts) == 1 else add("Concat", *parts, axis=1)
    if joined != fields[0].tensor:
        widths = (1 if field.place is not None else width_of([field]) for field in fields)
        add.made_from[joined] = [
            (f,) for f, n in zip(fields, widths, strict=True) for _ in range(n)
        ]
    return joined


def look_up(add: Builder, value: str, dtype: DType, keys: Sequence[object]) -> str:
    """Give each value's position among the keys. Any other value gets the number of keys."""
    if dtype.kind == "f":  # LabelEncoder would compare them as float32
        equal = add("Equal", add.cast(value, FLOAT64), add.constant([[*keys, 0]], FLOAT64))
        last = add.constant([[False] * len(keys) + [True]])
        nans = add(
            "And", add("IsNaN", value), add.constant([[*(key != key for key in keys), False]])
        )
        found = add.cast(add("Or", add("Or", equal, nans), last), np.dtype(np.int32))
        return add("ArgMax", found, axis=1, keepdims=1)
    add.require(ML, 2)
    if dtype == STRING:
        table = {"keys_strings": keys}
    else:
        value, table = add.cast(value, np.dtype("q")), {"keys_int64s": np.array(keys, int).tolist()}
    positions = {"values_int64s": list(range(len(keys))), "default_int64": len(keys)}
    return add("LabelEncoder", value, domain=ML, **table, **positions)
