"""Estimators that adjust a classifier's probabilities, or the threshold for its label."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters.ensembles import narrowest, response
from onnxtransform._export.explained import link_classes
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.step import Classes, Declined, PipelineStep
from onnxtransform._export.trees import count_edges

_LEAST_PROBABILITY = 1e-12  # what temperature scaling adds before it takes the logarithm


def calibrated(step: PipelineStep) -> Classes:
    model, parts, types = step.estimator, [], []
    for number, pair in enumerate(model.calibrated_classifiers_):
        member = step.inner(f"calibrated_classifiers_[{number}]", pair.estimator)
        if len(pair.estimator.classes_) != len(model.classes_):
            raise Declined("one of its folds lacks a class")
        classes = member.classify()
        parts.append(_calibrate(step, member, classes, pair))
        # Behind a linear model, the result has the type of the input, as in skl2onnx.
        types += [] if hasattr(pair.estimator, "coef_") else [classes.output_type]
    mean = scores.average(step.add, parts)
    return Classes(scores.best(step.add, mean), mean, None, narrowest(step, types))


def _calibrate(step: PipelineStep, member: PipelineStep, classes: Classes, pair: Any) -> str:
    add, count = step.add, len(step.estimator.classes_)
    has_margins = hasattr(member.estimator, "decision_function")
    given = response(member, classes, "decision_function" if has_margins else "predict_proba")
    if pair.method == "temperature":
        if not has_margins:
            given = add("Log", add("Add", given, add.constant(_LEAST_PROBABILITY)))
        elif count == 2:
            given = add("Concat", add("Neg", given), given, axis=1)
        logits = scores.scaled(add, given, "Mul", pair.calibrators[0].beta_)
        shares = add("Softmax", logits, axis=1)
        if count == 2:
            logits = add("Sub", scores.column(add, logits, 1), scores.column(add, logits, 0))
        link_classes(step, Classes("", shares), logits)
        return shares
    if count == 2 and not has_margins:
        given = scores.column(add, given, 1)
    if pair.method == "sigmoid":
        slopes, offsets = np.transpose([(each.a_, each.b_) for each in pair.calibrators])
        logits = add(
            "Add",
            add("Mul", given, add.constant(-slopes, FLOAT64)),
            add.constant(-offsets, FLOAT64),
        )
        shares = add.sigmoid(logits, FLOAT64)
        if count == 2:
            both = scores.both_classes(add, shares)
            link_classes(step, Classes("", both), logits)
            return both
    else:
        features = step.doubles(given, len(pair.calibrators), FLOAT64)
        columns = [
            interpolated(step, f.cast(c.X_thresholds_.dtype), c.X_thresholds_, c.y_thresholds_)
            for f, c in zip(features, pair.calibrators, strict=True)
        ]
        shares = add("Concat", *columns, axis=1)
    return (
        scores.both_classes(add, shares)
        if count == 2
        else scores.normalized(add, shares, 1 / count)
    )


def interpolated(step: PipelineStep, feature: Feature, xs: Array, ys: Array) -> str:
    """Compute ``np.interp`` in doubles."""
    add, xs, ys = step.add, xs.astype(FLOAT64), ys.astype(FLOAT64)
    piece = add.cast(count_edges(step, [feature], [xs]), np.dtype(np.int64))
    slopes = np.divide(np.diff(ys), np.diff(xs), np.zeros(len(xs) - 1), where=np.diff(xs) > 0)
    slope, start, height = (
        add("Gather", add.constant(table, FLOAT64), piece)
        for table in ([0, *slopes, 0, 0], [xs[0], *xs, 0], [ys[0], *ys, 0])
    )
    run = add("Sub", as_matrix(add, [feature], FLOAT64), start)
    return add("Add", add("Mul", slope, run), height)


def with_threshold(step: PipelineStep) -> Classes:
    add, model = step.add, step.estimator
    member = step.inner("estimator", getattr(model, "estimator_", model.estimator))
    classes, method = member.classify(), model.response_method
    if method == "auto":
        has_probabilities = hasattr(member.estimator, "predict_proba")
        method = "predict_proba" if has_probabilities else "decision_function"
    if hasattr(model, "best_threshold_"):
        threshold, positive = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        threshold, positive = model.threshold, model.pos_label
    if threshold == "auto":
        threshold = 0.5 if method == "predict_proba" else 0
    place = int(positive is None or positive == model.classes_[1])
    score = response(member, classes, method)
    if method == "predict_proba":
        score = scores.column(add, score, place)
    elif not place:
        score = add("Neg", score)
    positions = scores.second_class_if(add, "GreaterOrEqual" if place else "Less", score, threshold)
    return classes._replace(positions=positions, outputs=None)
