"""Comparisons, booleans, and choices between two columns."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, DType
from onnxtransform._export import dates
from onnxtransform._export.lookups import as_text, encoded
from onnxtransform._export.operations import Indicate, Negate, Replace, ReplaceText, Span
from onnxtransform._export.step import Declined
from onnxtransform._export.strings import TEXT_OPSET
from onnxtransform._export.tracing.columns.column import (
    UNBOUNDED,
    Column,
    Workspace,
    common_type,
    space_of,
)
from onnxtransform._export.tracing.columns.exactness import (
    LARGEST_INTEGER,
    as_operand,
    decisive,
    on_columns,
    settled,
)
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT

NULL_TEXTS = (MISSING_TEXT, NONE_TEXT)
_OPERATORS = {"==": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater"}
_OPERATORS |= {">=": "GreaterOrEqual"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def is_text(operand: Any) -> bool:
    return operand.is_text if isinstance(operand, Column) else isinstance(operand, str)


def is_time(operand: Any) -> bool:
    return isinstance(operand, Column) and operand.is_time


def number(value: Any) -> Any:
    """A constant beside a column of numbers, in which any null is NaN."""
    if isinstance(value, Column):
        return value
    if value is None or type(value).__name__ == "NAType":
        return math.nan
    if not isinstance(value, int | float | np.bool_ | np.integer | np.floating):
        raise Declined(f"it mixes a column of numbers with {short(value)}")
    if isinstance(value, int | np.integer) and abs(int(value)) > LARGEST_INTEGER:
        raise Declined(f"doubles cannot compute with the integer {value}")
    return value


def tensor_of(space: Workspace, operand: Any, dtype: DType) -> str:
    if isinstance(operand, Column):
        return operand.tensor(dtype)
    return space.constant(as_text(operand) if dtype == STRING else operand, dtype)


def bounds_of(operand: Any) -> tuple[float, float]:
    if isinstance(operand, Column):
        return operand.bounds
    return UNBOUNDED if operand != operand else (int(operand), int(operand))


def may_be_null(*operands: Any) -> bool:
    return any(each.nullable if isinstance(each, Column) else is_null(each) for each in operands)


def with_text_operators(space: Workspace, is_slower: bool = True) -> None:
    """No operator that an export writes has changed between its least opset and this one."""
    space.step.add.opset = max(space.step.add.opset, TEXT_OPSET)
    if is_slower:
        space.step.is_slower("pandas is faster on texts than ONNX Runtime")


def among_texts(column: Column, texts: Any) -> Column:
    table = [1] * len(texts) + [0]
    with column.looking_for(texts):
        (found,) = encoded(column.space.step, column.feature, list(texts), table)
    return Column(column.space, found, BOOL).never_null()


def null(column: Column) -> Column:
    if column.is_time:
        return column.space.column(dates.is_missing(column.space.step, column.feature))
    if column.is_text:
        return among_texts(column, NULL_TEXTS)
    held = column.dtype if column.dtype == FLOAT32 else FLOAT64
    return column.held_as(held).then(Indicate(Span.of(math.nan)))


def truth(operand: Any) -> Any:
    if not isinstance(operand, Column):
        return bool(number(operand))
    if operand.is_text or operand.is_time:
        raise Declined(f"it takes column {operand.name!r} for booleans")
    return operand if operand.dtype == BOOL else compare(operand, "!=", 0)


def negated(operand: Column) -> Column:
    column: Column = truth(operand)
    if column.feature.dtype == BOOL:
        return column.then(Negate())
    return column.then(Indicate(Span.of(0)))


def combined(operator: str, first: Any, second: Any) -> Column:
    """``operator`` is And, Or or Xor."""
    space, both = space_of(first, second), (truth(first), truth(second))
    tensor = space.node(operator, *(tensor_of(space, each, BOOL) for each in both))
    return space.result(tensor, BOOL, both)


def compare(first: Any, symbol: str, second: Any) -> Column:
    """With a null, only ``!=`` is true."""
    if not isinstance(first, Column):
        first, symbol, second = second, _MIRRORED.get(symbol, symbol), first
    if symbol == "!=":
        return negated(compare(first, "==", second))
    if is_text(first) or is_text(second):
        return _equal_texts(first, symbol, second)
    second = number(second)
    whole = (common := common_type(first, second)).kind != "f"
    held = FLOAT64 if whole else _float_type(common)
    if not isinstance(second, Column):
        return _compared_with(first.held_as(held), symbol, held.type(second))
    both = [decisive(as_operand(each) if whole else each) for each in (first, second)]
    space = space_of(*both)
    tensor = space.node(_OPERATORS[symbol], *(each.tensor(held) for each in both))
    return space.result(tensor, BOOL, both)


def _float_type(dtype: DType) -> DType:
    if dtype not in (FLOAT32, FLOAT64):
        raise Declined(f"it computes in {dtype}", "convert the column to float64 first")
    return dtype


def _compared_with(column: Column, symbol: str, value: Any) -> Column:
    below, above = (float(np.nextafter(value, end)) for end in (-np.inf, np.inf))
    value, infinity = float(value), math.inf
    if math.isfinite(value):
        column.note([below, value, above, math.floor(value) - 1, math.floor(value) + 1])
        column = decisive(column, [value])
    lows = {"==": value, ">=": value, ">": above}
    highs = {"==": value, "<=": value, "<": below}
    span = Span(lows.get(symbol, -infinity), highs.get(symbol, infinity))
    never = math.isnan(value) or (symbol, value) in ((">", infinity), ("<", -infinity))
    return column.then(Indicate(Span(1, 0) if never else span))


def _equal_texts(first: Column, symbol: str, second: Any) -> Column:
    if symbol != "==" or not (is_text(first) and is_text(second)):
        raise Declined("it orders texts, or compares text with something else")
    if not isinstance(second, Column):
        return among_texts(first, [second])
    with_text_operators(first.space)
    equal = first.space.node("Equal", first.tensor(), second.tensor())
    return combined("And", first.space.result(equal, BOOL, [first]), negated(null(first)))


def held_type(dtype: DType) -> DType:
    """The type of the tensor in which values of this type are computed."""
    return (
        dtype if dtype in (BOOL, STRING) else _float_type(dtype if dtype.kind == "f" else FLOAT64)
    )


def choose(space: Workspace, condition: Any, first: Any, second: Any, dtype: DType) -> Column:
    """The first where the condition holds, and else the second. Both become of this type."""
    condition = truth(condition)
    if not isinstance(condition, Column):
        condition = space.filled_with(condition, BOOL)
    if dtype == STRING:
        for each in (first, second):
            if not is_text(each) and (isinstance(each, Column) or not is_null(each)):
                raise Declined("it mixes text and numbers in one column")
    else:
        first, second = on_columns(settled, number(first), number(second))
    facts: dict[str, Any] = {"dtype": dtype, "nullable": may_be_null(first, second)}
    if dtype.kind in "iu":
        first, second = on_columns(as_operand, first, second)
        known = [bounds_of(e) for e in (first, second) if isinstance(e, Column) or e == e]
        facts["bounds"] = min(low for low, _ in known), max(high for _, high in known)
    held = held_type(dtype)
    return space.result(_chosen(condition, first, second, held), held, [first, second], **facts)


def _chosen(condition: Column, first: Any, second: Any, held: DType) -> str:
    space, holds = condition.space, condition.tensor(BOOL)
    then, otherwise = (tensor_of(space, each, held) for each in (first, second))
    if held == BOOL:
        rest = space.node("And", space.node("Not", holds), otherwise)
        return space.node("Or", space.node("And", holds, then), rest)
    safe = [held == STRING or _keeps_its_sign(each) for each in (first, second)]
    if all(safe):
        return space.node("Where", holds, then, otherwise)
    if any(safe):  # behind a Not, ONNX Runtime would swap the choices
        turned = space.node("Xor", holds, space.constant([[safe[1]]], BOOL))
        return space.node("Where", turned, *(then, otherwise)[:: -1 if safe[1] else 1])
    whole = (space.node("Expand", each, space.node("Shape", holds)) for each in (otherwise, then))
    both = space.node("Concat", *whole, axis=1)
    return space.node("GatherElements", both, space.cast(holds, INT64), axis=1)


def _keeps_its_sign(operand: Any) -> bool:
    """ONNX Runtime's Where turns -0.0 into 0.0 if that is its first choice."""
    if isinstance(operand, Column):
        return operand.dtype.kind != "f"
    return bool(operand != 0 or not np.signbit(operand))


