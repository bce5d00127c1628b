"""Go back from a model's scores to what went into its link function, such as a sigmoid."""

from typing import NamedTuple

import numpy as np

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._model.guards import guarded_column_names, read_guard
from onnxtransform._tasks.contributions.elements import Elements

_LINKS = ("Exp", "LogSoftmax", "Sigmoid", "Softmax")


class Unlinked(NamedTuple):
    tensor: str
    link: str = ""
    """The operator of the link function, if there is one after the tensor."""
    normalized: bool = False
    """Whether the scores were scaled to a sum of 1 after that."""
    second_class: bool = False
    """Whether the tensor is for the second of two classes, and the first gets the rest."""


def is_guard(node: Node) -> bool:
    nodes = (node, *node.nested()) if node.bodies else (node,)
    return any(read_guard(each.proto) or guarded_column_names(each.proto) for each in nodes)


def without_guard(node: Node, graph: Graph) -> str | None:
    """Give the tensor to which an export adds a guard's zeros, if that is what this node does."""
    name = node.input(1) if node.op == "Add" else ""
    while (each := graph.producers.get(name)) and each.op in ("Cast", "Reshape", "Sub"):
        name = each.input(0)
    return node.inputs[0] if each and is_guard(each) else None


class Links:
    def __init__(self, graph: Graph, elements: Elements) -> None:
        self._graph, self._elements = graph, elements

    def before(self, scores: str) -> Unlinked:
        found = Unlinked(self._source(scores))
        if inner := self._normalized(found.tensor):
            found = Unlinked(self._source(inner), normalized=True)
        if inner := self._second_class(found.tensor):
            found = found._replace(tensor=self._source(inner), second_class=True)
        if inner := self._spelled_out_sigmoid(found.tensor):
            return found._replace(tensor=inner, link="Sigmoid")
        node = self._graph.producers.get(found.tensor)
        if node and node.op == "Exp" and found.normalized:
            return found._replace(tensor=self._unshifted(node.inputs[0]), link="Softmax")
        if node and node.op in _LINKS and node.attribute("axis", 1) in (1, -1):
            return found._replace(tensor=node.inputs[0], link=node.op)
        return found

    def _source(self, name: str) -> str:
        """Skip the nodes that leave a row's values as they are."""
        while node := self._graph.producers.get(name):
            if node.traits.passes_values_on and not changes_values(node):
                name = node.input(0)
            elif node.op == "Mul" and self._is(node.input(1), 1):
                name = node.inputs[0]
            elif inner := without_guard(node, self._graph):
                name = inner
            else:
                break
        return name

    def _is(self, tensor: str, number: float) -> bool:
        value = self._elements.constant(tensor)
        return value is not None and value.size == 1 and bool(np.all(value == number))

    def _made_by(self, name: str, operator: str) -> Node | None:
        node = self._graph.producers.get(self._source(name))
        return node if node and node.op == operator else None

    def _normalized(self, name: str) -> str | None:
        if (node := self._made_by(name, "Normalizer")) and node.attribute("norm") == b"L1":
            return node.inputs[0]
        node = self._made_by(name, "Div")
        if node is None or (total := self._made_by(node.inputs[1], "ReduceSum")) is None:
            return None
        summed = (self._made_by(total.inputs[0], "Abs") or total).inputs[0]
        return node.inputs[0] if self._source(summed) == self._source(node.inputs[0]) else None

    def _unshifted(self, name: str) -> str:
        """A softmax that is spelled out first subtracts each row's largest score."""
        node = self._made_by(name, "Sub")
        if node is None or (largest := self._made_by(node.inputs[1], "ReduceMax")) is None:
            return name
        cells = self._elements.cells.get(node.inputs[1])
        is_own = self._source(largest.inputs[0]) == self._source(node.inputs[0])
        return node.inputs[0] if is_own and cells is not None and cells.shape == (1, 1) else name

    def _second_class(self, name: str) -> str | None:
        node = self._made_by(name, "Concat")
        if node is None or len(node.inputs) != 2:
            return None
        rest, second = self._made_by(node.inputs[0], "Sub"), self._source(node.inputs[1])
        fits = rest and self._is(rest.inputs[0], 1) and self._source(rest.inputs[1]) == second
        cells = self._elements.cells.get(second)
        return second if fits and cells is not None and cells.size == 1 else None

    def _spelled_out_sigmoid(self, name: str) -> str | None:
        """Our exports write 1 / (exp(-x) + 1)."""
        for operator in ("Reciprocal", "Add", "Exp", "Neg"):
            node = self._made_by(name, operator)
            if node is None or (operator == "Add" and not self._is(node.inputs[1], 1)):
                return None
            name = node.inputs[0]
        return name


def changes_values(node: Node) -> bool:
    """Whether it is a Cast to anything but a float or a double."""
    return node.op == "Cast" and node.attribute("to") not in (1, 11)
