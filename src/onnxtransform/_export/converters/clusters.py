"""Models that rate a row by its distances from a few centres."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters import kernels
from onnxtransform._export.converters.likelihoods import guard_noise
from onnxtransform._export.converters.linear import (
    dense,
    doubles_of,
    in_float32,
    offer_logarithms,
    projected,
    with_softmax,
)
from onnxtransform._export.converters.neighbors import smallest
from onnxtransform._export.features import Feature, matrix_features
from onnxtransform._export.step import Classes, Declined, PipelineStep
from onnxtransform._export.undecided import searched
from onnxtransform._model.builder import Builder

_CANCELLED = 4 * float(np.finfo(FLOAT32).eps)


def _centres(model: Any) -> Array:
    centres = getattr(model, "subcluster_centers_", getattr(model, "cluster_centers_", ()))
    if not np.shape(centres)[0]:
        raise Declined("it found no centres")
    return dense(centres)


def distances_to_centres(step: PipelineStep) -> list[Feature]:
    centres = _centres(step.estimator)
    squares = kernels.squared_distances(step.add, doubles_of(step), centres)
    return projected(step, step.add("Sqrt", squares), len(centres))


def nearest_cluster(step: PipelineStep) -> list[Feature]:
    add, centres = step.add, _centres(step.estimator)
    labels = getattr(step.estimator, "subcluster_labels_", np.arange(len(centres)))
    found = add("Gather", add.integers(labels), _nearest_centre(step, centres))
    return matrix_features(found, 1, INT64, INT64)


def _nearest_centre(step: PipelineStep, centres: Array) -> str:
    """The very sum that scikit-learn ranks by, so that an exact tie goes to the same centre."""
    lengths, is_k_means = (centres**2).sum(axis=1), hasattr(step.estimator, "inertia_")

    def sums(add: Builder, rows: str) -> str:
        products = add("MatMul", rows, add.constant(-2 * centres.T))
        if not is_k_means:  # which alone leaves out the row's own length
            products = add("Add", add("ReduceSumSquare", rows, add.integers([1])), products)
        return add("Add", products, add.constant(lengths))

    def search(add: Builder, rows: str) -> tuple[str, str]:
        least, places = smallest(add, sums(add, rows), 2)
        lead = add("Sub", scores.column(add, least, 1), scores.column(add, least, 0))
        longest = add("ReduceMax", add("Gather", add.constant(lengths), places), add.integers([1]))
        products = add("Mul", longest, add("ReduceSumSquare", rows, add.integers([1])))
        noise = scores.scaled(add, add("Add", longest, add("Sqrt", products)), "Mul", _CANCELLED)
        return scores.column(add, places, 0), add("LessOrEqual", lead, noise)

    # Only k-means sums in float32, where its rounding decides for a row near a border.
    if len(centres) > 1 and in_float32(step) and is_k_means:
        reason = "a row that is equally near to two centres, as far as float32 can tell"
        return searched(step, search, doubles_of(step), reason, centres)
    return step.add("ArgMin", sums(step.add, doubles_of(step)), axis=1)


def nearest_centroid(step: PipelineStep) -> Classes:
    """Its scores scale each column. With even priors its labels do not, and so may disagree."""
    add, model, centres = step.add, step.estimator, dense(step.estimator.centroids_)
    spreads = np.where(model.within_class_std_dev_ != 0, dense(model.within_class_std_dev_), 1)
    rows = add("Div", doubles_of(step), add.constant(spreads))
    squares = kernels.squared_distances(add, rows, centres / spreads)
    margins = add("Sub", add.constant(2 * np.log(model.class_prior_), FLOAT64), squares)
    guard_noise(step, margins, FLOAT64)
    offer_logarithms(step, margins)
    if len(centres) == 2:
        margins = add("Sub", scores.column(add, margins, 1), scores.column(add, margins, 0))
    classes = with_softmax(step, margins)
    if np.isclose(model.class_prior_, 1 / len(centres)).all():
        return classes._replace(positions=add.reshape(_nearest_centre(step, centres), [-1]))
    return classes


def mixture(step: PipelineStep) -> list[Feature]:
    """A component's weighted log density is its peak, less half a squared whitened distance."""
    add, model, rows, last = step.add, step.estimator, doubles_of(step), step.add.integers([1])
    peaks, columns = np.diag(model._estimate_weighted_log_prob(dense(model.means_))), []
    for number, mean in enumerate(model.means_):
        factors = model.precisions_cholesky_
        factor = dense(factors if model.covariance_type == "tied" else factors[number])
        centred = add("Sub", rows, add.constant(mean, FLOAT64))
        white = add("MatMul" if factor.ndim == 2 else "Mul", centred, add.constant(factor))
        columns.append(add("ReduceSumSquare", white, last))
    halves = scores.scaled(add, add("Concat", *columns, axis=1), "Mul", 0.5)
    logarithms = add("Sub", add.constant(peaks, FLOAT64), halves)
    most = add("ReduceMax", logarithms, last)
    shares = add("Exp", add("Sub", logarithms, most))
    total = add("ReduceSum", shares, last)
    step.offer("predict_proba", step.doubles(add("Div", shares, total), len(peaks), FLOAT64))
    step.offer("score_samples", step.doubles(add("Add", add("Log", total), most), 1, FLOAT64))
    return matrix_features(add("ArgMax", logarithms, axis=1), 1, INT64, INT64)


def envelope(step: PipelineStep) -> list[Feature]:
    """EllipticEnvelope rates a row by its squared Mahalanobis distance."""
    add, model = step.add, step.estimator
    centred = add("Sub", doubles_of(step), add.constant(model.location_, FLOAT64))
    weighted = add("MatMul", centred, add.constant(model.get_precision(), FLOAT64))
    squares = add("ReduceSum", add("Mul", weighted, centred), add.integers([1]))
    return kernels.outliers(step, add("Sub", add.constant(-model.offset_, FLOAT64), squares))
