"""ToDatetime, DatetimeEncoder and DurationToFloat, each as pandas or as Polars computes it."""

import re
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64
from onnxtransform._export import dates
from onnxtransform._export.converters.skrub.cleaning import column_like, column_of, is_pandas
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.fields import Field
from onnxtransform._export.lookups import encoded
from onnxtransform._export.operations import Arithmetic, Replace, Span
from onnxtransform._export.step import Declined, PipelineStep

_PERIODIC_VALUES = range(32)
"""Every month, day, hour and weekday."""
_HINT = "convert that column to dates before the pipeline"


def to_datetime(step: PipelineStep) -> list[Feature]:
    """The result has the zone and the unit of fit."""
    (feature,), fitted = step.inputs, step.estimator
    if column_of(step).dtype == fitted.output_dtype_:
        return [feature]
    unit, zone = _unit(fitted.output_dtype_), fitted.output_time_zone_
    if feature.field.time is None:
        feature = _parsed(step, feature, unit)
    assert feature.field.time
    if feature.field.time.unit != unit:
        feature = dates.as_unit(step, feature, unit)
    assert feature.field.time
    if feature.field.time.zone == zone:
        return [feature]
    aware = feature if feature.field.time.zone else dates.localize(step, feature, "UTC")
    return [dates.convert_zone(step, aware, zone)]


def _unit(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return np.datetime_data(dtype)[0]
    if unit := getattr(dtype, "unit", None) or getattr(dtype, "time_unit", None):
        return str(unit)
    raise Declined(f"it casts to {dtype}", "give that column the type that it had in fit")


def _parsed(step: PipelineStep, feature: Feature, unit: str) -> Feature:
    layout = step.estimator.format_
    if layout is None:
        raise Declined("it gets no dates, and had dates in fit", _HINT)
    if not is_pandas(step) and re.search(r"%y|(?<!\.)%f", layout):
        raise Declined(f"Polars reads the format {layout!r} in a way of its own", _HINT)
    return dates.parse(step, feature, layout, unit, dates.offset_in(column_of(step)))


def duration_to_float(step: PipelineStep) -> list[Feature]:
    if is_pandas(step):
        seconds = dates.total_seconds(step, *step.inputs)
    else:
        nanoseconds = dates.ratio(step, step.inputs[0], np.timedelta64(1, "ns"))
        seconds = nanoseconds.then(Arithmetic("Mul", 1e-9))
    return [seconds.cast(FLOAT32).giving(FLOAT32)]


def encode_datetime(step: PipelineStep) -> list[Feature]:
    """The periodic encodings come after the plain parts."""
    names, periodic = step.estimator.extracted_features_, step.estimator._periodic_encoders
    plain = [_part(step, name).cast(FLOAT32) for name in names if name not in periodic]
    for name in filter(periodic.__contains__, names):
        plain += _periodic(step, _part(step, name), periodic[name])
    return [feature.giving(FLOAT32) for feature in plain]


def _part(step: PipelineStep, name: str) -> Feature:
    (feature,) = step.inputs
    if name == "total_seconds":
        is_fine = feature.field.time and feature.field.time.unit in ("us", "ns")
        cut = dates.as_unit(step, feature, "ms") if is_fine and not is_pandas(step) else feature
        return dates.total_seconds(step, cut)
    part = dates.part(step, feature, name)
    if name == "weekday":
        return part.then(Arithmetic("Add", 1))
    if name != "nanosecond" or is_pandas(step):
        return part
    # Polars counts them from the whole second.
    larger = dates.part(step, feature, "microsecond").then(Arithmetic("Mul", 1000))
    total = step.add("Add", *(as_matrix(step.add, [each], FLOAT64) for each in (larger, part)))
    step.export.with_nan.add(total)
    return step.doubles(total, 1, FLOAT32)[0]


def _periodic(step: PipelineStep, part: Feature, encoder: Any) -> list[Feature]:
    """A part has few values, so the encoder's own results for them are the table."""
    rows = encoder.transform(column_like(step, list(_PERIODIC_VALUES))).to_numpy()
    whole = as_matrix(step.add, [part.then(Replace(Span.of(np.nan), -1))], FLOAT64)
    codes = Feature(Field(part.field.name, step.add.cast(whole, INT64), INT64))
    return encoded(step, codes, _PERIODIC_VALUES, np.vstack([rows, np.full_like(rows[0], np.nan)]))
