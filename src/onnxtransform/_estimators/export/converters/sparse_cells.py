"""Tell the cells that a sparse matrix lacks from the zeros that it stores, as XGBoost does.

A graph's matrices are dense. A zero in one is an absent cell, unless an imputer put it there or X
itself stores it.
"""

import math
from dataclasses import replace

import numpy as np
from sklearn.impute import SimpleImputer

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._estimators.export.features import Feature, as_matrix
from onnxtransform._estimators.export.operations import Cast, Replace, Span
from onnxtransform._estimators.export.step import Step, is_sparse

_STORED_ZERO = float(np.finfo(FLOAT32).tiny)
"""It is not zero, and yet on the same side of each split."""


def absent_as_missing(step: Step, features: list[Feature]) -> list[Feature]:
    """The features of a sparse matrix, with NaN for each cell that it lacks."""
    if is_sparse(step.export.X):
        marks = step.export.stored_zero != "refused" and all(_is_input(step, f) for f in features)
        step.export.stored_zero = _STORED_ZERO if marks else "refused"
    add, fills = step.add, _zero_fills(step)
    results = [f.as_float().then(Replace(Span.of(0), math.nan)) for f in features]
    unfilled = {
        place: replace(feature, operations=feature.operations[:position])
        for place, feature in enumerate(features)
        for position, operation in enumerate(feature.operations)
        if id(operation) in fills
    }
    if unfilled:
        absent = add("Equal", as_matrix(add, [*unfilled.values()], FLOAT64), add.constant(0.0))
        values = as_matrix(add, [features[place] for place in unfilled], FLOAT64)
        marked = add("Where", absent, add.constant(math.nan), values)
        for place, each in zip(unfilled, step.doubles(marked, len(unfilled), FLOAT32), strict=True):
            results[place] = each
    return results


def _is_input(step: Step, feature: Feature) -> bool:
    """Whether it is a column of floats of X, to which no step has done anything."""
    inputs, dtype = [each.name for each in step.add.graph.input], feature.field.dtype
    untouched = all(isinstance(operation, Cast) for operation in feature.operations)
    return untouched and feature.field.tensor in inputs and dtype is not None and dtype.kind == "f"


def _zero_fills(step: Step) -> set[int]:
    """The identities of the operations by which an imputer stores a zero in a sparse matrix."""
    return {
        id(last)
        for earlier, result in step.export.converted
        if isinstance(earlier.estimator, SimpleImputer) and is_sparse(earlier.data.sample)
        for feature in result
        if isinstance(feature, Feature) and feature.operations
        if isinstance(last := feature.operations[-1], Replace) and last.new == 0
    }
