"""What a step does to each value of one column, both in NumPy and as nodes.

``apply`` gives the very bits that scikit-learn gives. ``append`` does so too, except for functions
such as the logarithm, which ONNX Runtime rounds differently.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.fields import ML
from onnxtransform._model.builder import Builder

_BESIDE_ZERO = {
    span
    for least in (float(np.finfo(each).smallest_subnormal) for each in (FLOAT32, FLOAT64))
    for span in ((-math.inf, -least), (least, math.inf))
}


class Operation:
    increasing = False
    """Whether a larger number never gives a smaller result. NaN may give anything."""
    least = -math.inf
    """Numbers below this give NaN."""
    exact = True
    """Whether its nodes give the same bits as NumPy."""

    @property
    def form(self) -> Hashable:
        """Operations of one form differ only in their constants, and so can share their nodes."""
        raise NotImplementedError

    def result_type(self, dtype: DType) -> DType:
        return dtype

    def apply(self, values: Array) -> Array:
        raise NotImplementedError

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        """``columns`` has an operation of this one's form for each column of the matrix."""
        raise NotImplementedError


@dataclass(frozen=True)
class Cast(Operation):
    """A cast to a float type."""

    dtype: DType
    increasing = True

    @property
    def form(self) -> Hashable:
        return self

    def result_type(self, dtype: DType) -> DType:
        return self.dtype

    def apply(self, values: Array) -> Array:
        return values.astype(self.dtype)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        return add.cast(matrix, self.dtype)


_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True)
class Arithmetic(Operation):
    operator: str
    operand: float

    @property
    def increasing(self) -> bool:  # type: ignore[override]
        return math.isfinite(self.operand) and (self.operator in ("Add", "Sub") or self.operand > 0)

    @property
    def form(self) -> Hashable:
        return self.operator

    def apply(self, values: Array) -> Array:
        return np.asarray(_ARITHMETIC[self.operator](values, values.dtype.type(self.operand)))

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        return add(self.operator, matrix, add.constant([each.operand for each in columns], dtype))


class Span(NamedTuple):
    """The numbers from ``low`` to ``high``, both included. A span from NaN holds only NaN."""

    low: float
    high: float

    @classmethod
    def of(cls, value: float) -> "Span":
        return cls(value, value)

    @property
    def test(self) -> str:
        if math.isnan(self.low):
            return "IsNaN"
        if self.low == self.high:
            return "Equal"
        if self.low == -math.inf:
            return "LessOrEqual"
        return "GreaterOrEqual" if self.high == math.inf else "And"

    def holds(self, values: Array) -> Array:
        low, high = map(values.dtype.type, self)
        return np.asarray(np.isnan(values) if np.isnan(low) else (low <= values) & (values <= high))


def _append_test(add: Builder, matrix: str, dtype: DType, spans: Sequence[Span]) -> str:
    lows, highs = (add.constant(ends, dtype) for ends in zip(*spans, strict=True))
    match test := spans[0].test:
        case "IsNaN":
            return add(test, matrix)
        case "And":
            return add(test, add("GreaterOrEqual", matrix, lows), add("LessOrEqual", matrix, highs))
    return add(test, matrix, highs if test == "LessOrEqual" else lows)


@dataclass(frozen=True)
class Replace(Operation):
    span: Span
    new: float

    @property
    def increasing(self) -> bool:  # type: ignore[override]
        low, high = self.span
        ends = (-math.inf, self.new), (self.new, math.inf), (self.new, self.new)
        # A bound of zero may stop just short of it, so that -0.0 keeps its sign.
        is_zero = self.new == 0 and (low, high) in _BESIDE_ZERO
        return math.isnan(low) or (low, high) in ends or is_zero

    @property
    def form(self) -> Hashable:
        return Replace, self.span.test

    def apply(self, values: Array) -> Array:
        return np.where(self.span.holds(values), values.dtype.type(self.new), values)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        found = _append_test(add, matrix, dtype, [each.span for each in columns])
        return add("Where", found, add.constant([each.new for each in columns], dtype), matrix)


@dataclass(frozen=True)
class Indicate(Operation):
    """Whether a number is in the span."""

    span: Span

    @property
    def increasing(self) -> bool:  # type: ignore[override]
        return self.span.test in ("IsNaN", "GreaterOrEqual")

    @property
    def form(self) -> Hashable:
        return Indicate, self.span.test

    def result_type(self, dtype: DType) -> DType:
        return BOOL

    def apply(self, values: Array) -> Array:
        return self.span.holds(values)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        return _append_test(add, matrix, dtype, [each.span for each in columns])


@dataclass(frozen=True)
class Negate(Operation):
    """The opposite of a boolean."""

    @property
    def form(self) -> Hashable:
        return self

    def apply(self, values: Array) -> Array:
        return np.asarray(~values)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        return add("Not", matrix)


@dataclass(frozen=True)
class ReplaceText(Operation):
    old: str
    new: str

    @property
    def form(self) -> Hashable:
        return ReplaceText, self.old

    def apply(self, values: Array) -> Array:
        return np.where(values == self.old, self.new, values)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        add.require(ML, 2)  # Equal takes strings only from opset 19
        table = {"keys_strings": [self.old], "values_int64s": [1], "default_int64": 0}
        found = add.cast(add("LabelEncoder", matrix, domain=ML, **table), BOOL)
        return add("Where", found, add.constant([each.new for each in columns], dtype), matrix)


@dataclass(frozen=True)
class Function(Operation):
    """Its nodes compute in double precision, whatever the column's type."""

    compute: Callable[[Array], Array]
    nodes: Callable[[Builder, str], str]
    increasing: bool = False
    least: float = -math.inf
    exact: bool = False

    @property
    def form(self) -> Hashable:
        return self.nodes

    def apply(self, values: Array) -> Array:
        return self.compute(values).astype(values.dtype)

    def append(self, add: Builder, matrix: str, dtype: DType, columns: Sequence[Self]) -> str:
        if dtype == FLOAT64:
            return self.nodes(add, matrix)
        return add.cast(self.nodes(add, add.cast(matrix, FLOAT64)), dtype)


def apply_all(operations: Sequence[Operation], values: Any) -> Array:
    with np.errstate(all="ignore"):
        for operation in operations:
            values = operation.apply(values)
    return np.asarray(values)
