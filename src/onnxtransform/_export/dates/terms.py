"""Write arithmetic on columns as Python expressions. An equal expression adds no second node."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnxtransform._core.types import BOOL, FLOAT64, INT64, DType
from onnxtransform._export.features import Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.builder import Builder, element_type

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "RegexFullMatch"}
_MADE: "weakref.WeakKeyDictionary[Builder, dict[Hashable, Any]]" = weakref.WeakKeyDictionary()

Operand: TypeAlias = "Term | float | str"


def made_in(add: Builder) -> dict[Hashable, Any]:
    """What has been added to this graph for dates, by a description of it."""
    return _MADE.setdefault(add, {})


def constant(add: Builder, value: Any, dtype: DType) -> "Term":
    """One value gets the shape [1, 1]. With fewer axes, ONNX Runtime takes 20 times as long."""
    array, made = np.array(value, dtype, ndmin=1 if np.ndim(value) else 2), made_in(add)
    key = dtype, array.shape, tuple(array.flat) if dtype.hasobject else array.tobytes()
    if key not in made:
        made[key] = add.constant(array)
    return Term(add, made[key], dtype)


@dataclass(frozen=True)
class Term:
    """A tensor of shape [N, 1], or a constant."""

    add: Builder
    tensor: str
    dtype: DType

    def node(
        self, operator: str, *others: Operand, dtype: DType | None = None, **attributes: Any
    ) -> "Term":
        inputs = [self.tensor, *(self._like(each).tensor for each in others)]
        key, made = (operator, *inputs, *attributes.items()), made_in(self.add)
        if key not in made:
            made[key] = self.add(operator, *inputs, **attributes)
        own = BOOL if operator in _TESTS else self.dtype
        return Term(self.add, made[key], own if dtype is None else dtype)

    def _like(self, other: Operand) -> "Term":
        return other if isinstance(other, Term) else constant(self.add, other, self.dtype)

    def __add__(self, other: Operand) -> "Term":
        return self if other == 0 else self.node("Add", other)

    def __sub__(self, other: Operand) -> "Term":
        return self if other == 0 else self.node("Sub", other)

    def __rsub__(self, other: float) -> "Term":
        return self._like(other) - self

    def __mul__(self, other: Operand) -> "Term":
        return self if other == 1 else self.node("Mul", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self if other == 1 else self.node("Div", other)

    def __floordiv__(self, other: float) -> "Term":
        """For doubles. It is exact for whole numbers below 2**53, and faster than in int64."""
        return (self / other).floor()

    def __mod__(self, other: int) -> "Term":
        """The remainder is never negative."""
        return self.node("Mod", other) if self.dtype == INT64 else self - self // other * other

    def __lt__(self, other: Operand) -> "Term":
        return self.node("Less", other)

    def __gt__(self, other: Operand) -> "Term":
        return self.node("Greater", other)

    def __or__(self, other: "Term") -> "Term":
        return self.node("Or", other)

    def __and__(self, other: "Term") -> "Term":
        return self.node("And", other)

    def __invert__(self) -> "Term":
        return self.node("Not")

    def equals(self, other: Operand) -> "Term":
        return self.node("Equal", other)

    def floor(self) -> "Term":
        return self.node("Floor")

    def cast(self, dtype: DType) -> "Term":
        if dtype == self.dtype:
            return self
        return self.node("Cast", dtype=dtype, to=element_type(dtype))

    def unless(self, condition: "Term", other: Operand) -> "Term":
        """The other value where the condition holds, and this one elsewhere."""
        return condition.node("Where", self._like(other), self, dtype=self.dtype)

    def pick(self, table: Any, dtype: DType = FLOAT64) -> "Term":
        """The entries of a vector at these positions."""
        flat, column = (constant(self.add, shape, INT64) for shape in ([-1], [-1, 1]))
        positions = self.cast(INT64).node("Reshape", flat)  # Gather takes 7 times as long
        found = constant(self.add, table, dtype).node("GatherElements", positions)
        return found.node("Reshape", column)

    def feature(self, step: PipelineStep, name: str) -> Feature:
        if self.dtype.kind == "f":
            step.export.with_nan.add(self.tensor)
        return Feature(Field(name, self.tensor, self.dtype))

    def refuse(self, step: PipelineStep, reason: str) -> None:
        """Make the model fail on a row for which this is true."""
        key, made = ("guard", self.tensor, step.path), made_in(self.add)
        if made.get(key) not in step.export.guards:
            step.guard(self.tensor, reason)
            made[key] = next(reversed(step.export.guards))
