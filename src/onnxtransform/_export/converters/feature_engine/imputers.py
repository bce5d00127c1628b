"""The imputers, and the indicator of missing values."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT32, STRING
from onnxtransform._export import dates
from onnxtransform._export.converters.feature_engine.frames import changed, held, named, types_of
from onnxtransform._export.decoding import NullAsText, mixing, null_text
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import encoded
from onnxtransform._export.operations import Indicate, Replace, ReplaceText, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT


def impute(step: PipelineStep) -> list[Feature]:
    columns, types = named(step), types_of(step.result.sample)
    filled = {
        name: _filled(step, columns[name], fill, types[name].kind == "O")
        for name, fill in step.estimator.imputer_dict_.items()
    }
    return [*(columns | filled).values()]


def _filled(step: PipelineStep, feature: Feature, fill: Any, as_objects: bool) -> Feature:
    if null_text(feature) is not None:
        return feature
    if feature.dtype == STRING and isinstance(fill, str):
        return feature.then(ReplaceText(MISSING_TEXT, fill), ReplaceText(NONE_TEXT, fill))
    if feature.dtype != STRING and isinstance(fill, Real | np.bool_):
        if feature.dtype.kind != "f" and not feature.marked:
            return feature
        feature = feature.as_float()
        return feature.then(Replace(Span.of(math.nan), held(feature, fill))).giving(feature.dtype)
    if not isinstance(fill, str) or not as_objects:
        raise Declined(
            f"it fills column {feature.field.name!r} with {short(fill)}, which is of another type",
            "give it a fill_value of the column's type",
        )
    if feature.field.dtype is not None and feature.field.dtype.kind == "f":
        # Limits are traced back to an input as numbers, which this column no longer holds.
        field = feature.field._replace(tensor=step.add("Identity", feature.field.tensor))
        feature = replace(feature, field=field)
    return feature.then(NullAsText(mixing(step, feature), fill)).giving(STRING)


def indicate_missing(step: PipelineStep) -> list[Feature]:
    columns = named(step)
    indicators = [_is_null(step, columns[name]) for name in step.estimator.variables_]
    return changed(step, {}) + [each.giving(FLOAT32) for each in indicators]


def _is_null(step: PipelineStep, feature: Feature) -> Feature:
    if feature.field.time:
        return dates.is_missing(step, feature)
    if feature.dtype == STRING:
        return encoded(step, feature, [], [0, 1, 1], with_nulls=True)[0]
    return feature.as_float().then(Indicate(Span.of(math.nan)))
