"""Find what is computed from one product of features and weights alone, or from trees' scores."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from onnx import TensorProto

from onnxtransform._execution.rules.forms import ARITHMETIC, CAST, IDENTITY
from onnxtransform._execution.rules.rule import Form, GraphView
from onnxtransform._execution.trees import elements
from onnxtransform._graph.node import Node

_FUNCTIONS = dict.fromkeys(["Exp", "Log", "Neg", "Reciprocal", "Tanh"], Form(6, 13, 1))
FORMS = {
    **ARITHMETIC,
    **CAST,
    **IDENTITY,
    **_FUNCTIONS,
    **{name: elements.FORMS[name] for name in ("Concat", "Greater", "GreaterOrEqual", "Reshape")},
    "ArgMax": Form(1, 13, 1, ("axis", "keepdims"), declines=("select_last_index",)),
    "MatMul": Form(1, 13, 2),
    "ReduceMax": Form(18, 20, 2, ("keepdims",), declines=("noop_with_empty_axes",)),
    "ReduceSum": Form(13, 13, 2, ("keepdims",), declines=("noop_with_empty_axes",)),
    "Relu": Form(6, 14, 1),
    "Slice": Form(10, 13, 4, declines=("steps",)),
    "Softmax": Form(1, 13, 1, ("axis",)),
}
MOST_WEIGHT_BYTES = 2**22
SCORES = "scores"
_MOST_WIDTH, _MOST_VALUES = 2**12, 128
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)


@dataclass(frozen=True, eq=False)
class Value:
    """A matrix of floats that a node computes. The first product has no inputs, nor have scores."""

    operator: str
    inputs: tuple["Value", ...]
    width: int
    doubles: bool
    constant: str = ""
    """The name of its weights or its operand."""
    start: int = 0
    """The first column that a slice takes."""


class Tensor(NamedTuple):
    """A value in the shape and the type in which the graph has it."""

    value: Value
    first: Node
    """The product or the ensemble that it is computed from."""
    shape: tuple[int, ...]
    """The shape of one row."""
    element_type: int


class Values:
    def __init__(self, view: GraphView, ensembles: Collection[Node] | None = None) -> None:
        """With ``ensembles``, the values start from their scores, and not from products."""
        self._view = view
        self.tensors: dict[str, Tensor] = {}
        self.firsts: dict[Node, list[int]] = {}
        """For each first product, the bytes of weights in each of the values that follow it."""
        columns = {n for n, t in view.graph.inputs.items() if len(t.tensor_type.shape.dim) == 2}
        for node in ensembles or ():
            shape, kind = self._row_shape(name := node.outputs[-1]), view.sizes[name].element_type
            if shape and len(shape) == 1 and shape[0] <= _MOST_WIDTH and kind in _FLOATS:
                scores = Value(SCORES, (), shape[0], kind == TensorProto.DOUBLE)
                self.tensors[name] = Tensor(scores, node, shape, kind)
        for node in view.graph.nodes:
            follows = not self.tensors.keys().isdisjoint(node.reads)
            if follows or (ensembles is None and node.op == "MatMul" and node.input(0) in columns):
                if node.op in FORMS and view.understands(node) and (tensor := self._read(node)):
                    self.tensors[node.outputs[0]] = tensor
            elif node.op in elements.FORMS and not columns.isdisjoint(node.reads):
                columns.update(node.writes)

    def _row_shape(self, name: str) -> tuple[int, ...] | None:
        sizes = self._view.sizes
        small, large = sizes.small[name].shape, sizes.large[name].shape
        if not small or len(small) > 3 or not math.prod(small[1:]) > 0:
            return None
        return small[1:] if (small, large) == tuple((n, *small[1:]) for n in sizes.ROWS) else None

    def _read(self, node: Node) -> Tensor | None:
        sizes, shape = self._view.sizes, self._row_shape(node.outputs[0])
        given = [self.tensors[name] for name in node.inputs if name in self.tensors]
        first = given[0].first if given else node
        if (
            shape is None
            or math.prod(shape) > _MOST_WIDTH
            or any(t.first is not first for t in given)
        ):
            return None
        kind, stored = sizes[node.outputs[0]].element_type, self._view.graph.initializers
        constants = [name for name in node.inputs if name not in self.tensors][not given :]
        if any(n not in stored or n not in self._view.analysis.constants for n in constants):
            return None
        # Only a sum takes a row of two axes, which only a Reshape gives.
        if len(shape) > 1 and node.op != "Reshape":
            return None
        if any(len(each.shape) > 1 for each in given) and node.op != "ReduceSum":
            return None
        if not given:
            fits = kind in _FLOATS and self._row_shape(node.inputs[0]) and len(constants) == 1
            value = self._product(node, (), kind) if fits else None
        else:
            value = self._value(node, given, constants, shape, kind)
        if value is None or value.width != math.prod(shape):
            return None
        costs = self.firsts.setdefault(first, [])
        costs.append(sum(sizes[name].nbytes for name in constants))
        fits = len(costs) <= _MOST_VALUES and sum(costs) <= MOST_WEIGHT_BYTES
        return Tensor(value, first, shape, kind) if fits else None

    def _product(self, node: Node, inputs: tuple[Value, ...], kind: int) -> Value | None:
        rows, weights = map(self._view.sizes.__getitem__, node.inputs)
        if not weights.shape or not rows.shape or weights.element_type != kind:
            return None
        if len(weights.shape) != 2 or weights.shape[:1] != rows.shape[1:]:
            return None
        doubles = kind == TensorProto.DOUBLE
        return Value("MatMul", inputs, weights.shape[1], doubles, node.inputs[1])

    def _value(
        self,
        node: Node,
        given: list[Tensor],
        constants: list[str],
        shape: tuple[int, ...],
        kind: int,
    ) -> Value | None:
        value, _, own_shape, own_type = given[0]
        is_first, width, doubles = node.inputs[0] in self.tensors, value.width, value.doubles
        if node.op in ("Identity", "Reshape"):
            return value if is_first and len(given) == 1 else None
        if node.op == "Cast":
            if kind in _FLOATS and doubles != (kind == TensorProto.DOUBLE):
                was_widened = doubles and len(value.inputs) == 1 and not value.inputs[0].doubles
                return (
                    value.inputs[0]
                    if was_widened
                    else Value("Concat", (value,), width, not doubles)
                )
            is_whole = kind == TensorProto.INT64 and own_type not in _FLOATS
            return value if is_whole or kind in _FLOATS else None
        if own_type not in _FLOATS or any(each.element_type != own_type for each in given):
            return None
        if node.op in ("ArgMax", "Concat", "Softmax"):
            axis = node.attribute("axis", 1 if node.op == "Softmax" else 0)
            if constants or axis not in (1, -1) or not all(each.shape for each in given):
                return None
            width = 1 if node.op == "ArgMax" else sum(each.value.width for each in given)
            return Value(node.op, tuple(each.value for each in given), width, doubles)
        if node.op in ("ReduceMax", "ReduceSum", "Slice"):
            fits = is_first and len(given) == 1 and bool(own_shape)
            return self._of_columns(node, given[0], math.prod(shape)) if fits else None
        if len(given) == 2 and node.op in ARITHMETIC:
            fits = shape == own_shape and given[1].shape in (shape, (1,) * len(shape))
            return Value(node.op, (value, given[1].value), width, doubles) if fits else None
        if len(given) > 1 or not (is_first or node.op in ("Add", "Mul", "Sub")):
            return None
        if node.op == "MatMul":
            return self._product(node, (value,), own_type)
        for operand in map(self._view.sizes.__getitem__, constants):
            by_column = operand.shape in ((), (1,), own_shape, (1, *own_shape), (1, 1))
            if not by_column or operand.element_type != own_type or shape != own_shape:
                return None
        operator = "SubtractFrom" if node.op == "Sub" and not is_first else node.op
        return Value(operator, (value,), width, doubles, constants[0] if constants else "")

    def _of_columns(self, node: Node, given: Tensor, width: int) -> Value | None:
        """A reduction along the last axis, or a slice of it from a known start."""
        arrays = [self._view.array(name) for name in node.inputs[1:]]
        numbers = [int(each.item()) for each in arrays if each is not None and each.size == 1]
        if len(numbers) != (3 if node.op == "Slice" else 1):
            return None
        value, start = given.value, numbers[0] if node.op == "Slice" else 0
        fits = numbers[-1] in (-1, len(given.shape)) and 0 <= start <= value.width - width
        return Value(node.op, (value,), width, value.doubles, start=start) if fits else None
