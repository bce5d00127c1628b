"""Match what follows a matrix multiplication and can be done in its kernel: Add and activation."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from onnxtransform._execution.rules.forms import ARITHMETIC
from onnxtransform._execution.rules.rule import Form, GraphView
from onnxtransform._execution.steps.weight_matmul import WeightMatMul
from onnxtransform._graph.node import Node

S = TypeVar("S", bound=WeightMatMul)

EPILOGUE_ENDS = ("Add", "Relu", "Gelu", "Mul")
EPILOGUE_FORMS = {
    **ARITHMETIC,
    "Relu": Form(6, 14, 1),
    "Gelu": Form(20, 20, 1, declines=("approximate",)),
    "Erf": Form(9, 13, 1),
}


def with_epilogue(
    node: Node,
    view: GraphView,
    match: Callable[[Node, GraphView], S | None],
    absorb_add: Callable[[S, str, GraphView], S | None],
) -> S | None:
    """The step for a multiplication, then maybe an Add, then maybe an activation, ending here.

    ``match`` takes the multiplication, if its kernel's result is final. ``absorb_add`` gives that
    step with a tensor added to its result, if it can.
    """

    def up_to_add(last: Node | None) -> S | None:
        if last is None or last.op != "Add":
            return match(last, view) if last else None
        for result, other in (last.inputs, last.inputs[::-1]):
            source = view.private_producer(result) if result != other else None
            if source and (step := match(source, view)) and (step := absorb_add(step, other, view)):
                return replace(step, outputs=(last.outputs[0],))
        return None

    if node.op == "Add":
        return up_to_add(node)
    if not (activation := _activation(node, view)):
        return None
    step = up_to_add(view.private_producer(activation.input, activation.consumers))
    return step and replace(step, activation=activation.name, outputs=(node.outputs[0],))


class _Activation(NamedTuple):
    name: str
    input: str
    consumers: int
    """How many of its nodes read the input."""


def _activation(node: Node, view: GraphView) -> _Activation | None:
    if node.op in ("Relu", "Gelu"):
        return _Activation(node.op, node.inputs[0], 1)
    return _written_out_gelu(node, view) if node.op == "Mul" else None


def _written_out_gelu(node: Node, view: GraphView) -> _Activation | None:
    """0.5 * x * (1 + erf(x / sqrt(2))), with its three factors in any order."""

    def without(name: str, op: str, constant: float) -> str | None:
        """The other operand, if ``name`` is the result of ``op`` on it and the constant."""
        producer = view.private_producer(name)
        if not producer or producer.op != op:
            return None
        orders = [producer.inputs] if op == "Div" else [producer.inputs, producer.inputs[::-1]]
        for other, given in orders:
            if math.isclose(view.scalar(given) or 0, constant, rel_tol=1e-6):
                return other
        return None

    for outer, partial in (node.inputs, node.inputs[::-1]):
        inner = view.private_producer(partial)
        factors = [outer, *inner.inputs] if inner and inner.op == "Mul" else []
        factors = [name for name in factors if view.scalar(name) != 0.5]
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            erf = view.private_producer(without(gate, "Add", 1) or "")
            if erf and erf.op == "Erf":
                scaled = erf.inputs[0]
                if x in (without(scaled, "Div", 2**0.5), without(scaled, "Mul", 0.5**0.5)):
                    return _Activation("Gelu", x, 2)
    return None
