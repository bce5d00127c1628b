"""PowerTransformer, in the form in which SciPy computes its two transforms."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._export.converters.scalers import (
    FORMULAS,
    floats,
    in_place,
    inverse,
    standardized,
)
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import expm1, log1p
from onnxtransform._export.limits import require
from onnxtransform._export.operations import Function
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import Limits


def power_transform(step: PipelineStep) -> list[Feature]:
    transformer = step.estimator
    step.export.in_float32 |= step.result_types[0] == FLOAT32
    if transformer.method == "box-cox":
        require(step, floats(step), Limits(math.ulp(0), None, True))
    features = [
        feature.then(_as_computed_by(transformer, power)).giving(FLOAT32)
        for feature, power in zip(floats(step), transformer.lambdas_, strict=True)
    ]
    return standardized(features, transformer._scaler) if transformer.standardize else features


def undo_power_transform(transformer: Any, features: list[Feature]) -> list[Feature]:
    if transformer.standardize:
        features = in_place(features, inverse(FORMULAS["StandardScaler"](transformer._scaler)))
    return [
        feature.then(power_function(transformer.method, power, True))
        for feature, power in zip(features, transformer.lambdas_, strict=True)
    ]


def _as_computed_by(transformer: Any, power: Any) -> Function:
    function = power_function(transformer.method, power, False)
    if transformer.method == "box-cox":  # SciPy's logarithm has other last bits than NumPy's
        boxcox = sys.modules["scipy.special"].boxcox
        return replace(function, compute=lambda x: boxcox(x, power))
    # Older releases of scikit-learn have a formula of their own, which rounds unlike SciPy's.
    own = getattr(transformer, "_yeo_johnson_transform", None)
    if own:
        return replace(function, compute=lambda x: own(x, power))
    return function


def power_function(method: str, power: Any, undo: bool) -> Function:
    """Box-Cox bends log(x). Yeo-Johnson bends log1p(|x|), by another power below zero."""
    inner, outer = (np.log1p, np.expm1) if undo else (np.expm1, np.log1p)

    def bend(x: Array, by: Any) -> Array:
        return x if by == 0 else np.asarray(inner(by * x) / by)

    def bend_nodes(add: Builder, x: str, by: Any) -> str:
        factor, nodes = add.constant(float(by)), log1p if undo else expm1
        return x if by == 0 else add("Div", nodes(add, add("Mul", x, factor)), factor)

    def compute(x: Array) -> Array:
        if method == "box-cox":
            wide = x.astype(np.float64)
            return np.exp(bend(wide, power)) if undo else bend(np.log(wide), power)
        size = np.abs(x)
        up, down = (outer(bend(size, by)) if undo else bend(outer(size), by) for by in powers)
        return np.where(x >= 0, up, -down)

    def nodes(add: Builder, x: str) -> str:
        if method == "box-cox":
            bent = bend_nodes(add, x if undo else add("Log", x), power)
            return add("Exp", bent) if undo else bent
        size = add("Abs", x) if undo else log1p(add, add("Abs", x))
        up, down = (bend_nodes(add, size, by) for by in powers)
        up, down = (expm1(add, up), expm1(add, down)) if undo else (up, down)
        return add("Where", add("Less", x, add.constant(0.0)), add("Neg", down), up)

    powers = power, 2 - power
    return Function(compute, nodes, not undo, 0 if method == "box-cox" else -math.inf)
