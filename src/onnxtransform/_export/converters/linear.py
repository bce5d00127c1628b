"""Models and projections that are one matrix product, or little more."""

import math
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.products import model_product
from onnxtransform._export.explained import link_classes, link_predictions
from onnxtransform._export.features import (
    Feature,
    as_matrix,
    float_type,
    matrix_features,
)
from onnxtransform._export.functions import FUNCTIONS
from onnxtransform._export.lookups import encoded, note_categories
from onnxtransform._export.operations import Indicate, Span
from onnxtransform._export.step import Classes, Declined, PipelineStep, column_types, is_sparse
from onnxtransform._model.builder import Builder

# In a longer sum, rounding errors of our own would add too much to those of the source.
_MOST_FLOAT32_TERMS = 64


def dense(values: Any) -> Array:
    return np.asarray(values.toarray() if is_sparse(values) else values, FLOAT64)


def in_float32(step: PipelineStep) -> bool:
    """Whether the source may compute in float32, which it does if that holds all of its input."""
    types = set(column_types(step.data.sample))
    return FLOAT32 in types and np.result_type(*types) == FLOAT32


def doubles_of(step: PipelineStep) -> str:
    """The step's input as one matrix."""
    step.export.in_float32 |= in_float32(step)
    return as_matrix(step.add, step.features, FLOAT64)


def projected(step: PipelineStep, values: str, width: int) -> list[Feature]:
    """The result of a transformer that was computed in doubles."""
    step.rounds(values, step.result_types[0])
    return step.doubles(values, width, float_type(step.features))


def affine(step: PipelineStep, rows: str, weights: Any, offsets: Any) -> str:
    """``weights`` has a row for each column of the result."""
    add = step.add
    products = add("MatMul", rows, add.constant(np.atleast_2d(dense(weights)).T))
    return add("Add", products, add.constant(offsets, FLOAT64))


def weighed(step: PipelineStep, weights: Any, offsets: Any, dtype: DType = FLOAT64) -> str:
    """As ``affine``, for the own input of a linear predictor."""
    step.export.in_float32 |= in_float32(step) or dtype == FLOAT32
    add, own = step.add, FLOAT64 if len(step.features) > _MOST_FLOAT32_TERMS else dtype
    sums = model_product(step, step.features, np.atleast_2d(dense(weights)).T, own)
    sums = add("Add", sums, add.constant(offsets, own))
    return sums if own == dtype else add.cast(sums, dtype)


def linear_margins(step: PipelineStep) -> str:
    return weighed(step, step.estimator.coef_, step.estimator.intercept_)


def linear_regressor(step: PipelineStep) -> list[Feature]:
    model, width = step.estimator, len(step.result_types)
    if not step.result_types[0] == FLOAT32 == np.result_type(*(f.dtype for f in step.features)):
        return step.doubles(linear_margins(step), width, float_type(step.features))
    sums = weighed(step, model.coef_, model.intercept_, FLOAT32)
    return matrix_features(sums, width, FLOAT32, FLOAT32)


def generalized_linear(step: PipelineStep) -> list[Feature]:
    link, sums = type(step.estimator._base_loss.link).__name__, linear_margins(step)
    if link not in ("IdentityLink", "LogLink"):
        raise Declined(f"its loss has the link {link}")
    values = step.add("Exp", sums) if link == "LogLink" else sums
    results = step.doubles(values, 1, float_type(step.features))
    if link == "LogLink":
        link_predictions(step, results, sums)
    return results


def require_one_target(step: PipelineStep) -> None:
    if len(step.result_types) > 1:
        raise Declined("it has several targets", "train a model for each target")


def require_classes(step: PipelineStep) -> None:
    require_one_target(step)
    if len(step.estimator.classes_) < 2:
        raise Declined("it was fitted on one class", "train it on at least two")


def both_classes(add: Builder, second: str, dtype: DType) -> str:
    return add("Concat", add("Sub", add.constant(1, dtype), second), second, axis=1)


def offer_logarithms(step: PipelineStep, likelihoods: str) -> None:
    """Its ``predict_log_proba`` normalizes the logarithms, and so never underflows."""
    values = step.add("LogSoftmax", likelihoods, axis=1)
    step.offer("predict_log_proba", step.doubles(values, len(step.estimator.classes_), FLOAT64))


def by_margins(step: PipelineStep, margins: str, probabilities: str | None = None) -> Classes:
    """A classifier whose best margin wins. Two classes have one margin."""
    add = step.add
    if len(step.estimator.classes_) == 2:
        positions = scores.second_class_if(add, "Greater", margins, 0)
    else:
        positions = scores.best(add, margins)
    return Classes(positions, probabilities, margins, float_type(step.features))


def with_softmax(step: PipelineStep, margins: str) -> Classes:
    add = step.add
    if len(step.estimator.classes_) == 2:
        return by_margins(step, margins, scores.both_classes(add, add.sigmoid(margins, FLOAT64)))
    return by_margins(step, margins, add("Softmax", margins, axis=1))


