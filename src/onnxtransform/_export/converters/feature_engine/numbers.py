"""The cappers, and the steps that apply a function to each number."""

import math
import sys
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export.converters.feature_engine.frames import (
    Columns,
    as_floats,
    changed,
    held,
    types_of,
)
from onnxtransform._export.converters.powers import power_function
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import FUNCTIONS, log1p
from onnxtransform._export.operations import Arithmetic, Function, Indicate, Replace, Span
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.tracing.columns import arithmetic, logic
from onnxtransform._export.tracing.columns.column import Column, Workspace
from onnxtransform._model.builder import Builder

_FAR = 1e8  # from here on, x * x + 1 rounds to x * x


def cap(step: PipelineStep) -> list[Feature]:
    capper = step.estimator
    tails = {"right": capper.right_tail_caps_, "left": capper.left_tail_caps_}
    given = as_floats(step, tails["right"] | tails["left"])
    capped, beyond = dict(given), {}
    for tail, caps in tails.items():
        for name, value in caps.items():
            feature, sign = capped[name], 1 if tail == "right" else -1
            end = held(feature, value)
            past = float(np.nextafter(feature.dtype.type(end), sign * np.inf))
            if not math.isnan(end):
                capped[name] = feature.then(Replace(Span(*sorted([end, sign * math.inf])), end))
            span = Span(*sorted([past, sign * math.inf])) if math.isfinite(end) else Span(1, 0)
            beyond[name, tail] = given[name].then(Indicate(span)).cast(FLOAT64).giving(FLOAT32)
            _column(step, feature).note([end, past])
    if not getattr(capper, "add_indicators", False):
        return changed(step, capped)
    order = [(name, tail) for name in capper.variables_ for tail in ("left", "right")]
    return changed(step, capped) + [beyond[each] for each in order if each in beyond]


def _column(step: PipelineStep, feature: Feature) -> Column:
    return Workspace(step).column(feature)


def _variables(step: PipelineStep) -> Columns:
    return as_floats(step, step.estimator.variables_)


def _positive(step: PipelineStep, feature: Feature) -> Feature:
    _column(step, feature).limit(math.ulp(0), math.inf, f"a {feature.field.name!r} of 0 or less")
    return feature


def _of(values: Any, name: Hashable) -> float:
    return float(values[name] if isinstance(values, dict) else values)


def logarithm(step: PipelineStep) -> list[Feature]:
    """LogCpTransformer adds a constant first."""
    function, results = FUNCTIONS[np.log if step.estimator.base == "e" else np.log10], {}
    for name, feature in _variables(step).items():
        shift = _of(getattr(step.estimator, "C_", 0), name)
        shifted = feature.then(Arithmetic("Add", shift)) if shift else feature
        results[name] = _positive(step, shifted).then(function)
    return changed(step, results)


def power(step: PipelineStep) -> list[Feature]:
    results = {
        name: arithmetic.power(_column(step, feature), step.estimator.exp, FLOAT64).feature
        for name, feature in _variables(step).items()
    }
    return changed(step, results)


def reciprocal(step: PipelineStep) -> list[Feature]:
    results = {}
    for name, feature in _variables(step).items():
        column = _column(step, feature)
        step.guard(logic.compare(column, "==", 0).tensor(), f"a {name!r} of 0")
        results[name] = arithmetic.function(np.reciprocal, column, FLOAT64).feature
    return changed(step, results)


def arcsine(step: PipelineStep) -> list[Feature]:
    results = {}
    for name, feature in _variables(step).items():
        column = _column(step, feature)
        column.limit(0, 1, f"a {name!r} that is not between 0 and 1")
        root = arithmetic.function(np.sqrt, column, feature.dtype)
        results[name] = arithmetic.function(np.arcsin, root, feature.dtype).feature
    return changed(step, results)


def _arcsinh(add: Builder, x: str) -> str:
    one, size = add.constant(1.0), add("Abs", x)
    square = add("Mul", x, x)
    more = add("Div", square, add("Add", one, add("Sqrt", add("Add", one, square))))
    near = log1p(add, add("Add", size, more))
    far = add("Add", add("Log", size), add.constant(math.log(2)))
    chosen = add("Where", add("Less", size, add.constant(_FAR)), near, far)
    return add("Mul", add("Sign", x), chosen)


def hyperbolic_arcsine(step: PipelineStep) -> list[Feature]:
    operations = (
        Arithmetic("Sub", float(step.estimator.loc)),
        Arithmetic("Div", float(step.estimator.scale)),
        Function(np.arcsinh, _arcsinh, increasing=True),
    )
    return changed(step, {name: f.then(*operations) for name, f in _variables(step).items()})


def box_cox(step: PipelineStep) -> list[Feature]:
    results = {
        name: _positive(step, feature).then(_bend(step, "box-cox", name, feature.dtype))
        for name, feature in _variables(step).items()
    }
    return changed(step, results)


def yeo_johnson(step: PipelineStep) -> list[Feature]:
    """SciPy takes the logarithm in the column's own type, and may go on in a wider one."""
    types, results = types_of(step.data.sample), {}
    for name, feature in _variables(step).items():
        if types[name].itemsize < FLOAT32.itemsize:
            raise Declined(
                f"its precision for the {types[name]} of {name!r} depends on the other rows' nulls",
                "convert that column to float64 before the pipeline",
            )
        dtype = FLOAT32 if types[name] == FLOAT32 else FLOAT64
        results[name] = feature.then(_bend(step, "yeo-johnson", name, dtype))
    return changed(step, results)


def _bend(step: PipelineStep, method: str, name: Hashable, dtype: DType) -> Function:
    """A power transform with the values that SciPy gives for a column of this type."""
    compute = getattr(sys.modules["scipy.stats"], method.replace("-", ""))
    power = step.estimator.lambda_dict_[name]
    step.export.in_float32 |= dtype == FLOAT32
    function = power_function(method, power, False)
    return replace(function, compute=lambda x: compute(x.astype(dtype), power))


def normalize_mean(step: PipelineStep) -> list[Feature]:
    means, ranges = step.estimator.mean_, step.estimator.range_
    results = {
        name: feature.then(
            Arithmetic("Sub", _of(means, name)), Arithmetic("Div", _of(ranges, name))
        )
        for name, feature in _variables(step).items()
    }
    return changed(step, results)
