"""The steps that add columns which they compute from others."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import listing, short
from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export.converters.feature_engine.frames import (
    Columns,
    as_frame,
    changed,
    named,
    types_of,
)
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import encoded
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.arithmetic import (
    arithmetic,
    divided,
    function,
    power,
)
from onnxtransform._export.tracing.columns.column import Column, Workspace, common_type
from onnxtransform._export.tracing.columns.exactness import as_operand, splits_somewhere
from onnxtransform._export.tracing.columns.reductions import reduced

AGGREGATES = ("sum", "mean", "min", "max", "prod", "std", "var")
_LONGEST_CYCLE = 4096


def _columns(step: PipelineStep, names: Sequence[Hashable]) -> list[Column]:
    space, features, types = Workspace(step), named(step), types_of(step.data.sample)
    return [space.column(features[name], types[name]) for name in names]


def _with_new(step: PipelineStep, new: Columns, used: Sequence[Hashable]) -> list[Feature]:
    return changed(step, new, used if step.estimator.drop_original else ())


def relate(step: PipelineStep) -> list[Feature]:
    maker, types, new = step.estimator, types_of(step.result.sample), Columns()
    used = [*maker.variables, *maker.reference]
    columns = dict(zip(used, _columns(step, used), strict=True))
    for func in maker.func:
        for reference in maker.reference:
            for variable in maker.variables:
                name = f"{variable}_{func}_{reference}"
                pair = columns[variable], columns[reference]
                dtype = FLOAT32 if types[name] == FLOAT32 else common_type(*pair)
                new[name] = _related(func, *pair, dtype, maker.fill_value).feature
    return _with_new(step, new, used)


def _related(func: str, first: Column, second: Column, dtype: DType, fill: Any) -> Column:
    if func in ("add", "sub", "mul"):
        return arithmetic(func.title(), first, second, dtype)
    if func == "pow":
        return power(first, second, dtype)
    dtype, is_zero = dtype if dtype.kind == "f" else FLOAT64, logic.compare(second, "==", 0)
    if func in ("div", "truediv"):
        result = arithmetic("Div", first, second, dtype)
    else:
        result = divided(as_operand(first), as_operand(second), dtype, remainder=func == "mod")
    if fill is not None:
        return logic.choose(first.space, is_zero, fill, result, dtype)
    first.space.guard(is_zero.tensor(), f"a division by a {second.name!r} of 0")
    return result


def aggregate(step: PipelineStep) -> list[Feature]:
    maker = step.estimator
    funcs = maker.func if isinstance(maker.func, list) else [maker.func]
    if odd := [each for each in funcs if each not in AGGREGATES]:
        raise Declined(
            f"no converter handles the function {short(odd[0])}",
            f"name the functions as strings among {listing(AGGREGATES, len(AGGREGATES))}",
        )
    columns = _columns(step, maker.variables)
    skips = maker.missing_values == "ignore"
    common = common_type(*columns)
    floats = common if common.kind == "f" else FLOAT64
    results = [reduced(func, columns, floats, skips).feature for func in funcs]
    new = dict(zip(maker._get_new_features_name(), results, strict=True))
    return _with_new(step, new, maker.variables)


def cycles(step: PipelineStep) -> list[Feature]:
    maker, types, new = step.estimator, types_of(step.result.sample), Columns()
    for name, column in zip(maker.variables_, _columns(step, maker.variables_), strict=True):
        period, dtype = maker.max_values_[name], types[f"{name}_sin"]
        if splits_somewhere(step):
            pair = _tabulated_cycle(step, name, column.feature, period, dtype)
        else:
            angle = arithmetic("Mul", column, 2.0 * np.pi / period, dtype)
            pair = [function(each, angle, dtype).feature for each in (np.sin, np.cos)]
        new[f"{name}_sin"], new[f"{name}_cos"] = pair
    return _with_new(step, new, maker.variables_)


def _tabulated_cycle(
    step: PipelineStep, name: Hashable, feature: Feature, period: float, dtype: DType
) -> list[Feature]:
    """Two hours may have sines that differ only in the last bit, and a tree may split there."""
    length = math.ceil(min(max(abs(period), 64), _LONGEST_CYCLE))
    keys = np.arange(-length, 2 * length + 1)
    if not as_frame(step.data.sample)[name].isin(keys).all():
        raise Declined(
            f"the last bit of the sine of {name!r}, which is no small whole number, may decide a "
            "later split",
            "round that column before the step",
        )
    angles = keys.astype(dtype) * (2.0 * np.pi / period)
    table = np.vstack([np.transpose([np.sin(angles), np.cos(angles)]), [0, 0]])
    return [f.cast(dtype) for f in encoded(step, feature, keys.tolist(), table, strict=True)]
