"""Find how a model marks a missing value in one element of an input, if it does."""

import math
from typing import Any, NamedTuple

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node
from onnxtransform._graph.shapes import small_constant

# How converters write a category that was NaN, None or pd.NA in training.
_NULL_CATEGORIES = (b"nan", b"None", b"<NA>")
_CATEGORY_LISTS = ("cats_strings", "keys_strings", "classes_strings")


class MissingMarker(NamedTuple):
    node: Node
    value: Any
    """What the node takes for missing."""
    replacement: float | None = None
    """What an Imputer puts in its place."""


def missing_marker(analysis: Analysis, name: str, place: int) -> MissingMarker | None:
    """Follow the element at ``place`` in each row, through nodes that only move it."""
    pending, seen = [(name, place)], set[tuple[str, int]]()
    while pending:
        name, place = pending.pop()
        for node in analysis.graph.consumers.get(name, ()):
            if marker := _marker_of(node, place, analysis):
                return marker
            new = {(node.outputs[0], each) for each in _moved(node, name, place, analysis)} - seen
            seen.update(new)
            pending += new
    return None


def _marker_of(node: Node, place: int, analysis: Analysis) -> MissingMarker | None:
    if node.op == "Imputer":
        floats, integers = (node.attribute(f"imputed_value_{n}", []) for n in ("floats", "int64s"))
        value = node.attribute("replaced_value_float" if floats else "replaced_value_int64", 0)
        imputed = floats or integers or [None]
        return MissingMarker(node, value, imputed[place if place < len(imputed) else 0])
    categories: list[bytes] = next(filter(None, map(node.attribute, _CATEGORY_LISTS)), [])
    # skl2onnx imputes strings by encoding the one marker, and choosing by that code.
    if node.op == "LabelEncoder" and len(categories) == 1 and _chooses_by(node, analysis):
        return MissingMarker(node, categories[0].decode(errors="replace"))
    found = next((each for each in _NULL_CATEGORIES if each in categories), None)
    return MissingMarker(node, found.decode()) if found else None


def _chooses_by(node: Node, analysis: Analysis) -> bool:
    later = analysis.graph.consumers.get(node.outputs[0], ())
    return any(
        n.op == "Where" or (n.traits.passes_values_on and _chooses_by(n, analysis)) for n in later
    )


def _moved(node: Node, name: str, place: int, analysis: Analysis) -> list[int]:
    """The element's places in the node's result."""
    if node.traits.passes_values_on and node.input(0) == name:
        return [place]
    if node.op == "Concat" and node.attribute("axis") in (1, -1):
        widths = [_width(each, analysis) for each in node.inputs[: node.inputs.index(name)]]
        return [place + sum(widths)] if all(widths) else []
    picks = node.op == "ArrayFeatureExtractor" or (
        node.op == "Gather" and node.attribute("axis") in (1, -1)
    )
    given = analysis.graph.initializers.get(node.input(1)) if picks else None
    indices = None if given is None else small_constant(given)
    return [] if indices is None else [i for i, each in enumerate(indices.flat) if each == place]


def _width(name: str, analysis: Analysis) -> int:
    """0 if it is unknown."""
    kind = analysis.types.get(name)
    axes = kind.tensor_type.shape.dim if kind else []
    return math.prod(each.dim_value for each in axes[1:]) if axes else 0
