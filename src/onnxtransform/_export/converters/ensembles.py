"""Estimators that combine the predictions of others."""

import functools
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.linear import (
    by_margins,
    require_one_target,
    with_softmax,
)
from onnxtransform._export.converters.neighbors import smallest
from onnxtransform._export.features import Feature, as_matrix, float_type
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result


def response(member: PipelineStep, classes: Classes, method: str) -> str:
    """What this method of a classifier gives."""
    tensor = classes.margins if method == "decision_function" else classes.probabilities
    if tensor is None or not hasattr(member.estimator, method):
        raise Declined(f"no converter gives the {method} of {member}")
    return tensor


def narrowest(step: PipelineStep, types: list[DType]) -> DType:
    return FLOAT32 if FLOAT32 in types else float_type(step.features)


def _named_members(step: PipelineStep) -> list[PipelineStep]:
    named = step.estimator.named_estimators_.items()
    return [step.inner(name, each) for name, each in named if not isinstance(each, str)]


def numbered_members(step: PipelineStep, as_array: bool = False) -> list[PipelineStep]:
    """With ``as_array``, the ensemble makes one array of its input before its members see it."""
    data = step.data.then(_as_array) if as_array else step.data
    members = enumerate(step.estimator.estimators_)
    return [step.inner(f"estimators_[{number}]", each, data=data) for number, each in members]


def _average_values(
    step: PipelineStep, results: list[list[Feature]], weights: list[float] | None
) -> list[Feature]:
    tensors = [as_matrix(step.add, features, FLOAT64) for features in results]
    output_type = narrowest(step, [features[0].given_as for features in results])
    return step.doubles(scores.average(step.add, tensors, weights), len(results[0]), output_type)


def _spread(step: PipelineStep, member: PipelineStep, columns: str) -> str:
    """A member knows the classes by their positions, and may have seen only some of them."""
    known, count = member.estimator.classes_, len(step.estimator.classes_)
    if len(known) == count:
        return columns
    return step.add("MatMul", columns, step.add.constant(np.eye(count)[known.astype(int)]))


def _ballot(step: PipelineStep, member: PipelineStep, classes: Classes) -> str:
    choices = step.add.constant(np.eye(len(member.estimator.classes_)))
    return _spread(step, member, step.add("Gather", choices, classes.positions))


def voting(step: PipelineStep) -> Result:
    model, members, weights = step.estimator, _named_members(step), None
    if model.weights is not None:
        given = zip(model.named_estimators_.values(), model.weights, strict=True)
        weights = [float(weight) for each, weight in given if not isinstance(each, str)]
    if not is_classifier(model):
        values = [member.regress() for member in members]
        step.offer("transform", [feature for features in values for feature in features])
        return _average_values(step, values, weights)
    results = [(member, member.classify()) for member in members]
    if model.voting == "soft":
        shares = [response(*each, "predict_proba") for each in results]
        output_type = narrowest(step, [classes.output_type for _, classes in results])
        answers, width = shares, len(model.classes_)
    else:
        shares, output_type = [_ballot(step, *each) for each in results], float_type(step.features)
        codes = (step.add.reshape(classes.positions, [-1, 1]) for _, classes in results)
        answers, width = [step.add.cast(each, FLOAT64) for each in codes], 1
    if model.voting == "hard" or model.flatten_transform:
        step.offer("transform", [f for each in answers for f in step.doubles(each, width, FLOAT64)])
    mean = scores.average(step.add, shares, weights)
    return Classes(scores.best(step.add, mean), mean, None, output_type)


def bagging(step: PipelineStep) -> Result:
    model, members = step.estimator, []
    for number, (each, places) in enumerate(
        zip(model.estimators_, model.estimators_features_, strict=True)
    ):
        data = step.data.then(lambda X, places=places: _as_array(X)[:, places])  # type: ignore[misc]
        inputs = [step.features[place] for place in places]
        members.append(step.inner(f"estimators_[{number}]", each, inputs=inputs, data=data))
    if not is_classifier(model):
        return _average_values(step, [member.regress() for member in members], None)
    results = [(member, member.classify()) for member in members]
    shares = [
        _spread(step, member, response(member, classes, "predict_proba"))
        if hasattr(member.estimator, "predict_proba")
        else _ballot(step, member, classes)
        for member, classes in results
    ]
    mean = scores.average(step.add, shares)
    output_type = narrowest(step, [classes.output_type for _, classes in results])
    return Classes(scores.best(step.add, mean), mean, None, output_type)


