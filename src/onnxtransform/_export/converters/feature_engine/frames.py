"""feature-engine's steps go by the names of columns, and leave the other columns as they are."""

import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep

Columns = dict[Hashable, Feature]


def named(step: PipelineStep) -> Columns:
    return dict(zip(step.estimator.feature_names_in_, step.features, strict=True))


def as_frame(data: Any) -> Any:
    """An array gets the names x0, x1 and so on."""
    return sys.modules["feature_engine.dataframe_checks"].check_X(data)


def types_of(data: Any) -> dict[Hashable, DType]:
    """NumPy's type for each column, also for pandas' nullable numbers, and else object."""
    frame = data.to_pandas() if hasattr(data, "to_pandas") else as_frame(data)
    kinds = {name: getattr(kind, "numpy_dtype", kind) for name, kind in frame.dtypes.items()}
    return {n: k if isinstance(k, np.dtype) else np.dtype(object) for n, k in kinds.items()}


def as_floats(step: PipelineStep, names: Iterable[Hashable]) -> Columns:
    """These inputs, each in the float type in which the step gives it."""
    columns, types = named(step), types_of(step.result.sample)
    return {n: columns[n].cast(FLOAT32 if types[n] == FLOAT32 else FLOAT64) for n in names}


def changed(step: PipelineStep, new: Columns, dropped: Iterable[Hashable] = ()) -> list[Feature]:
    """A new column takes the place of one of its name, or else comes last."""
    given = {name: each.giving(each.dtype) for name, each in new.items()}
    columns, gone = named(step) | given, set(dropped)
    return [feature for name, feature in columns.items() if name not in gone]


def held(feature: Feature, value: Any) -> float:
    """A number that pandas writes into a column. One that does not fit widens the whole column."""
    if feature.dtype != FLOAT32:
        return float(value)
    if np.float32(value) != value:
        raise Declined(
            f"it makes column {feature.field.name!r} float64 in tables where it writes {value}",
            "convert that column to float64 before the pipeline",
        )
    return float(np.float32(value))


def drop(step: PipelineStep) -> list[Feature]:
    return changed(step, {}, step.estimator.features_to_drop_)


def match_variables(step: PipelineStep) -> list[Feature]:
    return step.inputs


def wrapped(step: PipelineStep) -> list[Feature]:
    """SklearnTransformerWrapper tells what to do with the result by its transformer's name."""
    wrapper, columns = step.estimator, named(step)
    names, kind = wrapper.variables_, type(wrapper.transformer_).__name__
    if kind in sys.modules["feature_engine.wrappers.wrappers"]._SELECTORS:
        return drop(step)
    data = step.data.then(lambda X: as_frame(X)[names])
    inputs = [columns[name] for name in names]
    results = step.inner("transformer", wrapper.transformer_, inputs=inputs, data=data).transform()
    if kind in ("OneHotEncoder", "PolynomialFeatures"):
        return changed(step, {}, names) + results
    return changed(step, dict(zip(names, results, strict=True)))
