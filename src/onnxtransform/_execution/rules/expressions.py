"""Match arithmetic that exporters write out node by node, such as GELU."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from onnxtransform._graph.node import Node

_CUBIC = 0.044715


class Gelu(NamedTuple):
    input: str
    is_exact: bool
    """Whether it uses Erf, and not the approximation with Tanh."""


class Expressions(ABC):
    """A subclass says which nodes a match may look through, and which tensors are numbers."""

    @abstractmethod
    def producer(self, tensor: str, *operators: str) -> Node | None:
        """The node that computes a tensor, if it has one of these operators."""

    @abstractmethod
    def scalar(self, tensor: str) -> float | None:
        """The value of a constant with one element."""

    def source(self, tensor: str) -> str:
        """The first tensor that is known to hold the same values."""
        return tensor

    def operands(self, tensor: str, operator: str) -> Iterator[tuple[str, str]]:
        """The two inputs of the node behind a tensor, in each order in which they may stand."""
        if node := self.producer(tensor, operator):
            yield from self._orders(node)

    def _orders(self, node: Node) -> list[tuple[str, str]]:
        a, b = map(self.source, node.inputs)
        return [(a, b), (b, a)][: 1 + (node.op in ("Add", "Mul"))]

    def without(self, tensor: str, operator: str, number: float) -> str:
        """The other operand, if the tensor is the result of this operator with this number."""
        for other, given in self.operands(tensor, operator):
            if math.isclose(self.scalar(given) or 0, number, rel_tol=1e-6):
                return other
        return ""

    def scaled(self, tensor: str) -> tuple[str, float] | None:
        """The tensor and the number of which this one is the product, unless that number is 0."""
        for operator in ("Mul", "Div"):
            for other, number in self.operands(tensor, operator):
                if factor := self.scalar(number):
                    return other, factor if operator == "Mul" else 1 / factor
        return None

    def gelu(self, product: Node) -> Gelu | None:
        """Match 0.5 * x * (1 + f(x)) at its last Mul, with the three factors in any order."""
        for outer, inner in self._orders(product):
            factors = [outer, *next(self.operands(inner, "Mul"), ())]
            others = [name for name in factors if self.scalar(name) != 0.5]
            for x, total in (others, others[::-1]) if (len(factors), len(others)) == (3, 2) else ():
                curve = self.without(total, "Add", 1)
                if (exact := self._is_erf_of(x, curve)) or self._is_tanh_of(x, curve):
                    return Gelu(x, exact)
        return None

    def _is_erf_of(self, x: str, curve: str) -> bool:
        """Match erf(x / sqrt(2))."""
        if not (erf := self.producer(curve, "Erf")):
            return False
        scaled = erf.inputs[0]
        return x in (self.without(scaled, "Div", 2**0.5), self.without(scaled, "Mul", 0.5**0.5))

    def _is_tanh_of(self, x: str, curve: str) -> bool:
        """Match tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))."""
        tanh = self.producer(curve, "Tanh")
        total = self.without(tanh.inputs[0], "Mul", math.sqrt(2 / math.pi)) if tanh else ""
        for first, term in self.operands(total, "Add"):
            cube = self.without(term, "Mul", _CUBIC)
            squares = (
                next(self.operands(b, "Mul"), ()) for a, b in self.operands(cube, "Mul") if a == x
            )
            if first == x and (self.without(cube, "Pow", 3) == x or (x, x) in squares):
                return True
        return False
