"""Arithmetic with NumPy's types. A row whose integers would wrap around gets no answer."""

import functools
import math
import operator as python
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.types import BOOL, FLOAT64, DType
from onnxtransform._export.functions import STEP_FUNCTIONS, TRACED_FUNCTIONS
from onnxtransform._export.operations import Arithmetic, Function, Replace, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.column import Column, common_type, space_of
from onnxtransform._export.tracing.columns.exactness import (
    LARGEST_INTEGER,
    as_operand,
    decisive,
    halves_in_range,
    on_columns,
    settled,
    splits_somewhere,
    whole,
    within,
)
from onnxtransform._export.tracing.columns.logic import bounds_of, held_type, number

NO_NEGATIVE_ZERO = Replace(Span.of(0.0), 0.0)
_PYTHON = {"Add": python.add, "Sub": python.sub, "Mul": python.mul}
_PERIODIC = (np.sin, np.cos, np.tan)
_MOST_FACTORS = 8


def as_float(column: Column, dtype: DType) -> Column:
    return replace(column.held_as(held_type(dtype)), dtype=dtype, categories=None)


def arithmetic(operator: str, first: Any, second: Any, dtype: DType) -> Column:
    """``operator`` is Add, Sub, Mul or Div, and ``dtype`` the result's type."""
    first, second = number(first), number(second)
    if dtype == BOOL:
        return logic.combined({"Add": "Or", "Mul": "And"}[operator], first, second)
    if dtype.kind == "f":
        return _in_floats(operator, first, second, held_type(dtype))
    first, second = on_columns(as_operand, first, second)
    ends = [_PYTHON[operator](a, b) for a in bounds_of(first) for b in bounds_of(second)]
    result = _in_floats(operator, first, second, FLOAT64)
    result = integers(result, dtype, min(ends), max(ends), logic.may_be_null(first, second))
    if operator == "Mul" and min(*bounds_of(first), *bounds_of(second)) < 0:
        unsigned = result.then(NO_NEGATIVE_ZERO)
        return replace(result, feature=unsigned.feature, grid=unsigned.grid)
    return result


def integers(column: Column, dtype: DType, least: float, greatest: float, nullable: bool) -> Column:
    """Whole numbers between two bounds, as integers of a type that may not hold them all."""
    low, high = (
        max(np.iinfo(dtype).min, -LARGEST_INTEGER),
        min(np.iinfo(dtype).max, LARGEST_INTEGER),
    )
    if least < low or greatest > high:
        column.limit(low, high, f"an integer that would wrap around in {dtype}, or is beyond 2**53")
    column = replace(column, dtype=dtype, nullable=nullable, categories=None)
    return within(column, min(max(least, low), high), max(min(greatest, high), low))


def _in_floats(operator: str, first: Any, second: Any, held: DType) -> Column:
    space = space_of(first, second)
    if not isinstance(first, Column) and operator != "Div":
        if operator == "Sub":
            second, operator = second.held_as(held).then(Arithmetic("Mul", -1.0)), "Add"
        first, second = second, first
    if not isinstance(second, Column):
        column: Column = first.held_as(held)
        value = float(held.type(second))
        if operator == "Add" and value == 0:  # ONNX Runtime drops this sum, and keeps -0.0
            return column.then(NO_NEGATIVE_ZERO)
        result = column.then(Arithmetic(operator, value))
        has_pole = not math.isfinite(value) or (value == 0 and operator != "Sub")
        return space.computed(result) if has_pole else result
    if not isinstance(first, Column) and first == 1:  # it would fuse 1 / x * y into y / x
        return function(np.reciprocal, second, held)
    both = on_columns(settled, first, second)
    tensor = space.node(operator, *(logic.tensor_of(space, each, held) for each in both))
    return space.result(tensor, held, both)


def function(ufunc: Any, column: Column, dtype: DType) -> Column:
    """One of ``TRACED_FUNCTIONS``, with a result of this type."""
    if dtype.kind != "f":
        return _of_integers(ufunc, column, dtype)
    column = column.held_as(held_type(dtype))
    if ufunc in STEP_FUNCTIONS:
        column = decisive(column, halves_in_range(column))
    elif ufunc is np.sign:
        column = decisive(column, [0])
    return _applied(TRACED_FUNCTIONS[ufunc], column)