def _as_array(X: Any) -> Any:
    return X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)


def stacking(step: PipelineStep) -> Result:
    model, inputs, output_type = step.estimator, [], float_type(step.features)
    require_one_target(step)
    for member, method in zip(_named_members(step), model.stack_method_, strict=True):
        if not is_classifier(member.estimator):
            inputs += member.regress()
            continue
        classes, count = member.classify(), len(model.classes_)
        if method == "predict":
            labels = step.add.constant(member.estimator.classes_[:, None], FLOAT64)
            inputs += step.doubles(step.add("Gather", labels, classes.positions), 1, output_type)
            continue
        width = int(np.size(member.data.then(getattr(member.estimator, method)).sample[0]))
        columns = step.doubles(response(member, classes, method), width, output_type)
        inputs += columns[-1:] if count == 2 else columns
    inputs += step.features if model.passthrough else []
    data = step.data.then(model.transform, model)
    dtype = np.promote_types(
        np.result_type(*set(step.inner("", model, transforms=True).result_types)), FLOAT32
    )
    inputs = [feature.cast(dtype if dtype.kind == "f" else FLOAT64) for feature in inputs]
    step.offer("transform", inputs)
    final = step.inner("final_estimator", model.final_estimator_, inputs=inputs, data=data)
    if not is_classifier(model):
        return [feature.giving(output_type) for feature in final.regress()]
    return final.classify()._replace(output_type=output_type, outputs=None)


def boosted_votes(step: PipelineStep) -> Classes:
    """AdaBoost gives a member's weight to its class, and takes as much from all the others."""
    add, model, count = step.add, step.estimator, len(step.estimator.classes_)
    if count == 1:
        raise Declined("it has one class")
    members, ballots = numbered_members(step, as_array=True), []
    for member, weight in zip(members, model.estimator_weights_, strict=False):
        is_own = member.estimator.classes_[:, None] == model.classes_
        table = add.constant(np.where(is_own, weight, -1 / (count - 1) * weight))
        ballots.append(add("Gather", table, member.classify().positions))
    total = functools.reduce(functools.partial(add, "Add"), ballots)
    margins = scores.scaled(add, total, "Div", model.estimator_weights_.sum())
    if count == 2:
        return with_softmax(step, scores.scaled(add, scores.column(add, margins, 1), "Mul", 2))
    shares = add("Softmax", scores.scaled(add, margins, "Div", count - 1), axis=1)
    return by_margins(step, margins, shares)


def boosted_median(step: PipelineStep) -> list[Feature]:
    """AdaBoost's prediction is the weighted median of its members'."""
    add, members = step.add, numbered_members(step, as_array=True)
    results = [member.regress()[0] for member in members]
    values, places = smallest(add, as_matrix(add, results, FLOAT64), len(members))
    weights = add("Gather", add.constant(step.estimator.estimator_weights_), places)
    sums = add("CumSum", weights, add.integers(1))
    half = scores.scaled(add, scores.column(add, sums, len(members) - 1), "Mul", 0.5)
    median = add("ArgMax", add.cast(add("GreaterOrEqual", sums, half), FLOAT32), axis=1)
    output_type = narrowest(step, [feature.given_as for feature in results])
    return step.doubles(add("GatherElements", values, median, axis=1), 1, output_type)


def best_consensus(step: PipelineStep) -> list[Feature]:
    """RANSACRegressor predicts with the one model that it kept."""
    data = step.data.then(_as_array)
    return step.inner("estimator", step.estimator.estimator_, data=data).regress()


def one_regressor_per_target(step: PipelineStep) -> list[Feature]:
    results = [member.regress()[0] for member in numbered_members(step)]
    output_type = narrowest(step, [feature.given_as for feature in results])
    return [feature.giving(output_type) for feature in results]
