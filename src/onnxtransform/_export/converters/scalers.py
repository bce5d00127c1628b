"""Scalers, in the order and the precision of scikit-learn's own arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export.features import Feature, float_type
from onnxtransform._export.operations import Arithmetic, Indicate, Replace, Span
from onnxtransform._export.step import PipelineStep

Formula = list[tuple[str, Any]]
"""Operators, each with an operand for every column."""
_INVERSE = {"Add": "Sub", "Sub": "Add", "Mul": "Div", "Div": "Mul"}


def _standard(scaler: Any) -> Formula:
    return [("Sub", scaler.mean_)] * scaler.with_mean + [("Div", scaler.scale_)] * scaler.with_std


def _robust(scaler: Any) -> Formula:
    centring = [("Sub", scaler.center_)] * scaler.with_centering
    return [*centring, *[("Div", scaler.scale_)] * scaler.with_scaling]


FORMULAS: dict[str, Callable[[Any], Formula]] = {
    "StandardScaler": _standard,
    "RobustScaler": _robust,
    "MinMaxScaler": lambda scaler: [("Mul", scaler.scale_), ("Add", scaler.min_)],
    "MaxAbsScaler": lambda scaler: [("Div", scaler.scale_)],
}


def in_place(features: list[Feature], formula: Formula) -> list[Feature]:
    """Compute in the wider type and round to the type of X, as NumPy's ``X -= operand`` does."""
    for operator, operands in formula:
        features = [
            feature.cast(np.promote_types(feature.dtype, operand.dtype))
            .then(Arithmetic(operator, float(operand)))
            .cast(feature.dtype)
            for feature, operand in zip(features, operands, strict=True)
        ]
    return features


def inverse(formula: Formula) -> Formula:
    return [(_INVERSE[operator], operands) for operator, operands in reversed(formula)]


def floats(step: PipelineStep) -> list[Feature]:
    """A step's features in the type in which it computes, which is that of its result."""
    output_type, dtype = float_type(step.features), step.result_types[0]
    return [
        f.cast(dtype if dtype.kind == "f" else FLOAT64).giving(output_type) for f in step.features
    ]


def standardized(features: list[Feature], scaler: Any) -> list[Feature]:
    formula = _standard(scaler)
    if _rounds_its_operands():
        formula = [(name, values.astype(features[0].dtype)) for name, values in formula]
    return in_place(features, formula)


def _rounds_its_operands() -> bool:
    """StandardScaler rounds its operands since scikit-learn 1.8."""
    scaler = StandardScaler(with_std=False).set_output(transform="default").fit([[0.1]])
    return bool(scaler.transform(np.array([[0.1]], FLOAT32))[0, 0] == 0)


def scale(name: str, step: PipelineStep) -> list[Feature]:
    scaler, features = step.estimator, floats(step)
    if step.reads_sparse("last bits"):
        features = in_place(features, [("Mul", 1 / v) for _, v in FORMULAS[name](scaler)])
    elif name == "StandardScaler":
        features = standardized(features, scaler)
    else:
        features = in_place(features, FORMULAS[name](scaler))
    if not getattr(scaler, "clip", False):
        return features
    low, high = getattr(scaler, "feature_range", (-1, 1))
    clip = Replace(Span(-math.inf, low), low), Replace(Span(high, math.inf), high)
    return [feature.then(*clip) for feature in features]


def binarize(step: PipelineStep) -> list[Feature]:
    features = floats(step)
    dtype = features[0].dtype
    above = Span(float(np.nextafter(dtype.type(step.estimator.threshold), np.inf)), math.inf)
    return [feature.then(Indicate(above)).cast(dtype) for feature in features]
