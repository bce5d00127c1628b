"""Match what follows a matrix multiplication and can be done in its kernel: Add and activation."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from onnxtransform._execution.rules.expressions import Expressions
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
    if not (activation := activation_at(node, view)):
        return None
    step = up_to_add(view.private_producer(activation.input, activation.consumers))
    return step and replace(step, activation=activation.name, outputs=(node.outputs[0],))


class Activation(NamedTuple):
    name: str
    input: str
    consumers: int
    """How many of its nodes read the input."""


def activation_at(node: Node, view: GraphView) -> Activation | None:
    if node.op in ("Relu", "Gelu"):
        return Activation(node.op, node.inputs[0], 1)
    gelu = _PrivateExpressions(view).gelu(node) if node.op == "Mul" else None
    return Activation("Gelu", gelu.input, 2) if gelu and gelu.is_exact else None


class _PrivateExpressions(Expressions):
    """A kernel keeps no inner result, so a match takes only tensors that nothing else reads."""

    def __init__(self, view: GraphView) -> None:
        self._view = view

    def producer(self, tensor: str, *operators: str) -> Node | None:
        node = self._view.private_producer(tensor)
        return node if node and node.op in operators else None

    def scalar(self, tensor: str) -> float | None:
        return self._view.scalar(tensor)
