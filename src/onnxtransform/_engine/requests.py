"""Read the ``outputs`` parameter in all its short forms, and the options that specs share."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar, get_origin

import numpy as np

from onnxtransform._core.errors import SchemaError, short
from onnxtransform._core.message import Parameter
from onnxtransform._core.spec import Spec
from onnxtransform._core.types import Shape
from onnxtransform._engine.output import Output

T = TypeVar("T")
_OPTION_TYPES: dict[str, tuple[Any, str]] = {
    "tensor": (str, "a name"),
    "mask": (str | None, "the name of a model input"),
    "prompt": (str | None, "a string"),
    "row_axis": (numbers.Integral | None, "an integer or None"),
    "allow_rounding": (bool | np.bool_, "True or False"),
    "categories": (Mapping | None, "a dict, {column: values}"),
}


def read_outputs(outputs: Any, graph_outputs: Sequence[str]) -> dict[str, Output]:
    """Give the ``Output`` for the name of each result column."""
    if outputs is None:
        outputs = list(dict.fromkeys(graph_outputs))
    if isinstance(outputs, Mapping):
        pairs = list(outputs.items())
    else:
        items = outputs if isinstance(outputs, list | tuple) else [outputs]
        pairs = [(item.tensor if isinstance(item, Output) else item, item) for item in items]
    valid = all(isinstance(name, str) and isinstance(what, str | Output) for name, what in pairs)
    if not pairs or not valid or len(dict(pairs)) < len(pairs):
        raise SchemaError(
            Parameter("outputs") + f"={short(outputs)} is not valid.",
            _hint_for([what for _, what in pairs]),
        )
    return {
        name: Output(what) if isinstance(what, str) else checked_options(what)
        for name, what in pairs
    }


def _hint_for(entries: Sequence[Any]) -> str:
    for each in entries:
        if isinstance(each, type) and issubclass(each, Spec):
            return f"pass an instance, as in {each.__name__}()."
        if isinstance(each, type) or get_origin(each):
            return "if that is a schema for a language model, pass it to Generate."
    return "pass a tensor name, a list of different ones, or {column name: tensor name or Output}."


def checked_options(spec: T) -> T:
    for option, (kinds, words) in _OPTION_TYPES.items():
        if hasattr(spec, option) and not isinstance(getattr(spec, option), kinds):
            raise SchemaError(f"{spec!r} is not valid.", f"pass {words} for {option}.")
    return spec


def column_list(columns: Any) -> list[Hashable]:
    """Turn one column or several into a list of plain labels."""
    several = hasattr(columns, "__iter__") and not isinstance(columns, str | bytes)
    labels = [
        c.item() if isinstance(c, np.generic) else c for c in (columns if several else [columns])
    ]
    if isinstance(columns, set | frozenset | Mapping) or not all(
        isinstance(c, Hashable) for c in labels
    ):
        raise SchemaError(
            f"{short(columns)} is not a column or a list of columns.", "pass a list of names."
        )
    return labels


def row_shape(shape: Any) -> Shape:
    """Read a user's ``shape=``. The result has None for each free axis."""
    sizes = [shape] if isinstance(shape, numbers.Integral) else shape
    if not isinstance(sizes, Sequence) or not all(
        s is None or isinstance(s, numbers.Integral) for s in sizes
    ):
        raise SchemaError(f"shape={short(shape)} is not valid.", "pass a tuple of sizes.")
    return tuple(None if size is None or size < 0 else int(size) for size in sizes)
