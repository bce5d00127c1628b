"""Nearest neighbours.

Which of several equally near rows scikit-learn takes depends on the order of its search, which a
graph cannot follow. So a row is undecided where that choice matters.
"""

import itertools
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
)
from onnxtransform._export.features import Feature, float_type
from onnxtransform._export.step import Classes, PipelineStep, Result
from onnxtransform._export.undecided import any_column, searched
from onnxtransform._model.builder import Builder

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}
METRICS = (*_POWERS, "minkowski", "cosine")
_SPARE, _MOST_SPARE = 16, 256
_CANCELLED = 16 * float(np.finfo(FLOAT64).eps)
_TIED = {FLOAT32: 1e-6, FLOAT64: 1e-12}
"""Distances that differ by less than this share may come out in either order."""
_REACH_FLOOR = 1e-10  # what LocalOutlierFactor adds to a mean distance


class Nearest(NamedTuple):
    """Matrices with a column for each neighbour, the nearest first."""

    places: str
    distances: str


def vote(step: PipelineStep) -> Result:
    add, model = step.add, step.estimator
    targets = targets_of(model)
    kinds = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    places, distances = _nearest(step, model.n_neighbors, kinds)
    values = add("Gather", add.constant(ballots_of(model)), places)
    total = add.constant(float(model.n_neighbors))
    if model.weights == "distance":
        weights = inverse_distances(add, distances, scores.column(add, distances, 0))
        values = add("Mul", values, add.along("Unsqueeze", weights, [2]))
        total = add("ReduceSum", weights, add.integers([1]))
    return elected(step, add("Div", add.along("ReduceSum", values, [1]), total))


def targets_of(model: Any) -> Array:
    return np.reshape(model._y, (model.n_samples_fit_, -1))


def _class_counts(model: Any) -> list[int]:
    return [len(each) for each in (model.classes_ if model.outputs_2d_ else [model.classes_])]


def ballots_of(model: Any) -> Array:
    """What each training row adds to the mean: its targets, or its classes one-hot."""
    if not is_classifier(model):
        return dense(targets_of(model))
    own = zip(_class_counts(model), targets_of(model).T, strict=True)
    return np.hstack([np.eye(count)[codes] for count, codes in own])


def elected(step: PipelineStep, means: str) -> Result:
    add, model, output_type = step.add, step.estimator, float_type(step.features)
    if not is_classifier(model):
        return step.doubles(means, targets_of(model).shape[1], output_type)
    if not model.outputs_2d_:
        return Classes(scores.best(add, means), means, None, output_type)
    ends = itertools.pairwise(np.cumsum([0, *_class_counts(model)]).tolist())
    best = (add("ArgMax", add.slice(means, start, stop, 1), axis=1) for start, stop in ends)
    return Classes(add("Concat", *best, axis=1), means, None, output_type, several=True)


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
    rating = add("Neg", add("Mul", around, spread))
    return kernels.outliers(step, add("Sub", rating, add.constant(model.offset_, FLOAT64)))


def inverse_distances(add: Builder, distances: str, least: str) -> str:
    """Neighbours at no distance at all share the whole weight."""
    is_zero, any_zero = (add("Equal", each, add.constant(0.0)) for each in (distances, least))
    return add("Where", any_zero, add.cast(is_zero, FLOAT64), add("Reciprocal", distances))


def power_of(model: Any) -> float:
    return float(_POWERS.get(model.metric, model.p) or 0)


def all_distances(add: Builder, rows: str, model: Any) -> str:
    """The distance from each row to each training row."""
    points = dense(model._fit_X)
    if model.metric != "cosine":
        return _distances(add, rows, add.constant(points), power_of(model))
    apart = add("Sub", add.constant(1.0), kernels.cosines(add, rows, points))
    return add("Max", apart, add.constant(0.0))


def are_tied(step: PipelineStep, add: Builder, rows: str, distances: str, edge: str) -> str:
    """Whether the source's rounding may put a distance on either side of the edge."""
    model, tied = step.estimator, _TIED[FLOAT32 if in_float32(step) else FLOAT64]
    size = add.constant(1.0) if model.metric == "cosine" else edge
    gaps = add("Abs", add("Sub", distances, edge))
    ties = add("LessOrEqual", gaps, scores.scaled(add, size, "Mul", tied))
    if model._fit_method != "brute" or model.metric == "cosine" or power_of(model) != 2:
        return ties
    # It takes the squares of distances from a matrix product, in which the rows' lengths cancel.
    noise = scores.scaled(add, add("ReduceSumSquare", rows, add.integers([1])), "Mul", _CANCELLED)
    return add("Or", ties, add("LessOrEqual", add("Mul", gaps, add("Add", distances, edge)), noise))


