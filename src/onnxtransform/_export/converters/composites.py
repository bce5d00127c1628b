"""Estimators that only hand columns to others. We walk them, so that each column keeps its type."""

import functools
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.features import Feature, one_per_value
from onnxtransform._export.operations import Arithmetic
from onnxtransform._export.step import Data, Declined, PipelineStep, Result

T = TypeVar("T")


def frozen(step: PipelineStep) -> Result:
    return step.export.append(step.inner("", step.estimator.estimator))


def search(step: PipelineStep) -> Result:
    if not hasattr(step.estimator, "best_estimator_"):
        raise Declined("it kept no estimator", "train with refit=True")
    return step.export.append(step.inner("", step.estimator.best_estimator_))


def passes_through(estimator: Any) -> bool:
    if type(estimator) is FunctionTransformer:
        return estimator.func is None and not estimator.validate
    return estimator is None or (isinstance(estimator, str) and estimator == "passthrough")


def acting_steps(whole: Any) -> list[tuple[str, Any]]:
    """The named steps of any library's Pipeline that act at prediction. There may be none.

    imbalanced-learn's Pipeline skips whatever has ``fit_resample``, even if it has ``transform``
    too. It does not skip a last step that predicts.
    """
    skips = any(kind.__module__ == "imblearn.pipeline" for kind in type(whole).__mro__)
    predictor = whole.steps[-1][0] if hasattr(whole.steps[-1][1], "predict") else None
    return [
        (name, each)
        for name, each in whole.steps
        if not passes_through(each)
        and not (skips and hasattr(each, "fit_resample") and name != predictor)
    ]


def pipeline(step: PipelineStep) -> Result:
    if not (steps := acting_steps(step.estimator)):
        return step.inputs
    inputs, data = step.inputs, step.data
    for name, estimator in steps[:-1]:
        inner = step.inner(name, estimator, inputs=inputs, data=data, transforms=True)
        inputs, data = inner.transform(), inner.result
    return step.export.append(step.inner(*steps[-1], inputs=inputs, data=data))


def side_by_side(step: PipelineStep) -> list[Feature]:
    whole = step.estimator
    as_given = isinstance(whole, FeatureUnion) or len(step.inputs) == whole.n_features_in_
    parts = [
        step.inner(name, estimator, inputs=inputs, data=data)
        for name, estimator, inputs, data in branches(
            whole, step.inputs if as_given else step.features, step.data
        )
    ]
    weights = whole.transformer_weights or {}
    return [
        feature
        for part in parts
        if part.estimator != "drop" and part.inputs
        for feature in _weighted(part, part.transform(), weights.get(part.path[-1]))
    ]


def branches(whole: Any, given: list[T], data: Data) -> Iterator[tuple[str, Any, list[T], Data]]:
    """Each branch's name, estimator, share of what is given for each column, and data."""
    if isinstance(whole, FeatureUnion):
        yield from ((name, estimator, given, data) for name, estimator in whole.transformer_list)
        return
    for name, estimator, columns in whole.transformers_:
        places = _places(whole, columns)
        own = data.then(functools.partial(_columns, whole, places, np.isscalar(columns)))
        yield name, estimator, [given[place] for place in places], own


def _places(transformer: ColumnTransformer, columns: Any) -> list[int]:
    names = list(getattr(transformer, "feature_names_in_", ()))

    def place(column: Any, past: int = 0) -> Any:
        return names.index(column) + past if isinstance(column, str) else column

    if isinstance(columns, slice):  # one of names includes its end
        key: Any = slice(place(columns.start), place(columns.stop, 1), columns.step)
    else:
        key = [place(column) for column in np.ravel(np.asarray(columns, object))]
    return list(np.arange(transformer.n_features_in_)[key].tolist())


def _columns(transformer: ColumnTransformer, places: list[int], as_vector: bool, X: Any) -> Any:
    by_name = hasattr(transformer, "feature_names_in_") and hasattr(X, "columns")
    keys = transformer.feature_names_in_[places].tolist() if by_name else places
    data = np.array(X, object) if isinstance(X, list) else X
    return _safe_indexing(data, keys[0] if as_vector else keys, axis=1)


def _weighted(step: PipelineStep, features: list[Feature], weight: float | None) -> list[Feature]:
    if weight is None:
        return features
    output_type = np.result_type(FLOAT32, *(feature.given_as for feature in features))
    return [
        feature.as_float().then(Arithmetic("Mul", weight)).giving(output_type)
        for feature in one_per_value(step.add, features)
    ]
