"""Append each step of a fitted pipeline to one graph.

Composite estimators are walked here, so that every column keeps its own type. A single step goes to
our converter for it, or else to skl2onnx.
"""

import functools
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.types import FLOAT32, FLOAT64, STRING
from onnxtransform._estimators.base import OnnxEstimator
from onnxtransform._estimators.composites import our_steps
from onnxtransform._estimators.export.converters.table import converter_for
from onnxtransform._estimators.export.features import Feature, computed, one_per_value
from onnxtransform._estimators.export.models import append_converted, classes_from
from onnxtransform._estimators.export.operations import Arithmetic
from onnxtransform._estimators.export.skl2onnx_hooks import register
from onnxtransform._estimators.export.step import Classes, Declined, Result, Step
from onnxtransform._model.fields import dtype_of


def append(step: Step) -> Result:
    estimator = step.estimator
    if _passes_through(estimator):
        return step.inputs
    if isinstance(estimator, Pipeline):
        return _append_pipeline(step)
    if type(estimator).__name__ == "FrozenEstimator":
        return append(step.inner("", estimator.estimator))
    if hasattr(estimator, "best_estimator_"):
        return append(step.inner("", estimator.best_estimator_))
    if isinstance(estimator, ColumnTransformer | FeatureUnion):
        return _in_result_types(step, _append_side_by_side(step))
    result = _append_ours(step) if isinstance(estimator, OnnxEstimator) else _append_single(step)
    step.export.converted.append((step, result))
    return result


def transforms(estimator: Any) -> bool:
    """Whether it is exported for its transform, which ensembles of predictors also have."""
    predicts = is_regressor(estimator) or is_classifier(estimator)
    return hasattr(estimator, "transform") and not predicts


def _passes_through(estimator: Any) -> bool:
    if type(estimator) is FunctionTransformer:
        return estimator.func is None and not estimator.validate
    return estimator is None or (isinstance(estimator, str) and estimator == "passthrough")


def _append_pipeline(step: Step) -> Result:
    *earlier, last = step.estimator.steps
    inputs, data = step.inputs, step.data
    for name, estimator in earlier:
        if not _passes_through(estimator):
            inner = step.inner(name, estimator, inputs=inputs, data=data, transforms=True)
            inputs, data = inner.transform(), inner.result
    return append(step.inner(*last, inputs=inputs, data=data))


def _append_side_by_side(step: Step) -> list[Feature]:
    whole, parts = step.estimator, []
    if isinstance(whole, FeatureUnion):
        parts = [step.inner(name, estimator) for name, estimator in whole.transformer_list]
    else:
        given = step.inputs if len(step.inputs) == whole.n_features_in_ else step.features
        for name, estimator, columns in whole.transformers_:
            places = _places(whole, columns)
            data = step.data.then(functools.partial(_columns, whole, places, np.isscalar(columns)))
            parts.append(step.inner(name, estimator, inputs=[given[p] for p in places], data=data))
    weights = whole.transformer_weights or {}
    return [
        feature
        for part in parts
        if part.estimator != "drop" and part.inputs
        for feature in _weighted(part, part.transform(), weights.get(part.path[-1]))
    ]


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


def _weighted(step: Step, features: list[Feature], weight: float | None) -> list[Feature]:
    if weight is None:
        return features
    output_type = np.result_type(FLOAT32, *(feature.given_as for feature in features))
    return [
        feature.as_float().then(Arithmetic("Mul", weight)).giving(output_type)
        for feature in one_per_value(step.add, features)
    ]


def _in_result_types(step: Step, features: list[Feature]) -> list[Feature]:
    """Joining columns widens them, and a later step computes in the wider type."""
    if any(feature.field.place is None or feature.field.dtype is None for feature in features):
        return features
    types = step.result_types
    if len(types) != len(features):
        return features
    return [
        feature.cast(dtype) if dtype.kind == "f" and feature.dtype != STRING else feature
        for feature, dtype in zip(features, types, strict=True)
    ]


def _append_ours(step: Step) -> Result:
    step.estimator._check_fitted()
    inputs = [f.cast(FLOAT64) if f.marked and _takes_floats(step) else f for f in step.inputs]
    fields = step.estimator._export(step.add, computed(step.add, inputs))
    step.export.in_float32 = True
    if is_classifier(step.estimator):
        return classes_from(step, fields, dtype_of(fields[-1]))
    # What it gives is in the model's own types, except for the columns that it keeps.
    kept = {f.field: f for f in step.inputs if not f.operations}
    return [kept.get(field) or Feature(field) for field in fields]


def _takes_floats(step: Step) -> bool:
    """Whether a marker for a missing integer has to reach one of our steps as NaN."""
    types = step.estimator._prepare().input_types.values()
    return all(getattr(kind, "dtype", STRING).kind == "f" for kind in types)


def _append_single(step: Step) -> Result:
    for kind in set(map(type, our_steps(step.estimator))):
        register(kind)
    for feature in step.inputs:
        if not feature.field.tensor:
            dtype_of(feature.field)  # our error for a column that X lacks, before scikit-learn's
    try:
        return _convert(step)
    except SchemaError as error:
        untyped = [feature.field.name for feature in step.inputs if feature.field.dtype is None]
        if not untyped or "the step" in str(error):
            raise
        raise SchemaError(
            f"Column {untyped[0]!r} is not of a type that a graph's input can have, and the step "
            f"{step} reads it.",
            "convert it to numbers or strings before the pipeline, or keep the step that does so "
            "in front of ours and export the later ones.",
        ) from None


def _convert(step: Step) -> Result:
    if (converter := converter_for(step.estimator, step.transforms)) is None:
        return append_converted(step)
    recorded = len(step.export.converted)
    try:
        result = converter(step)
    except Declined as declined:
        del step.export.converted[recorded:]
        try:
            return append_converted(step)
        except (ModelError, SchemaError):
            raise step.refusal(declined.reason, declined.hint) from None
    if isinstance(result, Classes) or not step.transforms:
        return result
    return _in_result_types(step, result)