def _nearest(step: PipelineStep, count: int, kinds: Array) -> Nearest:
    """Training rows of one kind can stand in for each other."""
    model, rows = step.estimator, doubles_of(step)
    window = min(count + _spare(model, kinds), model.n_samples_fit_)

    def search(add: Builder, rows: str) -> tuple[Nearest, str]:
        found = _candidates(add, rows, model, window)
        return found, _undecided(step, add, rows, found, count, kinds, window)

    if window == count:
        return _candidates(step.add, rows, model, window)
    reason = "a row that is equally near to training rows of which only some can be its neighbours"
    found = searched(step, search, rows, reason, model._fit_X)
    return Nearest(*(step.add.slice(each, 0, count, 1) for each in found))


def _spare(model: Any, kinds: Array) -> int:
    """How many further rows to look at, so that a tie among the copies of one row is seen whole."""
    copies = np.unique(np.c_[dense(model._fit_X), kinds], axis=0, return_counts=True)[1].max()
    return int(min(_SPARE + 2 * (copies - 1), _MOST_SPARE))


def _candidates(add: Builder, rows: str, model: Any, count: int) -> Nearest:
    if model.metric == "cosine" or power_of(model) != 2:
        return Nearest(*reversed(smallest(add, all_distances(add, rows, model), count)))
    # One matrix product finds the candidates, but it blurs small distances.
    points = dense(model._fit_X)
    rough = smallest(add, kernels.remoteness(add, rows, points), count)[1]
    candidates = add("Gather", add.constant(points), rough)
    distances, order = smallest(add, _distances(add, rows, candidates, 2), count)
    return Nearest(add("GatherElements", rough, order, axis=1), distances)


def smallest(add: Builder, values: str, count: int) -> tuple[str, str]:
    """Give each row's smallest distances in rising order, and their places."""
    ends = add.fresh("smallest"), add.fresh("places")
    node = helper.make_node("TopK", [values, add.integers([count])], ends, axis=1, largest=0)
    add.graph.node.append(node)
    return ends


def _distances(add: Builder, rows: str, points: str, power: float) -> str:
    gaps = add("Sub", add.along("Unsqueeze", rows, [1]), points)
    if power == 2:
        return add("Sqrt", add.along("ReduceSum", add("Mul", gaps, gaps), [2]))
    gaps = add("Abs", gaps)
    if power in (1, np.inf):
        return add.along("ReduceSum" if power == 1 else "ReduceMax", gaps, [2])
    sums = add.along("ReduceSum", add("Pow", gaps, add.constant(float(power))), [2])
    return add("Pow", sums, add.constant(1 / power))


def _undecided(
    step: PipelineStep,
    add: Builder,
    rows: str,
    found: Nearest,
    count: int,
    kinds: Array,
    window: int,
) -> str:
    """Whether the last neighbour ties with the next row, and those that tie differ in kind."""
    model, distances = step.estimator, found.distances
    edge = scores.column(add, distances, count - 1)
    ties = are_tied(step, add, rows, distances, edge)
    own = add("Gather", add.integers(kinds), found.places)
    others = add("Not", add("Equal", own, scores.column(add, own, count - 1)))
    mixed = any_column(add, add("And", ties, others))
    if window < model.n_samples_fit_:  # a tie that fills the window may go on beyond it
        mixed = add("Or", mixed, scores.column(add, ties, window - 1))
    undecided = add("And", mixed, scores.column(add, ties, count))
    if getattr(model, "weights", None) != "distance" or model._fit_method == "brute":
        return undecided
    # Beside a neighbour at no distance, the farther ones have no weight.
    is_zero, reaches = (
        add(test, each, add.constant(0.0))
        for test, each in (("Equal", scores.column(add, distances, 0)), ("Greater", edge))
    )
    return add("And", undecided, add("Not", add("And", is_zero, reaches)))
