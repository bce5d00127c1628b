"""Estimators that combine the predictions of others."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._estimators.export import scores
from onnxtransform._estimators.export.features import Feature, as_matrix, float_type
from onnxtransform._estimators.export.step import Classes, Declined, Result, Step


def response(member: Step, classes: Classes, method: str) -> str:
    """What this method of a classifier gives."""
    tensor = classes.margins if method == "decision_function" else classes.probabilities
    if tensor is None or not hasattr(member.estimator, method):
        raise Declined(f"no converter gives the {method} of {member}")
    return tensor


def narrowest(step: Step, types: list[DType]) -> DType:
    return FLOAT32 if FLOAT32 in types else float_type(step.features)


def _named_members(step: Step) -> list[Step]:
    named = step.estimator.named_estimators_.items()
    return [step.inner(name, each) for name, each in named if not isinstance(each, str)]


def _average_values(step: Step, members: list[Step], weights: list[float] | None) -> list[Feature]:
    results = [member.regress() for member in members]
    tensors = [as_matrix(step.add, features, FLOAT64) for features in results]
    output_type = narrowest(step, [features[0].given_as for features in results])
    return step.doubles(scores.average(step.add, tensors, weights), len(results[0]), output_type)


def _require_one_target(step: Step) -> None:
    if len(step.result_types) > 1:
        raise Declined("it has several targets")


def _spread(step: Step, member: Step, columns: str) -> str:
    """A member knows the classes by their positions, and may have seen only some of them."""
    known, count = member.estimator.classes_, len(step.estimator.classes_)
    if len(known) == count:
        return columns
    return step.add("MatMul", columns, step.add.constant(np.eye(count)[known.astype(int)]))


def _ballot(step: Step, member: Step, classes: Classes) -> str:
    choices = step.add.constant(np.eye(len(member.estimator.classes_)))
    return _spread(step, member, step.add("Gather", choices, classes.positions))


def voting(step: Step) -> Result:
    model, members, weights = step.estimator, _named_members(step), None
    if model.weights is not None:
        given = zip(model.named_estimators_.values(), model.weights, strict=True)
        weights = [float(weight) for each, weight in given if not isinstance(each, str)]
    if not is_classifier(model):
        return _average_values(step, members, weights)
    results = [(member, member.classify()) for member in members]
    if model.voting == "soft":
        shares = [response(*each, "predict_proba") for each in results]
        output_type = narrowest(step, [classes.output_type for _, classes in results])
    else:
        shares, output_type = [_ballot(step, *each) for each in results], float_type(step.features)
    mean = scores.average(step.add, shares, weights)
    return Classes(scores.best(step.add, mean), mean, None, output_type)


def bagging(step: Step) -> Result:
    model, members = step.estimator, []
    for number, (each, places) in enumerate(
        zip(model.estimators_, model.estimators_features_, strict=True)
    ):
        data = step.data.then(lambda X, places=places: _as_array(X)[:, places])  # type: ignore[misc]
        inputs = [step.features[place] for place in places]
        members.append(step.inner(f"estimators_[{number}]", each, inputs=inputs, data=data))
    if not is_classifier(model):
        return _average_values(step, members, None)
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


def stacking(step: Step) -> Result:
    model, inputs, output_type = step.estimator, [], float_type(step.features)
    _require_one_target(step)
    for member, method in zip(_named_members(step), model.stack_method_, strict=True):
        if not is_classifier(member.estimator):
            inputs += member.regress()
            continue
        classes, count = member.classify(), len(model.classes_)
        if method == "predict":
            labels = step.add.constant(member.estimator.classes_[:, None], FLOAT64)
            inputs += step.doubles(step.add("Gather", labels, classes.positions), 1, output_type)
            continue
        width = 1 if count == 2 and method == "decision_function" else count
        columns = step.doubles(response(member, classes, method), width, output_type)
        inputs += columns[-1:] if count == 2 else columns
    inputs += step.features if model.passthrough else []
    data = step.data.then(model.transform)
    dtype = np.promote_types(
        np.result_type(*set(step.inner("", model, transforms=True).result_types)), FLOAT32
    )
    inputs = [feature.cast(dtype if dtype.kind == "f" else FLOAT64) for feature in inputs]
    final = step.inner("final_estimator", model.final_estimator_, inputs=inputs, data=data)
    if not is_classifier(model):
        return [feature.giving(output_type) for feature in final.regress()]
    return final.classify()._replace(output_type=output_type, outputs=None)


def one_versus_rest(step: Step) -> Classes:
    add, model = step.add, step.estimator
    _require_one_target(step)
    if not hasattr(model, "predict_proba") or not all(map(is_classifier, model.estimators_)):
        raise Declined("its members give no probabilities")
    members = [step.inner(f"estimators_[{i}]", each) for i, each in enumerate(model.estimators_)]
    results = [(member, member.classify()) for member in members]
    shares = [scores.column(add, response(*each, "predict_proba"), 1) for each in results]
    deciding, margins = add("Concat", *shares, axis=1), None
    probabilities = (
        scores.normalized(add, deciding, 0) if members[1:] else scores.both_classes(add, deciding)
    )
    if hasattr(model, "decision_function"):
        columns = [response(*each, "decision_function") for each in results]
        deciding = margins = add("Concat", *columns, axis=1)
    positions = (
        scores.best(add, deciding)
        if members[1:]
        else scores.second_class_if(add, "Greater", deciding, 0 if margins else 0.5)
    )
    output_type = narrowest(step, [classes.output_type for _, classes in results])
    return Classes(positions, probabilities, margins, output_type)


def one_regressor_per_target(step: Step) -> list[Feature]:
    members = enumerate(step.estimator.estimators_)
    results = [step.inner(f"estimators_[{i}]", each).regress()[0] for i, each in members]
    output_type = narrowest(step, [feature.given_as for feature in results])
    return [feature.giving(output_type) for feature in results]
