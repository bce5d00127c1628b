"""Run all that follows a tree ensemble natively: casts, the link function, and the labels.

The gain is that no session is left behind the trees. So the rule takes all those nodes, or none.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.types import Array
from onnxtransform._execution.dense import values
from onnxtransform._execution.dense.compiler import Compiler
from onnxtransform._execution.dense.labels import Labels, labels_at
from onnxtransform._execution.dense.layers import FirstLayer
from onnxtransform._execution.dense.step import Dense, Result
from onnxtransform._execution.dense.values import Value, Values
from onnxtransform._execution.rules.rule import GraphView, Rule
from onnxtransform._execution.trees import elements
from onnxtransform._execution.trees.features import Features, Number
from onnxtransform._graph.node import Node
from onnxtransform._model.ensembles import OPERATORS

_APPROXIMATED = ("Exp", "Log", "ReduceSum", "Softmax", "Tanh")
"""The last bits of these are not those of ONNX Runtime."""
_DECIDING = ("ArgMax", "Greater", "GreaterOrEqual")


@dataclass(frozen=True, eq=False, kw_only=True)
class Tail(Dense):
    """A dense program that starts from scores, which are no columns of a table."""

    name = "Tail"

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return {}

    @property
    def in_place(self) -> dict[str, range]:
        return {}


class _Matcher:
    """Each ensemble gets one step. A further match gives it again, with one more output."""

    def __init__(self, view: GraphView) -> None:
        self._view, self._steps = view, dict[Node, Tail]()
        ensembles = [node for node in view.graph.nodes if node.op in OPERATORS]
        self._tensors = Values(view, ensembles).tensors if ensembles else {}
        self._taken = {node for each in ensembles for node in self._tail_of(each)}

    def _tail_of(self, ensemble: Node) -> list[Node]:
        """List the nodes that depend on an ensemble, if we take them all."""
        graph, reached, tail = self._view.graph, set(ensemble.outputs), []
        for node in graph.nodes:
            if reached.isdisjoint(node.reads):
                continue
            if not self._view.understands(node):
                return []
            tensor = self._tensors.get(name := node.outputs[0])
            if tensor and (node.op == "MatMul" or (tensor.shape[1:] and name in graph.outputs)):
                return []
            if tensor and node.op in _DECIDING and _is_approximate(tensor.value.inputs[0]):
                return []
            is_end = node.op == "Identity" and name not in graph.consumers
            if not (tensor or is_end or labels_at(node, self._view)):
                return []
            reached.update(node.writes)
            tail.append(node)
        return tail

    def match(self, node: Node) -> Tail | Labels | None:
        if node not in self._taken:
            return None
        if (tensor := self._tensors.get(node.outputs[0])) is None:
            return labels_at(node, self._view)
        earlier = self._steps.get(tensor.first)
        outputs = (*(earlier.outputs if earlier else ()), node.outputs[0])
        step = self._steps[tensor.first] = self._step(tensor.first, outputs)
        return replace(step, replaces=earlier.outputs) if earlier else step

    def _constant(self, name: str) -> Array:
        return np.asarray(self._view.array(name, values.MOST_WEIGHT_BYTES), np.float64)

    def _step(self, ensemble: Node, outputs: tuple[str, ...]) -> Tail:
        scores, consumers = self._tensors[name := ensemble.outputs[-1]], self._view.graph.consumers
        numbers = {place: Number(0, place) for place in range(scores.value.width)}
        first, tensors = (
            FirstLayer([*numbers.values()], [], []),
            [*map(self._tensors.__getitem__, outputs)],
        )
        compiled = Compiler(
            [t.value for t in tensors], self._constant, lambda _: first, folds=False
        )
        dtype = tensor_dtype_to_np_dtype
        return Tail(
            node=self._view.graph.producers[outputs[0]],
            inputs=(name,),
            outputs=outputs,
            features=Features((name,), dtype(scores.element_type), scores.shape, numbers),
            columns={0: range(len(numbers))},
            first=first,
            registers=compiled.registers,
            instructions=compiled.instructions,
            results=[
                Result(register, each.shape, dtype(each.element_type), own not in consumers)
                for register, each, own in zip(compiled.results, tensors, outputs, strict=True)
            ],
        )


def _is_approximate(value: Value) -> bool:
    """Whether it must not decide a label. Rounding a double to a float drops the last bits."""

    @functools.cache
    def test(own: Value) -> bool:
        if own.inputs and own.inputs[0].doubles and not own.doubles:
            return False
        is_one_sum = own.operator == "ReduceSum" and own.inputs[0].width <= 2 * own.width
        return (own.operator in _APPROXIMATED and not is_one_sum) or any(map(test, own.inputs))

    return test(value)


def match(node: Node, view: GraphView) -> Tail | Labels | None:
    return view.shared(_Matcher).match(node)


_FORMS = {**values.FORMS, "Gather": elements.FORMS["Gather"]}
RULE = Rule(match, ends=tuple(_FORMS), forms=_FORMS, saves="time")