def linear_classifier(step: PipelineStep) -> Classes:
    """Only SGDClassifier has probabilities, and it takes each class against the rest."""
    add, model, count = step.add, step.estimator, len(step.estimator.classes_)
    margins = linear_margins(step)
    if getattr(getattr(model, "_label_binarizer", None), "y_type_", "").startswith("multilabel"):
        labels = add.cast(add("Greater", margins, add.constant(0.0)), np.dtype(np.int64))
        return Classes(labels, None, margins, float_type(step.features), several=True)
    require_one_target(step)
    if not hasattr(model, "predict_proba"):
        return by_margins(step, margins)
    if model.loss == "log_loss":
        shares = add.sigmoid(margins, FLOAT64)
    else:
        clipped = add("Clip", margins, add.constant(-1.0), add.constant(1.0))
        shares = scores.scaled(add, add("Add", clipped, add.constant(1.0)), "Div", 2)
    if count == 2:
        return by_margins(step, margins, scores.both_classes(add, shares))
    return by_margins(step, margins, scores.normalized(add, shares, 1 / count))


def linear_discriminant(step: PipelineStep) -> Classes:
    """Its ``predict_log_proba`` takes the smallest normal number in place of a probability of 0."""
    add, classes = step.add, with_softmax(step, linear_margins(step))
    assert classes.probabilities
    shares, count = classes.probabilities, len(step.estimator.classes_)
    dtype = FLOAT32 if in_float32(step) and step.estimator.coef_.dtype == FLOAT32 else FLOAT64
    if dtype == FLOAT32:
        shares = add.cast(shares, dtype)
        if count == 2:
            shares = both_classes(add, scores.column(add, shares, 1), dtype)
    smallest = add.constant(np.finfo(dtype).smallest_normal, dtype)
    shares = add("Where", add("Equal", shares, add.constant(0, dtype)), smallest, shares)
    step.offer("predict_log_proba", matrix_features(add("Log", shares), count, dtype, dtype))
    return classes


def discriminant_axes(step: PipelineStep) -> list[Feature]:
    add, model, rows = step.add, step.estimator, doubles_of(step)
    if model.solver == "svd":
        rows = add("Sub", rows, add.constant(model.xbar_, FLOAT64))
    width = len(step.result_types)
    axes = add.constant(model.scalings_[:, :width], FLOAT64)
    return projected(step, add("MatMul", rows, axes), width)


def quadratic_discriminant(step: PipelineStep) -> Classes:
    add, model, rows, columns = step.add, step.estimator, doubles_of(step), []
    for mean, axes, variances, prior in zip(
        model.means_, model.rotations_, model.scalings_, model.priors_, strict=True
    ):
        centred = add("Sub", rows, add.constant(mean, FLOAT64))
        white = add("MatMul", centred, add.constant(axes * variances**-0.5, FLOAT64))
        half = scores.scaled(add, add("ReduceSumSquare", white, add.integers([1])), "Div", 2)
        peak = np.log(prior) - np.log(variances).sum() / 2
        columns.append(add("Sub", add.constant(peak, FLOAT64), half))
    likelihoods = add("Concat", *columns, axis=1)
    offer_logarithms(step, likelihoods)
    margins = add("Sub", columns[1], columns[0]) if len(columns) == 2 else likelihoods
    return by_margins(step, margins, add("Softmax", likelihoods, axis=1))


def _by_likelihoods(step: PipelineStep, logarithms: str) -> Classes:
    add, output_type = step.add, float_type(step.features)
    step.export.in_float32 |= in_float32(step)
    shares = add("Softmax", logarithms, axis=1)
    offer_logarithms(step, logarithms)
    classes = Classes(scores.best(add, logarithms), shares, None, output_type)
    return link_classes(step, classes, logarithms)


def multinomial_bayes(step: PipelineStep, with_prior: bool = True) -> Classes:
    model = step.estimator
    prior = model.class_log_prior_ if with_prior else 0
    return _by_likelihoods(step, weighed(step, model.feature_log_prob_, prior))


def complement_bayes(step: PipelineStep) -> Classes:
    return multinomial_bayes(step, with_prior=False)


def bernoulli_bayes(step: PipelineStep) -> Classes:
    model, features = step.estimator, step.features
    if model.binarize is not None:
        dtype = FLOAT32 if in_float32(step) else FLOAT64
        above = Span(float(np.nextafter(dtype.type(model.binarize), np.inf)), math.inf)
        features = [each.cast(dtype).then(Indicate(above)) for each in features]
    absent = np.log(1 - np.exp(model.feature_log_prob_))
    weights, offsets = model.feature_log_prob_ - absent, model.class_log_prior_ + absent.sum(axis=1)
    sums = model_product(step, features, dense(weights).T, FLOAT64, "changed")
    return _by_likelihoods(step, step.add("Add", sums, step.add.constant(offsets, FLOAT64)))


def categorical_bayes(step: PipelineStep) -> Classes:
    add, model = step.add, step.estimator
    total = add.constant(model.class_log_prior_, FLOAT64)
    for feature, table in zip(step.features, model.feature_log_prob_, strict=True):
        codes = list(range(table.shape[1]))
        step.export.categories.setdefault(feature.field, []).extend(codes)
        whole = feature.then(FUNCTIONS[np.trunc]) if feature.dtype.kind == "f" else feature
        found = encoded(step, whole, codes, np.vstack([table.T, table[:, 0]]), strict=True)
        note_categories(step, whole, codes)
        total = add("Add", total, as_matrix(add, found, FLOAT64))
    return _by_likelihoods(step, total)
