"""Fold categorical features into the linear model or the matrix multiplication behind them."""

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.rule import Form, GraphView, Rule
from onnxtransform._execution.trees import elements
from onnxtransform._execution.trees.classes import classes_of
from onnxtransform._execution.trees.feature_matrix import features_of, may_hold_categories
from onnxtransform._execution.trees.features import Category
from onnxtransform._execution.trees.linear_step import FoldedLinear
from onnxtransform._graph.classifiers import CLASS_LISTS
from onnxtransform._graph.node import Node

_TRANSFORMS = {b"NONE": "NONE", b"LOGISTIC": "EXACT_LOGISTIC", b"SOFTMAX": "SOFTMAX"}
# A matrix multiplication does each term this much faster, once it has enough targets.
_FEW_TARGETS, _MATRIX_SPEEDUP = 16, 24
_MOST_WEIGHT_BYTES = 2**21


def match(node: Node, view: GraphView) -> FoldedLinear | None:
    if not may_hold_categories(node.inputs[0], view) or (model := _model(node, view)) is None:
        return None
    (weights, intercepts), features = model, features_of(node.inputs[0], view)
    width, targets = weights.shape
    if not features or not features.categories or features.shape != (width,):
        return None
    terms = len(features.numbers) + len(features.categories)
    cells = targets * sum(each.vocabulary.size for each in features.categories)
    if (
        targets > _FEW_TARGETS and terms * _MATRIX_SPEEDUP > width
    ) or 8 * cells > _MOST_WEIGHT_BYTES * 4:
        return None
    classes = classes_of(node)
    transform = _TRANSFORMS.get(node.attribute("post_transform", b"NONE"))
    # ONNX Runtime has special cases for a single score, and those stay with it.
    if node.traits.classifies and (classes is None or len(classes) != targets or targets == 1):
        return None
    if not transform or (classes is None and transform != "NONE"):
        return None
    if weights.dtype != features.dtype or not np.isfinite(weights).all():
        return None
    labels = "none" if classes is None else "best"
    return FoldedLinear(
        node=node,
        inputs=features.inputs,
        outputs=node.outputs,
        dtype=features.dtype,
        features=features,
        targets=targets,
        scoring=_native.Scoring(labels, transform, intercepts, 1, -0.0, False),
        classes=classes,
        coefficients=weights[list(features.numbers)],
        tables=[_folded(category, weights) for category in features.categories],
    )


def _model(node: Node, view: GraphView) -> tuple[Array, list[float]] | None:
    """The weights, with a row for each feature, and an intercept for each target."""
    if node.op == "MatMul":
        weights = view.array(node.inputs[1], _MOST_WEIGHT_BYTES)
        fits = weights is not None and weights.ndim == 2 and weights.size > 0
        return (weights, []) if fits and weights is not None else None
    coefficients, intercepts = node.attribute("coefficients", []), node.attribute("intercepts", [])
    targets = len(intercepts) if node.traits.classifies else node.attribute("targets", 1)
    if (
        targets < 1
        or not coefficients
        or len(coefficients) % targets
        or len(intercepts) not in (0, targets)
    ):
        return None
    return np.array(coefficients, FLOAT32).reshape(targets, -1).T, intercepts


def _folded(category: Category, weights: Array) -> Array:
    values, size = category.values.astype(np.float64), category.vocabulary.size
    with np.errstate(all="ignore"):
        shares = [np.bincount(category.codes, values * w[category.places], size) for w in weights.T]
        return np.array(shares, weights.dtype)


_LINEAR = ("coefficients", "intercepts", "post_transform")
_FORMS = {
    # ONNX Runtime makes no use of multi_class.
    "LinearClassifier": Form(1, 1, 1, (*_LINEAR, *CLASS_LISTS, "multi_class"), outputs=2),
    "LinearRegressor": Form(1, 1, 1, (*_LINEAR, "targets")),
    "MatMul": Form(1, 13, 2),
}

RULE = Rule(match, ends=tuple(_FORMS), forms={**elements.FORMS, **_FORMS}, saves="time")
