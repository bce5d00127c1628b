"""Classifiers that split their task among classifiers of two classes."""

import numpy as np

from onnxtransform._export import scores
from onnxtransform._export.converters.ensembles import (
    narrowest,
    numbered_members,
)
from onnxtransform._export.converters.multilabel import for_second_class
from onnxtransform._export.explained import link_to_members
from onnxtransform._export.step import Classes, PipelineStep


def _deciding_method(member: PipelineStep) -> tuple[str, float]:
    """The method that rates a class, and the rating above which the class is chosen."""
    has_margins = hasattr(member.estimator, "decision_function")
    return ("decision_function", 0) if has_margins else ("predict_proba", 0.5)


def one_versus_rest(step: PipelineStep) -> Classes:
    add, model = step.add, step.estimator
    results = [(member, member.classify()) for member in numbered_members(step)]
    (method, threshold), probabilities = _deciding_method(results[0][0]), None
    ratings = for_second_class(step, results, method)
    margins = ratings if method == "decision_function" else None
    output_type = narrowest(step, [classes.output_type for _, classes in results])
    if hasattr(model, "predict_proba"):
        probabilities = shares = for_second_class(step, results, "predict_proba")
    if model.multilabel_:
        chosen = add.cast(add("Greater", ratings, add.constant(float(threshold))), np.dtype("q"))
        labels = Classes(chosen, probabilities, margins, output_type, several=True)
        return link_to_members(step, labels, results)
    if probabilities:
        probabilities = (
            scores.normalized(add, shares, 0) if results[1:] else scores.both_classes(add, shares)
        )
    positions = (
        scores.best(add, ratings)
        if results[1:]
        else scores.second_class_if(add, "Greater", ratings, threshold)
    )
    return link_to_members(step, Classes(positions, probabilities, margins, output_type), results)


def one_versus_one(step: PipelineStep) -> Classes:
    add, count = step.add, len(step.estimator.classes_)
    results = [(member, member.classify()) for member in numbered_members(step, as_array=True)]
    method, threshold = _deciding_method(results[0][0])
    winners = [add.reshape(classes.positions, [-1, 1]) for _, classes in results]
    second_wins = add.cast(add("Concat", *winners, axis=1), np.dtype(bool))
    margins = scores.ranked_votes(add, second_wins, for_second_class(step, results, method), count)
    positions = scores.best(add, margins)
    if count == 2:
        margins = scores.column(add, margins, 1)
        positions = scores.second_class_if(add, "Greater", margins, threshold)
    output_type = narrowest(step, [classes.output_type for _, classes in results])
    return Classes(positions, None, margins, output_type)
