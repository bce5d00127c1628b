"""Nearest neighbours.

Which of several equally near rows scikit-learn takes depends on the order of its search, which a
graph cannot follow. So a row fails where that choice matters, and a model in whose own training
rows it matters is declined.
"""

from typing import Any, NamedTuple

import numpy as np
from onnx import helper
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters import kernels
from onnxtransform._export.converters.linear import (
    dense,
    doubles_of,
    in_float32,
    projected,
    require_one_target,
)
from onnxtransform._export.features import Feature, float_type
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result
from onnxtransform._model.builder import Builder

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}
METRICS = (*_POWERS, "minkowski", "cosine")
_SPARE, _TRIED_ROWS = 16, 2000
_TIED = {FLOAT32: 1e-6, FLOAT64: 1e-12}
"""Distances that differ by less than this share may come out in either order."""
_REACH_FLOOR = 1e-10  # what LocalOutlierFactor adds to a mean distance


class Nearest(NamedTuple):
    """Matrices with a column for each neighbour, the nearest first."""

    places: str
    distances: str


def vote(step: PipelineStep) -> Result:
    add, model = step.add, step.estimator
    targets = np.reshape(model._y, (model.n_samples_fit_, -1))
    if is_classifier(model):
        require_one_target(step)
    kinds = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    places, distances = _nearest(step, model.n_neighbors, kinds)
    if is_classifier(model):
        ballots = add.constant(np.eye(len(model.classes_)))
        values = add("Gather", ballots, add("Gather", add.integers(targets[:, 0]), places))
    else:
        values = add("Gather", add.constant(targets, FLOAT64), places)
    total = add.constant(float(model.n_neighbors))
    if model.weights == "distance":
        weights = _inverse(add, distances)
        values = add("Mul", values, add.along("Unsqueeze", weights, [2]))
        total = add("ReduceSum", weights, add.integers([1]))
    means = add("Div", add.along("ReduceSum", values, [1]), total)
    if is_classifier(model):
        return Classes(scores.best(add, means), means, None, float_type(step.features))
    return step.doubles(means, targets.shape[1], float_type(step.features))


def neighbour_graph(step: PipelineStep) -> list[Feature]:
    add, model, count = step.add, step.estimator, step.estimator.n_samples_fit_
    with_distances = model.mode == "distance"
    places, distances = _nearest(step, model.n_neighbors + with_distances, np.arange(count))
    shape = add("Concat", add("Shape", places, end=1), add.integers([count]), axis=0)
    cells = distances if with_distances else add("Expand", add.constant(1.0), add("Shape", places))
    graph = add("ScatterElements", add("Expand", add.constant(0.0), shape), places, cells, axis=1)
    return projected(step, graph, count)


def local_outliers(step: PipelineStep) -> list[Feature]:
    add, model, last = step.add, step.estimator, step.add.integers([1])
    radii, densities = dense(model._distances_fit_X_[:, model.n_neighbors_ - 1]), dense(model._lrd)
    kinds = np.unique(np.c_[radii, densities], axis=0, return_inverse=True)[1].ravel()
    places, distances = _nearest(step, model.n_neighbors_, kinds)
    reach = add("Max", distances, add("Gather", add.constant(radii), places))
    spread = add("Add", add("ReduceMean", reach, last), add.constant(_REACH_FLOOR))
    around = add("ReduceMean", add("Gather", add.constant(densities), places), last)
    is_inlier = scores.second_class_if(
        add, "LessOrEqual", add("Mul", around, spread), -model.offset_
    )
    return kernels.outlier_labels(step, is_inlier)


def _inverse(add: Builder, distances: str) -> str:
    """Neighbours at no distance at all share the whole weight."""
    is_zero = add("Equal", distances, add.constant(0.0))
    any_zero = add("Equal", scores.column(add, distances, 0), add.constant(0.0))
    return add("Where", any_zero, add.cast(is_zero, FLOAT64), add("Reciprocal", distances))


