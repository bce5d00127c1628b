"""The mean of a GaussianProcessRegressor."""

import math
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.converters.linear import affine, dense, doubles_of
from onnxtransform._export.features import Feature, float_type
from onnxtransform._export.scores import scaled
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.builder import Builder

_MATERN: dict[float, list[float]] = {0.5: [1], 1.5: [1, 1], 2.5: [1 / 3, 1, 1]}
"""Maps each smoothness to the coefficients of the polynomial in front of the exponential."""


def gaussian_process(step: PipelineStep) -> list[Feature]:
    add, model = step.add, step.estimator
    similar = _kernel(add, model.kernel_, doubles_of(step), dense(model.X_train_))
    means = affine(step, similar, np.transpose(model.alpha_), 0)
    means = add("Mul", means, add.constant(model._y_train_std, FLOAT64))
    means = add("Add", means, add.constant(model._y_train_mean, FLOAT64))
    return step.doubles(means, len(step.result_types), float_type(step.features))


def _kernel(add: Builder, kernel: Any, rows: str, points: Array) -> str:
    def squares() -> str:
        """Sum term by term, since the weights of a process without noise magnify any
        cancellation.
        """
        gaps = add("Sub", add.along("Unsqueeze", rows, [1]), add.constant(points))
        gaps = add("Div", gaps, add.constant(kernel.length_scale, FLOAT64))
        return add.along("ReduceSum", add("Mul", gaps, gaps), [2])

    def plus(values: str, number: float) -> str:
        return add("Add", values, add.constant(number, FLOAT64))

    kind = type(kernel)
    match kind.__name__ if kind.__module__.startswith("sklearn.") else None:
        case "Sum" | "Product" as name:
            parts = (_kernel(add, each, rows, points) for each in (kernel.k1, kernel.k2))
            return add("Add" if name == "Sum" else "Mul", *parts)
        case "Exponentiation":
            base = _kernel(add, kernel.kernel, rows, points)
            return add("Pow", base, add.constant(kernel.exponent, FLOAT64))
        case "ConstantKernel" | "WhiteKernel":  # noise is between no two different rows
            zeros = add("MatMul", rows, add.constant(np.zeros_like(points.T)))
            return plus(zeros, getattr(kernel, "constant_value", 0))
        case "DotProduct":
            return plus(add("MatMul", rows, add.constant(points.T)), kernel.sigma_0**2)
        case "RBF" | "Matern" if getattr(kernel, "nu", math.inf) == math.inf:
            return add("Exp", scaled(add, squares(), "Mul", -0.5))
        case "Matern" if kernel.nu in _MATERN:
            distances = scaled(add, add("Sqrt", squares()), "Mul", math.sqrt(2 * kernel.nu))
            polynomial = add.constant(0.0)
            for coefficient in _MATERN[kernel.nu]:
                polynomial = plus(add("Mul", polynomial, distances), coefficient)
            return add("Mul", polynomial, add("Exp", add("Neg", distances)))
        case "RationalQuadratic":
            base = plus(scaled(add, squares(), "Div", 2 * kernel.alpha), 1)
            return add("Pow", base, add.constant(-kernel.alpha, FLOAT64))
        case "ExpSineSquared":
            turn = math.pi * kernel.length_scale / kernel.periodicity
            sines = add("Sin", scaled(add, add("Sqrt", squares()), "Mul", turn))
            return add(
                "Exp", scaled(add, add("Mul", sines, sines), "Mul", -2 / kernel.length_scale**2)
            )
    raise Declined(f"no converter handles the kernel {kernel!r}", "train with another kernel")
