"""Classifiers that give a row several labels, each from a classifier of its own."""

import functools
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64
from onnxtransform._export import scores
from onnxtransform._export.converters.ensembles import narrowest, numbered_members, response
from onnxtransform._export.explained import link_to_members
from onnxtransform._export.step import Classes, Declined, PipelineStep, is_sparse

Members = list[tuple[PipelineStep, Classes]]


def one_classifier_per_target(step: PipelineStep) -> Classes:
    results = [(member, member.classify()) for member in numbered_members(step)]
    probabilities = None
    if hasattr(step.estimator, "predict_proba"):
        shares = (response(*each, "predict_proba") for each in results)
        probabilities = step.add("Concat", *shares, axis=1)
    labels = _side_by_side(step, results)._replace(probabilities=probabilities)
    return link_to_members(step, labels, results)


def chain(step: PipelineStep) -> Classes:
    """Each member of a ClassifierChain also reads what the earlier ones said."""
    add, model, results = step.add, step.estimator, Members()
    if any(list(each) != [0, 1] for each in model.classes_):
        raise Declined("a target has other classes than 0 and 1", "use MultiOutputClassifier")
    inputs, data = [each.cast(FLOAT64) for each in step.features], step.data.then(_as_doubles)
    for number, each in enumerate(model.estimators_):
        member = step.inner(f"estimators_[{number}]", each, inputs=inputs, data=data)
        results.append((member, classes := member.classify()))
        if model.chain_method_ == "predict":
            said = add.cast(add.reshape(classes.positions, [-1, 1]), FLOAT64)
        else:
            said = for_second_class(step, results[-1:], model.chain_method_)
        inputs = [*inputs, *step.doubles(said, 1, FLOAT64)]
        data = data.then(functools.partial(_with_answer, getattr(each, model.chain_method_)))
    results = [results[place] for place in np.argsort(model.order_)]
    probabilities, margins = (
        for_second_class(step, results, method) if hasattr(model, method) else None
        for method in ("predict_proba", "decision_function")
    )
    labels = _side_by_side(step, results)._replace(probabilities=probabilities, margins=margins)
    return link_to_members(step, labels, results)


def for_second_class(step: PipelineStep, results: Members, method: str) -> str:
    """What a method of each member gives for the second of its two classes."""
    columns = [response(member, classes, method) for member, classes in results]
    if method == "predict_proba":
        columns = [scores.column(step.add, each, 1) for each in columns]
    return step.add("Concat", *columns, axis=1)


def _side_by_side(step: PipelineStep, results: Members) -> Classes:
    columns = [step.add.reshape(classes.positions, [-1, 1]) for _, classes in results]
    output_type = narrowest(step, [classes.output_type for _, classes in results])
    return Classes(step.add("Concat", *columns, axis=1), None, None, output_type, several=True)


def _as_doubles(X: Any) -> Any:
    return X.tocsr().astype(FLOAT64) if is_sparse(X) else np.asarray(X, FLOAT64)


def _with_answer(method: Any, X: Any) -> Any:
    answer = np.reshape(method(X), (X.shape[0], -1))[:, -1:]
    return type(X)(np.hstack([X.toarray(), answer])) if is_sparse(X) else np.hstack([X, answer])