def replaced(column: Column, span: Span, new: Any, dtype: DType) -> Column:
    """The numbers in the span give way to a constant, in a column of this type."""
    new, held = number(new), FLOAT64 if dtype == BOOL else held_type(dtype)
    column = as_operand(column) if dtype.kind in "iu" else column
    result = column.held_as(held).then(Replace(span, float(new)), dtype=dtype)
    if new != new and not result.is_rounded:  # a later step that refuses NaN then gets a guard
        result = column.space.computed(result)
    if dtype.kind not in "iu":
        return result
    (least, greatest), is_nan = column.bounds, new != new
    if not is_nan:
        new = int(new)
        least = new if span.low == -math.inf and new >= span.high else min(least, new)
        greatest = new if span.high == math.inf and new <= span.low else max(greatest, new)
    nullable = is_nan or (column.nullable and not math.isnan(span.low))
    return replace(result, bounds=(min(least, greatest), max(least, greatest)), nullable=nullable)


def filled(column: Column, other: Any, dtype: DType) -> Column:
    """The column with ``other`` in place of its nulls."""
    if isinstance(other, Column):
        return choose(column.space, null(column), other, column, dtype)
    if not column.is_text:
        return replaced(column, Span.of(math.nan), other, dtype)
    if not is_text(other):
        raise Declined(f"it fills a column of text with {short(other)}")
    return column.then(*(ReplaceText(each, other) for each in NULL_TEXTS))


def bounded(column: Any, symbol: str, bound: Any, dtype: DType, spreads: bool) -> Column:
    """A number beyond the bound gives way to it. A NaN as bound ``spreads``, or is no bound."""
    if not isinstance(column, Column):
        column, bound = bound, column
    bound, held = number(bound), FLOAT64 if dtype == BOOL else held_type(dtype)
    if not isinstance(bound, Column) and bound == bound:
        value = float(held.type(bound))
        column.note([value])
        keeps_sign = value == 0 and dtype.kind == "f"
        gap = float(np.finfo(held).smallest_subnormal) * keeps_sign
        span = Span(-math.inf, value - gap) if symbol == "<" else Span(value + gap, math.inf)
        return replaced(column, span, value, dtype)
    # The result is continuous, so a last bit decides nothing here.
    space, (own, other) = column.space, (tensor_of(column.space, e, held) for e in (column, bound))
    beyond = space.node(_OPERATORS[symbol], own, other)
    if spreads:
        beyond = space.node("Or", beyond, space.node("IsNaN", other))
    return choose(space, space.result(beyond, BOOL, [column]), bound, column, dtype)