def _applied(function: Function, column: Column) -> Column:
    result = column.then(function)
    if function.increasing or function.compute in (np.abs, np.negative, np.square):
        return result
    if function.compute in _PERIODIC:
        result = settled(result, by_window=splits_somewhere(column.space.step))
    return column.space.computed(settled(result))  # its poles are found by a guard


def _of_integers(ufunc: Any, column: Column, dtype: DType) -> Column:
    if ufunc in STEP_FUNCTIONS:
        return whole(column)
    if ufunc is np.abs and column.bounds[0] >= 0:
        return column
    if ufunc is np.square:
        return arithmetic("Mul", column, column, dtype)
    if ufunc is np.negative and dtype != BOOL:
        return arithmetic("Sub", 0, column, dtype)
    if ufunc not in (np.abs, np.sign):
        raise Declined(f"it takes np.{ufunc.__name__} of {dtype}")
    column = as_operand(column)
    least, greatest = (-1, 1) if ufunc is np.sign else (0, max(map(abs, column.bounds)))
    result = column.held_as(FLOAT64).then(TRACED_FUNCTIONS[ufunc])
    return integers(result, dtype, least, greatest, column.nullable)


def rounded(column: Column, decimals: int) -> Column:
    """NumPy scales by a power of ten, takes the nearest even integer, and scales back."""
    dtype = column.dtype
    if dtype.kind in "biu" and decimals >= 0:
        return whole(column)
    if dtype.kind != "f" or abs(decimals) > 22:
        raise Declined(f"it rounds {dtype} to {decimals} decimals")
    if not decimals:
        return function(np.rint, column, dtype)
    there, back = ("Mul", "Div") if decimals > 0 else ("Div", "Mul")
    scale = 10.0 ** abs(decimals)
    nearest = function(np.rint, arithmetic(there, column, scale, dtype), dtype)
    return arithmetic(back, nearest, scale, dtype)


