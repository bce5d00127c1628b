"""Tell the cells that a sparse matrix lacks from the zeros that it stores, as XGBoost does.

A graph's matrices are dense. A zero in one is an absent cell, unless a step made it of a stored
value or X itself stores it.
"""

import math
from dataclasses import replace

import numpy as np
from sklearn import preprocessing
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import MissingIndicator, SimpleImputer

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.operations import Cast, Indicate, Replace, Span
from onnxtransform._export.step import Declined, PipelineStep, is_sparse

_STORED_ZERO = float(np.finfo(FLOAT32).tiny)
"""This stands for a stored zero. It is not zero, and yet is on the same side of each split."""
_IN_PLACE = (
    *(SimpleImputer, preprocessing.FunctionTransformer),
    *(preprocessing.MaxAbsScaler, preprocessing.RobustScaler, preprocessing.StandardScaler),
)
"""These change the stored cells of a sparse matrix, which stay stored if they become zero."""
_KNOWN_STEPS = (
    *(*_IN_PLACE, CountVectorizer, TfidfTransformer, MissingIndicator, SelectorMixin),
    *(preprocessing.Binarizer, preprocessing.KBinsDiscretizer, preprocessing.OneHotEncoder),
    *(preprocessing.Normalizer, preprocessing.PolynomialFeatures),
)
"""The steps that may give the sparse matrix. The others among them store no zero."""


def absent_as_missing(step: PipelineStep, features: list[Feature]) -> list[Feature]:
    """The features of a sparse matrix, with NaN for each cell that it lacks."""
    for earlier, _ in step.export.converted:
        unknown = earlier.transforms and not isinstance(earlier.estimator, _KNOWN_STEPS)
        if unknown and is_sparse(earlier.result.sample):
            raise Declined(
                f"it tells a stored zero from an absent cell, and {earlier} may store zeros",
                "train with missing=0, or on a dense matrix",
            )
    if is_sparse(step.export.X):
        marks = step.export.stored_zero != "refused" and all(_is_input(step, f) for f in features)
        step.export.stored_zero = _STORED_ZERO if marks else "refused"
    elif not hasattr(step.export.X, "columns"):  # a sparse table in its place may store zeros
        step.export.tells_sparse.add("values")
    in_place, results, imputed = _operations_in_place(step), [], {}
    for place, feature in enumerate(features):
        # Whether a cell is stored was settled before the last operations that kept it in place.
        start = len(feature.operations)
        while start and id(feature.operations[start - 1]) in in_place:
            start -= 1
        before, later = (
            replace(feature, operations=feature.operations[:start]),
            feature.operations[start:],
        )
        results.append(before.as_float().then(Replace(Span.of(0), math.nan), *later))
        if any(isinstance(each, Replace) for each in later):  # which would fill that NaN too
            imputed[place] = before
    if imputed:
        add = step.add
        absent = add("Equal", as_matrix(add, [*imputed.values()], FLOAT64), add.constant(0.0))
        values = as_matrix(add, [features[place] for place in imputed], FLOAT64)
        marked = add("Where", absent, add.constant(math.nan), values)
        for place, each in zip(imputed, step.doubles(marked, len(imputed), FLOAT32), strict=True):
            results[place] = each
    return results


def _is_input(step: PipelineStep, feature: Feature) -> bool:
    """Tell whether the feature is a float column of X that no step has changed."""
    inputs, dtype = [each.name for each in step.add.graph.input], feature.field.dtype
    untouched = all(isinstance(operation, Cast) for operation in feature.operations)
    return untouched and feature.field.tensor in inputs and dtype is not None and dtype.kind == "f"


def _operations_in_place(step: PipelineStep) -> set[int]:
    """Give the ids of the operations that change only the cells that a sparse matrix stores."""

    def identities(features: list[Feature]) -> set[int]:
        return {id(operation) for feature in features for operation in feature.operations}

    found = set()
    for earlier, result in step.export.converted:
        if isinstance(earlier.estimator, _IN_PLACE) and is_sparse(earlier.data.sample):
            assert isinstance(result, list)
            flags = [f for f in result if any(isinstance(o, Indicate) for o in f.operations)]
            found |= identities(result) - identities([*earlier.inputs, *flags])
    return found
