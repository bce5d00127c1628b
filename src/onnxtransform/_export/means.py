"""The training means of a model's features, where the fitted steps record them exactly."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.converters.table import name_of
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.operations import Arithmetic, Cast, Operation, apply_all
from onnxtransform._export.step import Export, PipelineStep


def _scaled(scaler: Any) -> Any:
    if scaler.with_mean:
        return 0
    return scaler.mean_ / scaler.scale_ if scaler.with_std else None


def _imputed(imputer: Any) -> Any:
    """Filling with the mean leaves the mean as it is."""
    if imputer.strategy != "mean":
        return None
    fills = np.asarray(imputer.statistics_, FLOAT64)
    kept = fills[~np.isnan(fills)]
    indicators = len(imputer.indicator_.features_) if imputer.add_indicator else 0
    return np.append(kept, [math.nan] * indicators)


def _bias(terms: Any) -> Any:
    return np.where(terms.powers_.any(axis=1), math.nan, 1)


_CENTRING = "CCA FactorAnalysis IncrementalPCA KernelPCA PCA PLSCanonical PLSRegression PLSSVD"
_OF_RESULT: dict[str, Callable[[Any], Any]] = {
    **{f"sklearn.{name}": lambda _: 0 for name in _CENTRING.split()},
    "sklearn.FastICA": lambda step: 0 if step.whiten else None,
    "sklearn.PolynomialFeatures": _bias,
    "sklearn.PowerTransformer": lambda step: 0 if step.standardize else None,
    "sklearn.SimpleImputer": _imputed,
    "sklearn.StandardScaler": _scaled,
}
"""The means of a step's result: one for each column or for all, or None. A subclass may be trained
in another way, and so is not listed."""


def training_means(step: PipelineStep) -> Array:
    """A mean for each of the step's features, or NaN where none is known."""
    return means_of(step.export, step.features)


def means_of(export: Export, features: list[Feature]) -> Array:
    recorded: dict[Field, list[tuple[tuple[Operation, ...], float]]] = {}
    for feature, mean in _recorded(export):
        if not math.isnan(mean):
            recorded.setdefault(feature.field, []).append((feature.operations, mean))
    return np.array([_carried(each, recorded.get(each.field, [])) for each in features], FLOAT64)


def result_means(estimator: Any, width: int) -> Array:
    """The means of a transformer's result, as far as it records them itself."""
    of_result = _OF_RESULT.get(name_of(type(estimator)))
    means = of_result(estimator) if of_result else None
    is_known = means is not None and np.shape(means) in ((), (width,))
    return np.broadcast_to(np.asarray(means if is_known else math.nan, FLOAT64), width)


def _recorded(export: Export) -> Iterator[tuple[Feature, float]]:
    if not export.has_same_rows:
        return
    if ancestry := export.ancestry:
        if ancestry.means is None:
            return
        inputs = map(Feature, (*export.columns, *export.joined))
        yield from zip(inputs, ancestry.means.tolist(), strict=True)
    for step, result in export.converted:
        if step.transforms and name_of(type(step.estimator)) in _OF_RESULT:
            assert isinstance(result, list)
            yield from zip(result, result_means(step.estimator, len(result)).tolist(), strict=True)


def _carried(feature: Feature, recorded: list[tuple[tuple[Operation, ...], float]]) -> float:
    """A mean goes through sums and products with constants, and through nothing else."""
    for before, mean in reversed(recorded):
        later = feature.operations[len(before) :]
        is_linear = all(isinstance(each, Arithmetic | Cast) for each in later)
        if is_linear and feature.operations[: len(before)] == before:
            sums = [each for each in later if isinstance(each, Arithmetic)]
            return float(apply_all(sums, np.array(mean, FLOAT64))) if sums else mean
    return math.nan
