"""SimpleImputer and MissingIndicator, for numbers and for strings."""

import math
from dataclasses import replace
from typing import Any

from sklearn.impute import MissingIndicator

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export.features import NONE_INTEGER, Feature
from onnxtransform._export.lookups import as_text, encoded
from onnxtransform._export.operations import Cast, Indicate, Replace, ReplaceText, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import MISSING_INTEGER


def impute(step: PipelineStep) -> list[Feature]:
    imputer, dtype = step.estimator, step.result_types[0]
    results = [
        _filled(step, feature.cast(dtype) if dtype.kind == "f" else feature, fill)
        for feature, fill in zip(step.features, imputer.statistics_, strict=True)
        if imputer.keep_empty_features or fill is None or not is_null(fill)
    ]
    return results + added_indicators(step)


def added_indicators(step: PipelineStep) -> list[Feature]:
    """The columns that any imputer appends for ``add_indicator``."""
    places = step.estimator.indicator_.features_ if step.estimator.add_indicator else ()
    return [_indicator(step, step.features[place]).giving(FLOAT32) for place in places]


def missing_in(add: Builder, rows: str, imputer: Any, dtype: DType) -> str:
    """Which cells are missing, in doubles that hold numbers of this type."""
    marker = float(dtype.type(imputer.missing_values))
    return add("IsNaN", rows) if math.isnan(marker) else add("Equal", rows, add.constant(marker))


def filled_with(step: PipelineStep, features: list[Feature], fills: Any) -> list[Feature]:
    return [_filled(step, *each) for each in zip(features, fills, strict=True)]


def indicate_missing(step: PipelineStep) -> list[Feature]:
    places = step.estimator.features_
    return [_indicator(step, step.features[place]).giving(BOOL) for place in places]


def _missing_texts(step: PipelineStep, feature: Feature) -> list[Any]:
    """The nulls or the string that count as missing."""
    missing = step.estimator.missing_values
    if missing is None:
        step.export.takes_none.add(feature.field)
    if type(missing).__name__ == "NAType":  # which matches every kind of null
        return [math.nan, None]
    return [missing] if isinstance(as_text(missing), str) else []


def _missing_number(step: PipelineStep) -> Span | None:
    missing = step.estimator.missing_values
    if isinstance(missing, str):
        return None
    return Span.of(math.nan if is_null(missing) else float(missing))


def _filled(step: PipelineStep, feature: Feature, fill: Any) -> Feature:
    if isinstance(as_text(fill), str) != (feature.dtype == STRING):
        if _stays_null(step, feature, fill):
            return feature
        raise Declined(
            f"it fills column {feature.field.name!r} with {short(fill)}, which mixes text and "
            "numbers",
            "give text and numbers an imputer each",
        )
    if feature.dtype == STRING:
        missing = _missing_texts(step, feature)
        return feature.then(*(ReplaceText(as_text(old), as_text(fill)) for old in missing))
    if marker := _missing_marker(step, feature):
        (other,) = set(feature.marked) - {marker}
        nulls = Replace(Span.of(marker), float(fill)), Replace(Span.of(other), math.nan)
        return _with_markers(step, feature).then(*nulls).giving(FLOAT32)
    span, feature = _missing_number(step), feature.as_float().giving(FLOAT32)
    return feature.then(Replace(span, float(fill))) if span else feature


def _stays_null(step: PipelineStep, feature: Feature, fill: Any) -> bool:
    """Whether a column's marker can stand for a fill of the other kind, text or number.

    No encoder can be fitted on such a mixture, so both are unseen categories to it. The check takes
    the marker away from a column in which the two give different results.
    """
    is_input = feature.field.tensor in step.export.inputs and not feature.operations
    if not is_input or feature.dtype.kind == "f" or not is_null(step.estimator.missing_values):
        return False
    try:
        float(fill)
    except (TypeError, ValueError):
        return True
    return bool(feature.dtype == STRING)  # a later step would read the text as a number


def _with_markers(step: PipelineStep, feature: Feature) -> Feature:
    """Give the features as doubles. An input that is only cast would be fed as doubles, with NaN
    for both nulls.
    """
    field = feature.field._replace(tensor=step.add("Identity", feature.field.tensor))
    return replace(feature, field=field).then(Cast(FLOAT64))


def _missing_marker(step: PipelineStep, feature: Feature) -> int | None:
    """Among objects, a step that looks for NaN passes None by, and the other way round."""
    imputer, missing = step.estimator, step.estimator.missing_values
    as_objects = isinstance(imputer, MissingIndicator) or step.result_types[0].kind == "O"
    if NONE_INTEGER not in feature.marked or feature.operations or not as_objects:
        return None
    if isinstance(missing, float) and math.isnan(missing):
        return MISSING_INTEGER
    return NONE_INTEGER if missing is None else None


def _indicator(step: PipelineStep, feature: Feature) -> Feature:
    if feature.dtype == STRING:
        missing = _missing_texts(step, feature)
        return encoded(step, feature, missing, [1] * len(missing) + [0])[0]
    if marker := _missing_marker(step, feature):
        return _with_markers(step, feature).then(Indicate(Span.of(marker)))
    return feature.as_float().then(Indicate(_missing_number(step) or Span(math.inf, -math.inf)))
