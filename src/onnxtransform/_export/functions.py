"""The NumPy functions that a graph can hold, and their nodes on doubles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64
from onnxtransform._export.operations import Function
from onnxtransform._model.builder import Builder

_FAR_TAIL, _TERMS = 7.0, 75  # both leave an error of about 1e-12
_VERTICAL = 1e30  # a slope from which all angles round to a right one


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


def tangent(add: Builder, x: str) -> str:
    return add("Div", add("Sin", x), add("Cos", x))


def arctangent(add: Builder, x: str) -> str:
    """ONNX Runtime's Atan takes only float32. The tangent of its error corrects it."""
    far = add("Mul", add("Sign", x), add.constant(_VERTICAL))
    x = add("Where", add("Greater", add("Abs", x), add.constant(_VERTICAL)), far, x)
    rough = add.cast(add("Atan", add.cast(x, FLOAT32)), FLOAT64)
    sine, cosine = add("Sin", rough), add("Cos", rough)
    rise = add("Sub", add("Mul", x, cosine), sine)
    return add("Add", rough, add("Div", rise, add("Add", cosine, add("Mul", x, sine))))


def arcsine(add: Builder, x: str) -> str:
    one = add.constant(1.0)
    cosine = add("Sqrt", add("Mul", add("Sub", one, x), add("Add", one, x)))
    return arctangent(add, add("Div", x, cosine))


def arccosine(add: Builder, x: str) -> str:
    one = add.constant(1.0)
    half = arctangent(add, add("Sqrt", add("Div", add("Sub", one, x), add("Add", one, x))))
    return add("Add", half, half)


def _cube_root(add: Builder, x: str) -> str:
    return add("Mul", add("Sign", x), add("Pow", add("Abs", x), add.constant(1 / 3)))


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
        Function(np.sqrt, _node("Sqrt"), increasing=True, least=0, exact=True),
        Function(np.exp, _node("Exp"), increasing=True),
        Function(np.expm1, expm1, increasing=True),
        Function(np.tanh, _node("Tanh"), increasing=True),
        Function(np.floor, _node("Floor"), increasing=True, exact=True),
        Function(np.ceil, _node("Ceil"), increasing=True, exact=True),
        Function(np.trunc, _truncate, increasing=True, exact=True),
        Function(np.rint, _node("Round"), increasing=True, exact=True),
        Function(np.abs, _node("Abs"), exact=True),
        Function(np.negative, _node("Neg"), exact=True),
        Function(np.square, lambda add, x: add("Mul", x, x), exact=True),
    )
}
"""Those that a step may be given by name, also for a sparse matrix or a target."""

TRACED_FUNCTIONS = FUNCTIONS | {
    each.compute: each
    for each in (
        Function(np.sin, _node("Sin")),
        Function(np.cos, _node("Cos")),
        Function(np.tan, tangent),
        Function(np.arcsin, arcsine),
        Function(np.arccos, arccosine),
        Function(np.arctan, arctangent, increasing=True),
        Function(np.cbrt, _cube_root, increasing=True),
        Function(np.sign, _node("Sign"), increasing=True, exact=True),
        Function(np.reciprocal, _node("Reciprocal"), exact=True),
    )
}
"""All those of one argument that feature code may call."""

STEP_FUNCTIONS = (np.floor, np.ceil, np.trunc, np.rint)
"""Those whose result the last bit of their argument can change by one."""
