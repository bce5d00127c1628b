"""Gather encoded strings by their codes, where no model behind them takes the codes themselves."""

from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.trees import elements
from onnxtransform._execution.trees.categories_step import CategoriesStep
from onnxtransform._execution.trees.feature_matrix import features_of, may_hold_categories
from onnxtransform._graph.node import Node


def match(node: Node, view: GraphView) -> CategoriesStep | None:
    (name,) = node.outputs
    features = features_of(name, view, integers=True) if may_hold_categories(name, view) else None
    # ONNX Runtime is slow with strings, but encodes integers as fast as we do.
    if features and features.categories and features.texts:
        return CategoriesStep(node, features.inputs, (name,), features)
    return None


RULE = Rule(match, ends=tuple(elements.FORMS), forms=elements.FORMS, saves="time")