def _nearest(step: PipelineStep, count: int, kinds: Array) -> Nearest:
    """Training rows of one kind can stand in for each other."""
    add, model, rows = step.add, step.estimator, doubles_of(step)
    points, power = dense(model._fit_X), _POWERS.get(model.metric, model.p)
    window, tied = min(count + _SPARE, len(points)), _TIED[FLOAT32 if in_float32(step) else FLOAT64]
    _decline_ties(model, count, window, kinds, tied)
    if model.metric == "cosine":
        apart = add("Sub", add.constant(1.0), kernels.cosines(add, rows, points))
        distances, places = smallest(add, add("Max", apart, add.constant(0.0)), window)
    elif power == 2:  # one matrix product finds the candidates, but it blurs small distances
        rough = smallest(add, kernels.squared_distances(add, rows, points), window)[1]
        candidates = add("Gather", add.constant(points), rough)
        distances, order = smallest(add, _distances(add, rows, candidates, power), window)
        places = add("GatherElements", rough, order, axis=1)
    else:
        distances, places = smallest(
            add, _distances(add, rows, add.constant(points), power), window
        )
    if window > count:
        _guard_ties(step, Nearest(places, distances), count, kinds, tied, window < len(points))
    return Nearest(*(add.slice(each, 0, count, 1) for each in (places, distances)))


def smallest(add: Builder, values: str, count: int) -> tuple[str, str]:
    """Give each row's smallest distances in rising order, and their places."""
    ends = add.fresh("smallest"), add.fresh("places")
    node = helper.make_node("TopK", [values, add.integers([count])], ends, axis=1, largest=0)
    add.graph.node.append(node)
    return ends


def _distances(add: Builder, rows: str, points: str, power: float) -> str:
    gaps = add("Abs", add("Sub", add.along("Unsqueeze", rows, [1]), points))
    if power in (1, np.inf):
        return add.along("ReduceSum" if power == 1 else "ReduceMax", gaps, [2])
    sums = add.along("ReduceSum", add("Pow", gaps, add.constant(float(power))), [2])
    return add("Sqrt", sums) if power == 2 else add("Pow", sums, add.constant(1 / power))


def _guard_ties(
    step: PipelineStep, found: Nearest, count: int, kinds: Array, tied: float, has_more: bool
) -> None:
    """Fail if the last neighbour ties with the next row, unless all that tie are of one kind."""
    add = step.add
    edge = scores.column(add, found.distances, count - 1)
    size = add.constant(1.0) if step.estimator.metric == "cosine" else edge
    gaps = add("Abs", add("Sub", found.distances, edge))
    ties = add("LessOrEqual", gaps, scores.scaled(add, size, "Mul", tied))
    own = add("Gather", add.integers(kinds), found.places)
    other = add("And", ties, add("Not", add("Equal", own, scores.column(add, own, count - 1))))
    mixed = add.cast(add("ReduceMax", add.cast(other, FLOAT32), add.integers([1])), np.dtype(bool))
    if has_more:  # a tie that fills the window may go on beyond it
        mixed = add("Or", mixed, add("Gather", ties, add.integers([-1]), axis=1))
    reason = "a row that is equally near to training rows of which only some can be its neighbours"
    step.guard(add("And", mixed, scores.column(add, ties, count)), reason)


def _decline_ties(model: Any, count: int, window: int, kinds: Array, tied: float) -> None:
    if window == count:
        return
    rows = model._fit_X[:: -(-model.n_samples_fit_ // _TRIED_ROWS)]
    distances, places = model.kneighbors(rows, window)
    edge = distances[:, [count - 1]]
    ties = np.abs(distances - edge) <= min(tied, _TIED[FLOAT64]) * edge
    mixed = (ties & (kinds[places] != kinds[places[:, [count - 1]]])).any(axis=1)
    if (ties[:, count] & (mixed | (ties[:, -1] & (window < model.n_samples_fit_)))).any():
        raise Declined(
            "some of its training rows are equally near to several others, and only the order of "
            "scikit-learn's search decides which of those are neighbours"
        )
