"""Operators, their methods in pandas, and NumPy's functions of numbers."""

import functools
import math
from typing import Any

import numpy as np

from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, DType
from onnxtransform._export.functions import TRACED_FUNCTIONS
from onnxtransform._export.operations import Indicate, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing import times
from onnxtransform._export.tracing.calls import Call, only, rule
from onnxtransform._export.tracing.columns import arithmetic, categories, logic, texts
from onnxtransform._export.tracing.columns.arithmetic import result_type
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.columns.reductions import extreme
from onnxtransform._export.tracing.values import Traced, is_category

_NODES = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
_SYMBOLS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_SYMBOLS |= {"greater": ">", "greater_equal": ">="}
OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
"""Python's name for each operator, and its ufunc's."""
_METHODS = {**OPERATORS, "div": "divide", "divide": "divide"}
_METHODS |= {"subtract": "subtract", "multiply": "multiply"}


def _names(prefix: str, words: Any) -> str:
    return " ".join(prefix + word for word in words)


def _calculate(word: str, seen: DType, first: Any, second: Any) -> Column:
    if logic.is_time(first) or logic.is_time(second):
        return times.calculate(word, first, second)
    if word == "add" and (logic.is_text(first) or logic.is_text(second)):
        return texts.joined(first, second)
    dtype = seen if word == "divide" else result_type((first, second), seen)
    if seen == BOOL and dtype != BOOL:
        raise Declined("its operands are booleans for some tables, and numbers for others")
    if word in _NODES:
        return arithmetic.arithmetic(_NODES[word], first, second, dtype)
    if dtype == BOOL:
        raise Declined(f"it takes np.{word} of booleans")
    if word == "power":
        return arithmetic.power(first, second, dtype)
    return arithmetic.divided(first, second, dtype, remainder=word == "remainder")


def _compare(word: str, seen: DType, first: Any, second: Any) -> Column:
    if logic.is_time(first) or logic.is_time(second):
        return times.compare(first, _SYMBOLS[word], second)
    return logic.compare(first, _SYMBOLS[word], second)


def _binary(
    call: Call, word: str, first: Any, second: Any, along_rows: bool = False
) -> list[Column]:
    tables = [each for each in (first, second) if isinstance(each, Traced)]
    if word not in _SYMBOLS:
        # pd.NA passes through these as NaN does.
        compute = functools.partial(_calculate, word)
        return call.each(compute, first, second, along_rows=along_rows, any_nulls=word in _NODES)
    types = [dtype for table in tables for dtype in table.types]
    if "equal" not in (word, word.removeprefix("not_")) and any(map(is_category, types)):
        raise Declined("it orders categories", "compare their cat.codes")
    if any(table.is_array and table.real.dtype == object for table in tables[1:]):
        raise Declined("it compares arrays of objects, in which None equals None")
    if FLOAT32 in types and tables[0].is_frame and any(_is_wide(each) for each in (first, second)):
        raise Declined("it compares float32 with a vector of doubles, whose type pandas may drop")
    return call.each(functools.partial(_compare, word), first, second, along_rows=along_rows)


def _is_wide(operand: Any) -> bool:
    is_vector = not isinstance(operand, Traced) and np.ndim(operand) > 0
    return is_vector and np.asarray(operand).dtype != FLOAT32


@rule(_names("np.", [*_NODES, *_SYMBOLS, "power", "floor_divide", "remainder"]))
def _operator(call: Call, first: Any, second: Any) -> list[Column]:
    return _binary(call, call.word, first, second)


_PANDAS = [name for name, word in _METHODS.items() if not word.startswith("bitwise")]


@rule(_names(".", _PANDAS) + " .radd .rsub .rmul .rdiv .rtruediv .rpow .rfloordiv .rmod")
def _method(call: Call, table: Traced, other: Any, axis: Any = None) -> list[Column]:
    word, along_rows = call.word, axis in (0, "index")
    if word in _METHODS:
        return _binary(call, _METHODS[word], table, other, along_rows)
    return _binary(call, _METHODS[word[1:]], other, table, along_rows)


@rule(
    _names("np.logical_", ["and", "or", "xor"]) + " " + _names("np.bitwise_", ["and", "or", "xor"])
)
def _connective(call: Call, first: Any, second: Any) -> list[Column]:
    def compute(seen: DType, *both: Any) -> Column:
        kinds = {e.dtype if isinstance(e, Column) else np.asarray(e).dtype for e in both}
        # pandas takes its own operators for the logical functions too.
        if kinds != {BOOL} and ("bitwise" in call.word or hasattr(call.real, "iloc")):
            raise Declined("it joins other than booleans with &, | or ^")
        return logic.combined(call.word.partition("_")[2].capitalize(), *both)

    return call.each(compute, first, second)


@rule("np.invert np.logical_not")
def _not(call: Call, table: Traced) -> list[Column]:
    if call.word == "invert" and any(each.dtype != BOOL for each in table.columns):
        raise Declined("it inverts other than booleans")
    return call.each(lambda _, column: logic.negated(column), table)


