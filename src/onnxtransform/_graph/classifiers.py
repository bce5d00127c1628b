"""What a classifier's graph says about its classes and its scores."""

import itertools
from collections.abc import Iterator
from typing import Any

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

CLASS_LISTS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


def class_list(node: Node) -> list[bytes] | list[int]:
    """The labels of a tree or linear classifier."""
    return next(filter(None, map(node.attribute, CLASS_LISTS)), [])


def target_count(node: Node) -> int:
    return len(class_list(node)) if node.traits.classifies else node.attribute("n_targets", 0)


def _back_to_producer(graph: Graph, name: str) -> Iterator[Node]:
    """The nodes that pass ``name`` on or add a bias to it, and last the one that computes it."""
    while node := graph.producers.get(name):
        yield node
        varying = [each for each in node.inputs if each not in graph.stored]
        if not node.traits.passes_values_on and (node.op != "Add" or len(varying) != 1):
            return
        name = varying[0] if node.op == "Add" else node.input(0)


def score_kind(graph: Graph, name: str) -> str | None:
    """'proba' or 'logits', if the operator that ends the model or the output's name says so."""
    nodes = list(_back_to_producer(graph, name))
    given = {node.traits.gives for node in nodes}
    if "proba" in given and not any(node.op == "Add" for node in nodes):
        return "proba"
    if "logits" in given or "logit" in name.lower():
        return "logits"
    return "proba" if "prob" in name.lower() else None


def class_labels(graph: Graph, outputs: list[str]) -> list[Any] | None:
    """The classes in the order of the scores, if the nodes behind these outputs list them."""
    for node in (node for name in outputs for node in _back_to_producer(graph, name)):
        if labels := class_list(node):
            return [each.decode() if isinstance(each, bytes) else each for each in labels]
        # skl2onnx looks the best score's position up in a constant.
        if node.op == "ArrayFeatureExtractor" and (table := graph.initializers.get(node.input(0))):
            return list(graph.model.read(table).ravel().tolist())
    return None


def gives_margins(graph: Graph) -> bool:
    """Whether it is a linear or support vector classifier that nothing turns into probabilities."""
    raw = any(
        node.op in ("LinearClassifier", "SVMClassifier")
        and node.attribute("post_transform", b"NONE") == b"NONE"
        and not node.attribute("prob_a")
        for node in graph.nodes
    )
    later = itertools.dropwhile(lambda node: not node.traits.classifies, graph.nodes)
    return raw and not any(n.traits.gives == "proba" or n.op in ("Exp", "Clip") for n in later)
