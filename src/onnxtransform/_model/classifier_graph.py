"""What a classifier's graph says about its classes and its scores."""

import itertools
from collections.abc import Iterator
from typing import Any

import onnx

from onnxtransform._model import graph as g
from onnxtransform._model.model import Model

_PASSES_ON = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap"}
_GIVES_PROBABILITIES = {"Softmax", "Sigmoid", "Normalizer", "TreeEnsembleClassifier"}
_GIVES_LOGITS = {"MatMul", "Gemm", "Conv", "LogSoftmax", "GlobalAveragePool"}
_CLASS_LISTS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _upstream(graph: onnx.GraphProto, name: str) -> Iterator[onnx.NodeProto]:
    """The nodes that only pass ``name`` on, or add a bias, and last the one that computes it."""
    made_by, constants = g.producers(graph.node), g.constant_names(graph)
    while node := made_by.get(name):
        yield node
        varying = [each for each in node.input if each not in constants]
        if node.op_type not in _PASSES_ON and (node.op_type != "Add" or len(varying) != 1):
            return
        name = varying[0] if node.op_type == "Add" else node.input[0]


def score_kind(graph: onnx.GraphProto, name: str) -> str | None:
    """'proba' or 'logits', if the operator that ends the model or the output's name says so."""
    operators = {node.op_type for node in _upstream(graph, name)}
    if operators & _GIVES_PROBABILITIES and "Add" not in operators:
        return "proba"
    if operators & _GIVES_LOGITS or "logit" in name.lower():
        return "logits"
    return "proba" if "prob" in name.lower() else None


def class_labels(model: Model, outputs: list[str]) -> list[Any] | None:
    """The classes in the order of the scores, if the nodes behind these outputs list them."""
    graph = model.proto.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in (node for name in outputs for node in _upstream(graph, name)):
        for attribute in _CLASS_LISTS:
            if labels := g.attribute(node, attribute):
                return [each.decode() if isinstance(each, bytes) else each for each in labels]
        # skl2onnx looks the best score's position up in a constant.
        if node.op_type == "ArrayFeatureExtractor" and (table := tensors.get(node.input[0])):
            return list(model.read(table).ravel().tolist())
    return None


def gives_margins(graph: onnx.GraphProto) -> bool:
    """Whether it is a linear or support vector classifier that nothing turns into probabilities."""
    raw = any(
        node.op_type in ("LinearClassifier", "SVMClassifier")
        and g.attribute(node, "post_transform", b"NONE") == b"NONE"
        and not g.attribute(node, "prob_a")
        for node in graph.node
    )
    later = itertools.dropwhile(lambda node: not node.op_type.endswith("Classifier"), graph.node)
    return raw and not any(node.op_type in {*_GIVES_PROBABILITIES, "Exp", "Clip"} for node in later)
