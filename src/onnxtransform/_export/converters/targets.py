"""TransformedTargetRegressor: a regressor, and then the inverse of a transformer."""

import math
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.pipeline import Pipeline

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.converters.calibration import interpolated
from onnxtransform._export.converters.powers import undo_power_transform
from onnxtransform._export.converters.scalers import FORMULAS, in_place, inverse
from onnxtransform._export.explained import link_to_regressor
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.functions import FUNCTIONS, normal_cdf
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.tracing.steps import traced_function

_EDGE = 1e-7  # QuantileTransformer takes a share this near to 0 or 1 for that end


def transformed_target(step: PipelineStep) -> list[Feature]:
    model = step.estimator
    features = [each.cast(FLOAT64) for each in step.inner("regressor", model.regressor_).regress()]
    results = [feature.giving(FLOAT64) for feature in _undone(step, model.transformer_, features)]
    link_to_regressor(step, results, features)
    return results


def _undone(step: PipelineStep, transformer: Any, features: list[Feature]) -> list[Feature]:
    kind = type(transformer)
    if kind is Pipeline:
        for _, each in reversed(transformer.steps):
            features = _undone(step, each, features)
        return features
    if kind is preprocessing.FunctionTransformer:
        if transformer.inverse_func is None:
            return features
        return _inverse_function(step, transformer, features)
    if kind is preprocessing.PowerTransformer:
        return undo_power_transform(transformer, features)
    if kind is preprocessing.QuantileTransformer:
        columns = zip(features, transformer.quantiles_.T, strict=True)
        return [_quantile(step, transformer, *each) for each in columns]
    if kind.__name__ in FORMULAS and kind is getattr(preprocessing, kind.__name__):
        return in_place(features, inverse(FORMULAS[kind.__name__](transformer)))
    raise Declined(
        f"no converter gives the inverse of {kind.__name__}",
        "export its regressor_, and call transformer_.inverse_transform on the predictions",
    )


def _inverse_function(
    step: PipelineStep, transformer: Any, features: list[Feature]
) -> list[Feature]:
    function, arguments = transformer.inverse_func, transformer.inv_kw_args
    if isinstance(function, np.ufunc) and function in FUNCTIONS and not arguments:
        return [feature.then(FUNCTIONS[function]) for feature in features]
    for feature in features:  # so that no last bit of a prediction is rounded or compared
        step.rounds(feature.field.tensor, FLOAT64)
    regressor = step.estimator.regressor_
    data = step.data.then(lambda X: np.reshape(regressor.predict(X), (-1, len(features))))
    inverse = preprocessing.FunctionTransformer(function, kw_args=arguments)
    inner = step.inner("", inverse, inputs=features, data=data, transforms=True)
    return [feature.cast(FLOAT64) for feature in traced_function(inner)]


def _quantile(step: PipelineStep, transformer: Any, feature: Feature, quantiles: Any) -> Feature:
    if transformer.output_distribution == "normal":
        shares = normal_cdf(step.add, as_matrix(step.add, [feature], FLOAT64))
        ends = Replace(Span(-math.inf, _EDGE), 0), Replace(Span(1 - _EDGE, math.inf), 1)
        feature = step.doubles(shares, 1, FLOAT64)[0].then(*ends)
    values = interpolated(step, feature, transformer.references_, quantiles)
    return step.doubles(values, 1, FLOAT64)[0]
