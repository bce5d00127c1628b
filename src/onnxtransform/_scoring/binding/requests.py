"""Read the ``inputs`` and ``outputs`` parameters, in all their short forms."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from onnxtransform._core.errors import SchemaError, listing, short, suggestion
from onnxtransform._core.specs import Constant, Image, Input, Output, Text
from onnxtransform._core.types import Shape, ValueType
from onnxtransform._scoring.binding.text import id_input

Source = Input | Constant | Text | Image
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
    """Column name to what it holds."""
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
            f"outputs={short(outputs)} is not valid.",
            "pass a tensor name, a list of different ones, or "
            "{column name: tensor name or Output}.",
        )
    return {name: Output(what) if isinstance(what, str) else _checked(what) for name, what in pairs}


def read_inputs(
    inputs: Any, needed: Mapping[str, ValueType], declared: Sequence[str]
) -> dict[str, Source]:
    """Model input to its source, for those that the user named and the outputs need."""
    if inputs is None:
        return {}
    if isinstance(inputs, Text):
        inputs = {id_input(needed): inputs}
    elif not isinstance(inputs, Mapping):
        if len(needed) != 1:
            raise SchemaError(
                f"inputs={short(inputs)} does not say which input it feeds: {listing(needed)}.",
                "pass a dict, {model input: columns}, or for text, inputs=Text(column).",
            )
        inputs = dict.fromkeys(needed, inputs)
    for name in inputs:
        if name not in declared:
            raise SchemaError(f"The model has no input {name!r}.", suggestion(name, declared))
    return {
        name: _checked(source) if isinstance(source, Source) else Input(source)
        for name, source in inputs.items()
        if name in needed
    }


def _checked(spec: T) -> T:
    for option, (kinds, words) in _OPTION_TYPES.items():
        if hasattr(spec, option) and not isinstance(getattr(spec, option), kinds):
            raise SchemaError(f"{spec!r} is not valid.", f"pass {words} for {option}.")
    return spec


def tokenizers_named(inputs: Any) -> list[Any]:
    sources = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    return [source.tokenizer for source in sources if isinstance(source, Text)]


def column_list(columns: Any) -> list[Hashable]:
    """One column or several as a list of plain labels."""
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
    """A user's ``shape=``, with None for each free axis."""
    sizes = [shape] if isinstance(shape, numbers.Integral) else shape
    if not isinstance(sizes, Sequence) or not all(
        s is None or isinstance(s, numbers.Integral) for s in sizes
    ):
        raise SchemaError(f"shape={short(shape)} is not valid.", "pass a tuple of sizes.")
    return tuple(None if size is None or size < 0 else int(size) for size in sizes)
