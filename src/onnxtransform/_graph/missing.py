"""Find how a model marks a missing value in one element of an input, if it does."""

from typing import Any, NamedTuple

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.lookups import key_count
from onnxtransform._graph.node import Node
from onnxtransform._graph.readers import Readers

# How converters write a category that was NaN, None or pd.NA in training.
_NULL_CATEGORIES = (b"nan", b"None", b"<NA>")
_CATEGORY_LISTS = ("cats_strings", "keys_strings", "classes_strings")


class MissingMarker(NamedTuple):
    node: Node
    value: Any
    """What the node takes for missing."""
    replacement: float | None = None
    """What an Imputer puts in its place."""


def missing_marker(analysis: Analysis, name: str, width: int, place: int) -> MissingMarker | None:
    """Find what marks a missing value at ``place`` in the input's rows of ``width`` elements."""
    for node, _, places, positions in Readers(analysis).of(name, width):
        for position in positions[places == place].tolist() if positions is not None else ():
            if node and (marker := _marker_of(node, position, analysis)):
                return marker
    return None


def _marker_of(node: Node, place: int, analysis: Analysis) -> MissingMarker | None:
    if node.op == "Imputer":
        floats, integers = (node.attribute(f"imputed_value_{n}", []) for n in ("floats", "int64s"))
        value = node.attribute("replaced_value_float" if floats else "replaced_value_int64", 0)
        imputed = floats or integers or [None]
        return MissingMarker(node, value, imputed[place if place < len(imputed) else 0])
    categories: list[bytes] = next(filter(None, map(node.attribute, _CATEGORY_LISTS)), [])
    if categories and finds_missing_text(node, analysis):
        return MissingMarker(node, categories[0].decode(errors="replace"))
    found = next((each for each in _NULL_CATEGORIES if each in categories), None)
    return MissingMarker(node, found.decode()) if found else None


def finds_missing_text(node: Node, analysis: Analysis) -> bool:
    """skl2onnx imputes strings by encoding the one marker, and choosing by that code."""
    return node.op == "LabelEncoder" and key_count(node) == 1 and _chooses_by(node, analysis)


def _chooses_by(node: Node, analysis: Analysis) -> bool:
    later = analysis.graph.consumers.get(node.outputs[0], ())
    return any(
        n.op == "Where" or (n.traits.passes_values_on and _chooses_by(n, analysis)) for n in later
    )
