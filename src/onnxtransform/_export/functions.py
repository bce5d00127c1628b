"""The NumPy functions that a graph can hold, and their nodes on doubles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxtransform._export.operations import Function
from onnxtransform._model.builder import Builder

_FAR_TAIL, _TERMS = 7.0, 75  # both leave an error of about 1e-12


def log1p(add: Builder, x: str) -> str:
    """The logarithm of the rounded sum, less the effect of that rounding."""
    one = add.constant(1.0)
    total = add("Add", x, one)
    error = add("Div", add("Sub", add("Sub", total, one), x), total)
    return add(
        "Sub", add("Log", total), add("Where", add("IsNaN", error), add.constant(0.0), error)
    )


def expm1(add: Builder, x: str) -> str:
    """Near zero, dividing by the logarithm cancels the rounding of the exponential."""
    one, power = add.constant(1.0), add("Exp", x)
    plain = add("Sub", power, one)
    small = add("Mul", plain, add("Div", x, add("Log", power)))
    small = add("Where", add("Equal", power, one), x, small)
    return add("Where", add("Less", add("Abs", x), one), small, plain)


def normal_cdf(add: Builder, x: str) -> str:
    """ONNX Runtime's Erf takes only float32. All terms of this series have one sign."""
    x = add("Clip", x, add.constant(-_FAR_TAIL), add.constant(_FAR_TAIL))
    square, series = add("Mul", x, x), add.constant(1.0)
    for odd in range(2 * _TERMS + 1, 1, -2):
        term = add("Mul", series, add("Div", square, add.constant(float(odd))))
        series = add("Add", term, add.constant(1.0))
    density = add("Exp", add("Mul", square, add.constant(-0.5)))
    area = add("Mul", add("Mul", x, series), density)
    return add("Add", add("Div", area, add.constant(math.sqrt(math.tau))), add.constant(0.5))


def _node(operator: str) -> Callable[[Builder, str], str]:
    return lambda add, x: add(operator, x)


def _logarithm(base: float) -> Callable[[Builder, str], str]:
    return lambda add, x: add("Div", add("Log", x), add.constant(math.log(base)))


def _truncate(add: Builder, x: str) -> str:
    return add("Where", add("Less", x, add.constant(0.0)), add("Ceil", x), add("Floor", x))


FUNCTIONS: dict[Any, Function] = {
    each.compute: each
    for each in (
        Function(np.log, _node("Log"), increasing=True, least=0),
        Function(np.log2, _logarithm(2), increasing=True, least=0),
        Function(np.log10, _logarithm(10), increasing=True, least=0),
        Function(np.log1p, log1p, increasing=True, least=-1),
        Function(np.sqrt, _node("Sqrt"), increasing=True, least=0),
        Function(np.exp, _node("Exp"), increasing=True),
        Function(np.expm1, expm1, increasing=True),
        Function(np.tanh, _node("Tanh"), increasing=True),
        Function(np.floor, _node("Floor"), increasing=True, exact=True),
        Function(np.ceil, _node("Ceil"), increasing=True, exact=True),
        Function(np.trunc, _truncate, increasing=True, exact=True),
        Function(np.abs, _node("Abs"), exact=True),
        Function(np.negative, _node("Neg"), exact=True),
        Function(np.square, lambda add, x: add("Mul", x, x), exact=True),
    )
}
