"""Transformers that are one matrix product, and perhaps a function of its result."""

import math
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export import scores
from onnxtransform._export.converters.last_bits import pass_on_rounding
from onnxtransform._export.converters.linear import affine, dense, doubles_of, in_float32, projected
from onnxtransform._export.converters.products import model_product, product
from onnxtransform._export.converters.scalers import in_place
from onnxtransform._export.features import Feature, as_matrix, float_type, note_sources
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.undecided import any_column

_LARGEST_ANGLE = {FLOAT32: 2.0**13, FLOAT64: 2.0**32}
"""The last bit of such an angle is worth 1e-3 in float32, and 1e-6 in float64."""


def _product(step: PipelineStep, axes: Any, mean: Any) -> str:
    """``axes`` has a row for each column of the result."""
    return product(step.add, _centred(step, mean), dense(axes).T, FLOAT64)


def _centred(step: PipelineStep, mean: Any) -> list[Feature]:
    step.export.in_float32 |= in_float32(step)
    if mean is None:
        return step.features
    return in_place([each.cast(FLOAT64) for each in step.features], [("Sub", dense(mean))])


def _along(step: PipelineStep, axes: Any, mean: Any = None) -> list[Feature]:
    return projected(step, _product(step, axes, mean), axes.shape[0])


def random_axes(step: PipelineStep) -> list[Feature]:
    return _along(step, step.estimator.components_)


def independent_components(step: PipelineStep) -> list[Feature]:
    model = step.estimator
    return _along(step, model.components_, model.mean_ if model.whiten else None)


def latent_factors(step: PipelineStep) -> list[Feature]:
    """The mean of the factors, given a row."""
    model = step.estimator
    weighted = dense(model.components_) / model.noise_variance_
    precision = np.eye(len(weighted)) + weighted @ model.components_.T
    return _along(step, np.linalg.solve(precision, weighted), model.mean_)


def latent_scores(step: PipelineStep) -> list[Feature]:
    """The transform of partial least squares. PLSSVD has weights in place of rotations."""
    model = step.estimator
    axes = model.x_rotations_ if hasattr(model, "x_rotations_") else model.x_weights_
    return _along(step, axes.T / model._x_std, model._x_mean)


def latent_regressor(step: PipelineStep) -> list[Feature]:
    model = step.estimator
    features = _centred(step, model._x_mean)
    sums = model_product(step, features, dense(model.coef_).T, FLOAT64, "centred")
    values = step.add("Add", sums, step.add.constant(model.intercept_, FLOAT64))
    return step.doubles(values, len(model.coef_), float_type(step.features))


def random_waves(step: PipelineStep) -> list[Feature]:
    """RBFSampler's cosines, by way of the sine, which ONNX Runtime has long had for doubles."""
    add, model = step.add, step.estimator
    weights, offsets = dense(model.random_weights_).T, dense(model.random_offset_)
    halves = affine(step, doubles_of(step), weights / 2, offsets / 2)
    limit = add.constant(_LARGEST_ANGLE[FLOAT32 if in_float32(step) else FLOAT64] / 2)
    reason = "a row so far out that rounding decides its cosines"
    step.guard(any_column(add, add("Greater", add("Abs", halves), limit)), reason)
    sines = add("Sin", halves)
    cosines = add("Sub", add.constant(1.0), scores.scaled(add, add("Mul", sines, sines), "Mul", 2))
    values = scores.scaled(add, cosines, "Mul", math.sqrt(2 / len(weights)))
    return projected(step, values, len(weights))


def hidden_units(step: PipelineStep) -> list[Feature]:
    model = step.estimator
    sums = affine(step, doubles_of(step), model.components_, model.intercept_hidden_)
    return projected(step, step.add.sigmoid(sums, FLOAT64), len(model.components_))


def pooled_columns(step: PipelineStep) -> list[Feature]:
    """The mean of each group of columns that FeatureAgglomeration found, summed in order."""
    add, labels = step.add, step.estimator.labels_
    rows, sums = as_matrix(add, step.features, FLOAT64), []
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for group in groups:
        own = add("Gather", rows, add.integers(group), axis=1)
        sums.append(add("Gather", add("CumSum", own, add.integers(1)), add.integers([-1]), axis=1))
    means = add("Div", add("Concat", *sums, axis=1), add.constant(np.bincount(labels), FLOAT64))
    pass_on_rounding(step, step.features, means, FLOAT64)
    note_sources(add, means, ([step.features[n] for n in group] for group in groups))
    return step.doubles(means, len(sums), float_type(step.features))
