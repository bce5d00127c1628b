"""scikit-learn's trees, forests and GradientBoosting, which compare their features as float32."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters import boosting
from onnxtransform._export.converters.kernels import outlier_labels
from onnxtransform._export.explained import link_classes, link_predictions
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import one_hot
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._export.trees import Tree, constant_tree, sum_trees, tree_writer
from onnxtransform._model.additive import PATH_LENGTH, PROBABILITY
from onnxtransform._model.trees.writer import TreeWriter

_ROUNDING = 1e-12  # an isolation forest's offset may be the very score of a training row


def _tree(estimator: Any, values: Array, first_target: int = 0) -> Tree:
    tree = estimator.tree_
    left, right = tree.children_left, tree.children_right
    features = np.where(left < 0, -1, tree.feature)
    splits = features, tree.threshold, left, right, tree.missing_go_to_left
    return Tree(*splits, values, first_target, covers=tree.weighted_n_node_samples)


def _writer(step: PipelineStep) -> TreeWriter:
    return tree_writer(step, [feature.cast(FLOAT32) for feature in step.features])


def forest(step: PipelineStep) -> Result:
    add, model = step.add, step.estimator
    members = getattr(model, "estimators_", [model])
    writer = _writer(step)
    if not is_classifier(model):
        trees = [_tree(each, each.tree_.value[:, :, 0]) for each in members]
        sums = writer.sums(trees, precise=step.feeds_others)
        return step.doubles(scores.scaled(add, sums, "Div", len(trees)), model.n_outputs_, FLOAT32)
    if model.n_outputs_ > 1:
        return _for_several_targets(step, members, writer)
    trees = [_tree(each, each.tree_.value[:, 0]) for each in members]
    positions, sums = writer.best_and_sums(trees)
    return Classes(positions, scores.scaled(add, sums, "Div", len(trees)))


def _for_several_targets(step: PipelineStep, members: Any, writer: TreeWriter) -> Classes:
    """A leaf has a row for each target, with room for the most classes that any has."""
    add, counts = step.add, np.asarray(step.estimator.n_classes_)
    used = np.arange(counts.max()) < counts[:, None]
    trees = [_tree(each, each.tree_.value[:, used]) for each in members]
    shares = scores.scaled(add, writer.sums(trees, precise=True), "Div", len(trees))
    positions = [
        add("ArgMax", add.slice(shares, end - count, end, 1), axis=1)
        for count, end in zip(counts.tolist(), counts.cumsum().tolist(), strict=True)
    ]
    classes = Classes(add("Concat", *positions, axis=1), shares, several=True)
    if (counts != 2).any():
        return classes
    seconds = add("Gather", shares, add.integers(counts.cumsum() - 1), axis=1)
    return link_classes(step, classes, seconds, PROBABILITY)


def gradient_boosting(step: PipelineStep) -> Result:
    model = step.estimator
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), FLOAT32))
    trees = [constant_tree(base)] + [
        _tree(each, model.learning_rate * each.tree_.value[:, 0], target)
        for stage in model.estimators_
        for target, each in enumerate(stage)
    ]
    trees += _nan_for_nan(trees)
    writer = _writer(step)
    if not is_classifier(model):
        return boosting.regression(step, writer, trees)
    if base.size > 1:
        return boosting.multiclass(writer, trees)
    slope = 2 if model.loss == "exponential" else 1
    return boosting.binary(writer, trees, slope, "GreaterOrEqual")


def _nan_for_nan(trees: list[Tree]) -> list[Tree]:
    """The source refuses NaN, so it must not pass for a large number."""
    tested = set(np.concatenate([tree.feature for tree in trees]).tolist()) - {-1}
    one, values = np.ones(3, int), np.array([[0], [0], [np.nan]])
    covers = np.array([1, 1, 0])
    return [
        Tree(np.array([place, -1, -1]), one * np.inf, one, 2 * one, one < 0, values, covers=covers)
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
    # The score is -2 ** (-depths / scale), which one row shows.
    row = np.zeros((1, model.n_features_in_), FLOAT32)
    depth = sum(
        t.values[e.apply(row[:, : e.n_features_in_])[0], 0]
        for t, e in zip(trees, model.estimators_, strict=True)
    )
    least = depth * np.log(-model.offset_) / np.log(-model.score_samples(row)[0])
    depths = _writer(step).sums(trees, precise=True)
    inlier = scores.second_class_if(add, "GreaterOrEqual", depths, least * (1 - _ROUNDING))
    scale = depth / -np.log(-model.score_samples(row)[0])
    scored = add("Neg", add("Exp", scores.scaled(add, depths, "Div", -scale)))
    step.offer("score_samples", step.doubles(scored, 1, FLOAT64))
    margins = add("Sub", scored, add.constant(model.offset_, FLOAT64))
    step.offer("decision_function", step.doubles(margins, 1, FLOAT64))
    labels = outlier_labels(step, inlier)
    link_predictions(step, labels, depths, PATH_LENGTH, 1 / len(trees))
    return labels


def embed_in_leaves(step: PipelineStep) -> list[Feature]:
    """RandomTreesEmbedding has a column for each leaf."""
    add, model, trees = step.add, step.estimator, []
    leaves = model.one_hot_encoder_.categories_
    for number, (each, own) in enumerate(zip(model.estimators_, leaves, strict=True)):
        codes = np.searchsorted(own, np.arange(each.tree_.node_count)).astype(float)
        trees.append(_tree(each, codes[:, None], number)._replace(covers=None))
    found = sum_trees(step, trees, [feature.cast(FLOAT32) for feature in step.features])
    found = add.cast(found, INT64)
    return [
        feature
        for number, own in enumerate(leaves)
        for feature in one_hot(add, scores.column(add, found, number), len(own))
    ]
