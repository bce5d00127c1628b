"""scikit-learn's trees, forests and GradientBoosting, which compare their features as float32."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters import boosting
from onnxtransform._export.converters.kernels import outlier_labels
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import one_hot
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._export.trees import Tree, best_and_sums, constant_tree, sum_trees

_ROUNDING = 1e-12  # an isolation forest's offset may be the very score of a training row


def _tree(estimator: Any, values: Array, first_target: int = 0) -> Tree:
    tree = estimator.tree_
    left, right = tree.children_left, tree.children_right
    features = np.where(left < 0, -1, tree.feature)
    return Tree(
        features, tree.threshold, left, right, tree.missing_go_to_left, values, first_target
    )


def forest(step: PipelineStep) -> Result:
    add, model = step.add, step.estimator
    members = getattr(model, "estimators_", [model])
    features = [feature.cast(FLOAT32) for feature in step.features]
    if not is_classifier(model):
        trees = [_tree(each, each.tree_.value[:, :, 0]) for each in members]
        sums = sum_trees(step, trees, features, precise=step.feeds_others)
        return step.doubles(scores.scaled(add, sums, "Div", len(trees)), model.n_outputs_, FLOAT32)
    if model.n_outputs_ > 1:
        return _for_several_targets(step, members, features)
    trees = [_tree(each, each.tree_.value[:, 0]) for each in members]
    positions, sums = best_and_sums(step, trees, features)
    return Classes(positions, scores.scaled(add, sums, "Div", len(trees)))


def _for_several_targets(step: PipelineStep, members: Any, features: list[Feature]) -> Classes:
    """A leaf has a row for each target, with room for the most classes that any has."""
    add, counts = step.add, np.asarray(step.estimator.n_classes_)
    used = np.arange(counts.max()) < counts[:, None]
    trees = [_tree(each, each.tree_.value[:, used]) for each in members]
    shares = scores.scaled(add, sum_trees(step, trees, features, precise=True), "Div", len(trees))
    positions = [
        add("ArgMax", add.slice(shares, end - count, end, 1), axis=1)
        for count, end in zip(counts.tolist(), counts.cumsum().tolist(), strict=True)
    ]
    return Classes(add("Concat", *positions, axis=1), shares, several=True)


def gradient_boosting(step: PipelineStep) -> Result:
    model = step.estimator
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), FLOAT32))
    trees = [constant_tree(base)] + [
        _tree(each, model.learning_rate * each.tree_.value[:, 0], target)
        for stage in model.estimators_
        for target, each in enumerate(stage)
    ]
    trees += _nan_for_nan(trees)
    features = [feature.cast(FLOAT32) for feature in step.features]
    if not is_classifier(model):
        return boosting.regression(step, trees, features)
    if base.size > 1:
        return boosting.multiclass(step, trees, features)
    slope = 2 if model.loss == "exponential" else 1
    return boosting.binary(step, trees, features, slope, "GreaterOrEqual")


def _nan_for_nan(trees: list[Tree]) -> list[Tree]:
    """The source refuses NaN, so it must not pass for a large number."""
    tested = set(np.concatenate([tree.feature for tree in trees]).tolist()) - {-1}
    one, values = np.ones(3, int), np.array([[0], [0], [np.nan]])
    return [
        Tree(np.array([place, -1, -1]), one * np.inf, one, 2 * one, one < 0, values)
        for place in sorted(tested)
    ]


def isolation_forest(step: PipelineStep) -> list[Feature]:
    """Its label is -1 for a row whose paths are short."""
    add, model, trees = step.add, step.estimator, []
    for number, each in enumerate(model.estimators_):
        depths = model._decision_path_lengths[number] + model._average_path_length_per_tree[number]
        tree, places = _tree(each, depths[:, None] - 1), model.estimators_features_[number]
        if len(places) < model.n_features_in_:
            tree = tree._replace(feature=np.where(tree.feature < 0, -1, places[tree.feature]))
        trees.append(tree)
    features = [feature.cast(FLOAT32) for feature in step.features]
    # The score is -2 ** (-depths / scale), which one row shows.
    row = np.zeros((1, model.n_features_in_), FLOAT32)
    depth = sum(
        t.values[e.apply(row[:, : e.n_features_in_])[0], 0]
        for t, e in zip(trees, model.estimators_, strict=True)
    )
    least = depth * np.log(-model.offset_) / np.log(-model.score_samples(row)[0])
    depths = sum_trees(step, trees, features, precise=True)
    inlier = scores.second_class_if(add, "GreaterOrEqual", depths, least * (1 - _ROUNDING))
    scale = depth / -np.log(-model.score_samples(row)[0])
    scored = add("Neg", add("Exp", scores.scaled(add, depths, "Div", -scale)))
    step.offer("score_samples", step.doubles(scored, 1, FLOAT64))
    margins = add("Sub", scored, add.constant(model.offset_, FLOAT64))
    step.offer("decision_function", step.doubles(margins, 1, FLOAT64))
    return outlier_labels(step, inlier)


def embed_in_leaves(step: PipelineStep) -> list[Feature]:
    """RandomTreesEmbedding has a column for each leaf."""
    add, model, trees = step.add, step.estimator, []
    leaves = model.one_hot_encoder_.categories_
    for number, (each, own) in enumerate(zip(model.estimators_, leaves, strict=True)):
        codes = np.searchsorted(own, np.arange(each.tree_.node_count)).astype(float)
        trees.append(_tree(each, codes[:, None], number))
    found = sum_trees(step, trees, [feature.cast(FLOAT32) for feature in step.features])
    found = add.cast(found, INT64)
    return [
        feature
        for number, own in enumerate(leaves)
        for feature in one_hot(add, scores.column(add, found, number), len(own))
    ]
