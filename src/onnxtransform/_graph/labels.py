"""How a classifier's graph gets its label from its scores."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.shapes import small_constant

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Sign": np.sign,
    "Where": np.where,
}
_PROBES = np.array([-1e9, -1e-9, 1e-9, 1e9])
_MOST_NODES = 16


class LabelRule(NamedTuple):
    least_wins: bool = False
    """The scores are distances, as in k-means."""
    by_vote: bool = False
    """Whether a vote decides, as in a support vector machine. It need not agree with the scores."""
    by_threshold: bool = False


def label_rule(graph: Graph, label: str, scores: str) -> LabelRule:
    own = {*graph.upstream([label])} - {*graph.upstream([scores])}
    in_order = _sources(graph, scores, "Sqrt")
    return LabelRule(
        least_wins=any(node.op == "ArgMin" and node.input(0) in in_order for node in own),
        by_vote=any(node.op == "SVMClassifier" for node in graph.nodes),
        by_threshold=any(node.op in (*_COMPARISONS, "Binarizer") for node in own),
    )


def _sources(graph: Graph, name: str, *also_through: str) -> set[str]:
    """The tensor, and those whose values are only passed on to it."""
    found = {name}
    while (node := graph.producers.get(name)) and (
        node.traits.passes_values_on or node.op in also_through
    ):
        found.add(name := node.input(0))
    return found


def classes_by_sign(graph: Graph, label: str, scores: str) -> list[int] | None:
    """The labels of a negative and of a positive score, if the score's sign alone decides.

    That is how outlier detectors are exported. Their score is a margin, whatever its range.
    """
    same = _sources(graph, scores)

    def evaluate(name: str, depth: int) -> Array | None:
        if name in same:
            return _PROBES
        if name in graph.initializers:
            value = small_constant(graph.initializers[name])
            return value.astype(float).ravel() if value is not None and value.size == 1 else None
        if depth > _MOST_NODES or not (node := graph.producers.get(name)):
            return None
        if node.traits.passes_values_on:
            return evaluate(node.input(0), depth + 1)
        if node.op not in _ELEMENTWISE:
            return None
        operands = [evaluate(each, depth + len(node.inputs)) for each in node.inputs]
        known = all(each is not None for each in operands)
        return np.asarray(_ELEMENTWISE[node.op](*operands), float) if known else None

    found = evaluate(label, 0)
    if found is None or found.shape != _PROBES.shape or np.any(found % 1):
        return None
    lowest, low, high, highest = map(int, found)
    return [low, high] if lowest == low != high == highest else None
