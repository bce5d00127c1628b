"""HistGradientBoosting, which compares its features as doubles."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.converters import boosting
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import encoded, note_categories
from onnxtransform._export.step import Declined, PipelineStep, Result
from onnxtransform._export.sums import Player
from onnxtransform._export.trees import Tree, constant_tree, tree_writer
from onnxtransform._model.trees.tree import set_bits

_LINKS = {"IdentityLink": "identity", "LogLink": "log"}


def hist_gradient_boosting(step: PipelineStep) -> Result:
    model = step.estimator
    writer = tree_writer(step, _features(step), _players(model))
    trees = [constant_tree(model._baseline_prediction)] + [
        _tree(predictor, target)
        for iteration in model._predictors
        for target, predictor in enumerate(iteration)
    ]
    link = type(model._loss.link).__name__
    if link == "LogitLink" and is_classifier(model):
        return boosting.binary(writer, trees)
    if link == "MultinomialLogit":
        return boosting.multiclass(writer, trees)
    if link not in _LINKS:
        raise Declined(f"its loss has the link {link}")
    return boosting.regression(step, writer, trees, _LINKS[link])


def _players(model: Any) -> list[Player] | None:
    if model.is_categorical_ is None:
        return None
    return [(place,) for place in np.argsort(~model.is_categorical_, kind="stable").tolist()]


def _features(step: PipelineStep) -> list[Feature]:
    """The model puts the codes of its categorical columns first. An unseen category is missing."""
    model = step.estimator
    if model.is_categorical_ is None:
        return [feature.cast(FLOAT64) for feature in step.features]
    coded, numbers = [], []
    known = iter(model._preprocessor.named_transformers_["encoder"].categories_)
    for feature, is_categorical in zip(step.features, model.is_categorical_, strict=True):
        if is_categorical:
            categories = [each for each in next(known).tolist() if each == each]
            coded += encoded(step, feature, categories, [*range(len(categories)), np.nan])
            note_categories(step, feature, categories)
        else:
            numbers.append(feature.cast(FLOAT64))
    return coded + numbers


def _tree(predictor: Any, target: int) -> Tree:
    nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
    is_leaf = nodes["is_leaf"].astype(bool)
    categorical = np.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf).tolist()
    return Tree(
        np.where(is_leaf, -1, nodes["feature_idx"]),
        nodes["num_threshold"],
        nodes["left"].astype(int),
        nodes["right"].astype(int),
        nodes["missing_go_to_left"],
        nodes["value"][:, None],
        target,
        {node: set_bits(bitsets[nodes["bitset_idx"][node]]) for node in categorical},
        nodes["count"],
    )