def divided(first: Any, second: Any, dtype: DType, remainder: bool) -> Column:
    """``//``, or ``%`` for the ``remainder``."""
    first, second = (decisive(e) if isinstance(e, Column) else number(e) for e in (first, second))
    if dtype.kind == "f":
        return _divided_floats(first, second, dtype, remainder)
    first, second = on_columns(whole, first, second)
    space, (low, high) = space_of(first, second), bounds_of(second)
    if isinstance(second, Column) and low <= 0 <= high:
        zeros = logic.compare(second, "==", 0).tensor()
        space.guard(zeros, "a division of integers by zero", is_usual=True)
    elif low == high == 0:
        raise Declined("it divides integers by zero")
    # Below 2**53, no quotient of integers is rounded up to a whole number.
    quotient = function(np.floor, _in_floats("Div", first, second, FLOAT64), FLOAT64)
    nullable = logic.may_be_null(first, second)
    if remainder:
        rest = _in_floats("Sub", first, _in_floats("Mul", quotient, second, FLOAT64), FLOAT64)
        return integers(rest, dtype, min(low + 1, 0), max(high - 1, 0), nullable)
    divisors = [each for each in (low, high, -1, 1) if each and low <= each <= high]
    ends = [a // b for a in bounds_of(first) for b in divisors]
    quotient = quotient.then(NO_NEGATIVE_ZERO) if low < 0 else quotient
    return integers(quotient, dtype, min(ends), max(ends), nullable)


def _divided_floats(first: Any, second: Any, dtype: DType, remainder: bool) -> Column:
    """Python's rule: C's remainder takes the divisor's sign, and the quotient follows from it."""
    space, held = space_of(first, second), held_type(dtype)
    node, (a, b) = space.node, (logic.tensor_of(space, each, held) for each in (first, second))
    zero, half = space.constant(0, held), space.constant(0.5, held)

    def column(tensor: str, own: DType = held) -> Column:
        return space.result(tensor, own, [first, second])

    def pick(condition: str, then: str, otherwise: str) -> Column:
        return logic.choose(space, column(condition, BOOL), column(then), column(otherwise), held)

    rest = node("Mod", a, b, fmod=1)
    wraps = node("Less", node("Mul", node("Sign", rest), node("Sign", b)), zero)
    if remainder:
        own = pick(wraps, node("Add", rest, b), rest).tensor()
        return pick(node("Equal", own, zero), node("Mul", node("Abs", own), node("Sign", b)), own)
    near = node("Sub", node("Div", node("Sub", a, rest), b), space.cast(wraps, held))
    floor, plain = node("Floor", near), node("Div", a, b)
    nearest = node("Add", floor, space.cast(node("Greater", node("Sub", near, floor), half), held))
    signed = pick(node("Equal", near, zero), node("Mul", plain, zero), nearest).tensor()
    by_zero = node("Expand", node("Equal", b, zero), node("Shape", plain))
    return pick(by_zero, plain, signed)


def power(base: Any, exponent: Any, dtype: DType) -> Column:
    base, exponent = number(base), number(exponent)
    if dtype.kind != "f":
        if isinstance(exponent, Column) or not 1 <= exponent <= _MOST_FACTORS:
            raise Declined("it takes such a power of integers", "convert them to float first")
        factors = [base] * int(exponent)
        return functools.reduce(lambda a, b: arithmetic("Mul", a, b, dtype), factors)  # type: ignore[no-any-return]
    space, held = space_of(base, exponent), held_type(dtype)
    if isinstance(exponent, Column):
        both = [logic.tensor_of(space, each, held) for each in on_columns(settled, base, exponent)]
        result = space.result(space.node("Pow", *both), held, [base, exponent])
        space.step.rounds(result.feature.field.tensor, held)
        return result
    value, base = float(held.type(exponent)), as_float(base, held)
    if value == 1:
        return base  # type: ignore[no-any-return]
    if value % 1 and base.bounds[0] == -math.inf:  # NumPy's paths differ on it
        base.limit(-np.finfo(held).max, math.inf, "a root of minus infinity")
    if ufunc := {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}.get(value):
        return function(ufunc, base, held)
    return _applied(_power(value), function(np.abs, base, held) if value % 2 == 0 else base)


@functools.cache
def _power(exponent: float) -> Function:
    return Function(
        lambda values: np.power(values, exponent),
        lambda add, x: add("Pow", x, add.constant(exponent)),
        increasing=exponent > 0,
        least=0 if exponent > 0 and exponent % 2 != 1 else -math.inf,
    )


def angle(rise: Any, run: Any, dtype: DType) -> Column:
    """``np.arctan2``. The sign of a reciprocal tells -0.0 from 0.0."""
    space = space_of(rise, run)
    y, x = (
        as_float(e, FLOAT64) if isinstance(e, Column) else space.filled_with(number(e), FLOAT64)
        for e in (rise, run)
    )
    node, zero, (top, bottom) = space.node, space.constant(0), (y.tensor(), x.tensor())
    space.guard(node("And", node("IsInf", top), node("IsInf", bottom)), "an angle of infinities")
    down, left = (node("Less", node("Add", e, node("Reciprocal", e)), zero) for e in (top, bottom))
    at_origin = node("And", node("Equal", top, zero), node("Equal", bottom, zero))
    slope = node("Where", at_origin, zero, node("Div", top, bottom))
    turn = node("Where", down, space.constant(-math.pi), space.constant(math.pi))
    inner = function(np.arctan, space.result(slope, FLOAT64, [y, x]), FLOAT64)
    total = node("Add", inner.tensor(), node("Where", left, turn, zero))
    return as_float(space.result(total, FLOAT64, [inner]), dtype)


def result_type(operands: Any, seen: Any) -> DType:
    """Integers stay integers in a table without nulls, whatever type was ``seen`` in the sample."""
    common = common_type(*map(number, operands))
    is_float = isinstance(seen, np.dtype) and seen.kind == "f"
    return common if common.kind != "f" or not is_float else seen
