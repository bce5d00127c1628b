"""The parts of dates, their ordinals and their differences."""

import datetime
import math
import sys
from collections.abc import Hashable, Sequence
from inspect import signature

import numpy as np

from onnxtransform._core.types import FLOAT64, STRING
from onnxtransform._export import dates
from onnxtransform._export.converters.feature_engine.frames import (
    Columns,
    as_frame,
    changed,
    named,
)
from onnxtransform._export.features import Feature, as_matrix
from onnxtransform._export.operations import Arithmetic, Indicate, Span
from onnxtransform._export.parameters import ANY, Parameters
from onnxtransform._export.step import Declined, PipelineStep

PARTS = {
    **{name: name for name in ("year", "quarter", "month", "hour", "minute", "second")},
    **{name: name for name in ("day_of_week", "day_of_year", "days_in_month")},
    **{
        f"{period}_{end}": f"is_{period}_{end}"
        for period in ("month", "quarter", "year")
        for end in ("start", "end")
    },
    "day_of_month": "day",
    "leap_year": "is_leap_year",
    "week": "iso_week",
    "semester": "month",
    "weekend": "day_of_week",
}
"""pandas' part behind each of feature-engine's."""
_ORDINALS = Parameters(
    "start_date", variables=ANY, missing_values=("raise", "ignore"), drop_original=(False, True)
)
_EPOCH = datetime.datetime(1970, 1, 1)


def extract(step: PipelineStep) -> list[Feature]:
    maker, new = step.estimator, Columns()
    if maker.variables == "index":
        raise Declined("it reads the frame's index", "make a column of the index before the step")
    for variable, date in _dates(step, maker.variables_).items():
        if "week" in maker.features_to_extract_:  # it converts the week to an integer
            _refuse_nulls(step, date)
        for name in maker.features_to_extract_:
            new[f"{variable}_{name}"] = _part(step, date, name)
    return changed(step, new, maker.variables_ if maker.drop_original else ())


def _part(step: PipelineStep, date: Feature, name: str) -> Feature:
    """It tests for the first half of a year and for a working day, so NaT gives the other."""
    part = dates.part(step, date, PARTS[name])
    if name not in ("semester", "weekend"):
        return part.cast(FLOAT64)
    last, other = (6, 2) if name == "semester" else (4, 1)
    is_early = part.then(Indicate(Span(-math.inf, last))).cast(FLOAT64)
    return is_early.then(Arithmetic("Mul", -1.0), Arithmetic("Add", other))


def ordinals(step: PipelineStep) -> list[Feature]:
    maker, new = step.estimator, Columns()
    # Its get_params fails, since it does not keep start_date, so it is held to its list here.
    _ORDINALS.check({name: vars(maker).get(name) for name in signature(type(maker)).parameters})
    shift = _EPOCH.toordinal() - (maker.start_date_ordinal_ or 1) + 1
    for variable, date in _dates(step, maker.variables_).items():
        _refuse_nulls(step, date)  # pd.NA among objects, which no model takes
        since = dates.subtract(step, dates.localize(step, date, None), _EPOCH)
        days = dates.part(step, since, "days")
        new[f"{variable}_ordinal"] = days.then(Arithmetic("Add", shift))
    return changed(step, new, maker.variables_ if maker.drop_original else ())


def subtract(step: PipelineStep) -> list[Feature]:
    maker = step.estimator
    used = [*maker.variables_, *maker.reference_]
    columns, unit = _dates(step, used), np.timedelta64(1, maker.output_unit).astype("m8[ns]")
    results = [
        dates.ratio(step, dates.subtract(step, columns[variable], columns[reference]), unit)
        for reference in maker.reference_
        for variable in maker.variables_
    ]
    new = dict(zip(maker._get_new_features_name(), results, strict=True))
    return changed(step, new, used if maker.drop_original else ())


def _refuse_nulls(step: PipelineStep, date: Feature) -> None:
    missing = dates.is_missing(step, date)
    step.guard(as_matrix(step.add, [missing], missing.dtype), f"a null in {date.field.name!r}")


def _dates(step: PipelineStep, names: Sequence[Hashable]) -> Columns:
    """What ``pd.to_datetime`` makes of these columns."""
    maker, columns, found = step.estimator, named(step), Columns()
    for name in dict.fromkeys(names):
        date = columns[name] if columns[name].field.time else _parsed(step, name, columns[name])
        if getattr(maker, "utc", None):
            assert date.field.time
            set_zone = dates.convert_zone if date.field.time.zone else dates.localize
            date = set_zone(step, date, "UTC")
        if maker.missing_values == "raise":
            _refuse_nulls(step, date)
        found[name] = date
    return found


def _parsed(step: PipelineStep, name: Hashable, feature: Feature) -> Feature:
    maker, texts = step.estimator, as_frame(step.data.sample)[name]
    layout = getattr(maker, "format", None)
    guided = getattr(maker, "dayfirst", False) or getattr(maker, "yearfirst", False)
    if feature.dtype != STRING or (guided and not layout):
        raise Declined(
            f"pandas guesses how to read dates from column {name!r}",
            "convert that column to dates before the pipeline, or pass format=",
        )
    layout = layout or dates.inferred_format(texts)
    unit = sys.modules["pandas"].to_datetime(texts, format=layout, utc=True).dt.unit
    return dates.parse(step, feature, layout, unit, dates.offset_in(texts))