def _unary(ufunc: Any, seen: DType, column: Column) -> Column:
    if column.is_time and ufunc in (np.abs, np.negative):
        return times.negative(column, absolute=ufunc is np.abs)
    if column.dtype.kind not in "biuf":
        raise Declined(f"column {column.name!r} holds no numbers")
    own = ufunc.resolve_dtypes((column.dtype, None))[-1]
    return arithmetic.function(ufunc, column, seen if own.kind == seen.kind == "f" else own)


@rule(_names("np.", (each.__name__ for each in TRACED_FUNCTIONS)) + " np.fabs .abs")
def _function(call: Call, table: Traced) -> list[Column]:
    if call.word == "fabs":
        return call.each(lambda seen, e: _unary(np.abs, seen, arithmetic.as_float(e, seen)), table)
    return call.each(functools.partial(_unary, getattr(np, call.word)), table, any_nulls=True)


@rule("np.positive")
def _positive(call: Call, table: Traced) -> list[Column]:
    return table.columns


@rule("np.radians np.deg2rad np.degrees np.rad2deg")
def _angle_unit(call: Call, table: Traced) -> list[Column]:
    def compute(seen: DType, column: Column) -> Column:
        return arithmetic.arithmetic("Mul", column, call.function(seen.type(1)), seen)

    return call.each(compute, table)


@rule("np.arctan2")
def _arctan2(call: Call, rise: Any, run: Any) -> list[Column]:
    return call.each(lambda seen, y, x: arithmetic.angle(y, x, seen), rise, run)


@rule("np.hypot")
def _hypot(call: Call, first: Any, second: Any) -> list[Column]:
    def compute(seen: DType, *both: Any) -> Column:
        if not all(isinstance(each, Column) for each in both):
            raise Declined("it takes np.hypot with a constant")
        for each in both:
            each.limit(-1e150, 1e150, "a number whose square is too large")
        a, b = (arithmetic.function(np.square, each, FLOAT64) for each in both)
        total = arithmetic.arithmetic("Add", a, b, FLOAT64)
        result = call.space.computed(arithmetic.function(np.sqrt, total, FLOAT64))
        call.space.step.rounds(result.feature.field.tensor, seen)
        return arithmetic.as_float(result, seen)

    return call.each(compute, first, second)


@rule("np.maximum np.minimum np.fmax np.fmin")
def _extreme(call: Call, first: Any, second: Any) -> list[Column]:
    def compute(seen: DType, a: Any, b: Any) -> Column:
        symbol, dtype = "<" if "max" in call.word else ">", result_type((a, b), seen)
        return extreme(a, symbol, b, dtype, skips_nan=call.word[0] == "f")

    return call.each(compute, first, second)


@rule(".round np.round np.around")
def _round(call: Call, table: Traced, decimals: Any = 0) -> list[Column]:
    def compute(seen: DType, column: Column, own: Any) -> Column:
        if own is None or column.dtype.kind not in "iuf":  # pandas passes other columns by
            return column
        return arithmetic.rounded(column, int(own))

    if any(each.dtype == BOOL for each in table.columns) and table.is_array:
        raise Declined("it rounds booleans")
    if isinstance(decimals, dict):
        decimals = np.array([decimals.get(label) for label in table.real.columns], object)
    return call.each(compute, table, decimals)


@rule("np.isfinite np.isinf np.isposinf np.isneginf")
def _finite(call: Call, table: Traced) -> list[Column]:
    def compute(seen: DType, column: Column) -> Column:
        column = arithmetic.as_float(column, FLOAT64)
        if call.word in ("isposinf", "isneginf"):
            return logic.compare(column, "==", math.inf if "pos" in call.word else -math.inf)
        size = arithmetic.function(np.abs, column, FLOAT64)
        largest = float(np.finfo(FLOAT64).max)
        span = Span(0, largest) if call.word == "isfinite" else Span.of(math.inf)
        return call.space.computed(size.then(Indicate(span)))

    return call.each(compute, table)


@rule(".between")
def _between(
    call: Call, table: Traced, left: Any, right: Any, inclusive: str = "both"
) -> list[Column]:
    def compute(seen: DType, column: Column, low: Any, high: Any) -> Column:
        above = _compare("greater" + "_equal" * (inclusive in ("both", "left")), seen, column, low)
        below = _compare("less" + "_equal" * (inclusive in ("both", "right")), seen, column, high)
        return logic.combined("And", above, below)

    if any(map(is_category, table.types)):
        raise Declined("it orders categories", "compare their cat.codes")
    return call.each(compute, table, left, right)


@rule("np.digitize")
def _digitize(call: Call, x: Traced, bins: Any, right: bool = False) -> list[Column]:
    only(bins=(isinstance(bins, Traced) or bool((np.diff(bins) < 0).any()), False))
    edges = np.asarray(bins, FLOAT64)
    if not np.isfinite(edges).all() and right:
        raise Declined("it has an infinite edge")
    edges, counts = np.nextafter(edges, np.inf) if right else edges, range(len(edges) + 1)
    return call.each(lambda _, column: categories.binned(column, edges, [*counts, len(edges)]), x)
