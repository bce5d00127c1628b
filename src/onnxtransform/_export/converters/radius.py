"""The models whose neighbours are all training rows within a radius."""

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.converters import neighbors
from onnxtransform._export.converters.linear import doubles_of
from onnxtransform._export.step import Declined, PipelineStep, Result
from onnxtransform._export.undecided import any_column, searched
from onnxtransform._model.builder import Builder


def vote_within_radius(step: PipelineStep) -> Result:
    add, model, last = step.add, step.estimator, step.add.integers([1])

    def search(add: Builder, rows: str) -> tuple[str, str]:
        distances, radius = neighbors.all_distances(add, rows, model), float(model.radius)
        ties = neighbors.are_tied(step, add, rows, distances, add.constant(radius))
        return distances, any_column(add, ties)

    reason = "a row whose distance from a training row is the radius itself"
    distances = searched(step, search, doubles_of(step), reason, model._fit_X)
    within = add("LessOrEqual", distances, add.constant(float(model.radius)))
    weights = add.cast(within, FLOAT64)
    if model.weights == "distance":
        least = add("ReduceMin", distances, last)
        weights = add("Mul", weights, neighbors.inverse_distances(add, distances, least))
    total = add("ReduceSum", weights, last)
    means = add("Div", add("MatMul", weights, add.constant(neighbors.ballots_of(model))), total)
    is_alone = add("Equal", total, add.constant(0.0))
    if is_classifier(model) and model.outlier_label_ is not None:
        means = add("Where", is_alone, add.constant(_outlier_ballot(step)), means)
    # A regressor gives NaN for such a row, but makes an arbitrary integer of it if y had integers.
    elif is_classifier(model) or model._y.dtype.kind != "f":
        step.guard(is_alone, "a row that has no training row within the radius")
    return neighbors.elected(step, means)


def _outlier_ballot(step: PipelineStep) -> list[float]:
    model = step.estimator
    classes = model.classes_ if model.outputs_2d_ else [model.classes_]
    own = [each == label for each, label in zip(classes, model.outlier_label_, strict=True)]
    if not all(np.any(each) for each in own):
        raise Declined(
            "its outlier_label is none of its classes", "train with outlier_label='most_frequent'"
        )
    return list(np.concatenate(own).astype(FLOAT64))
