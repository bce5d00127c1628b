"""Trace numbers through logarithms too.

Ours has other last bits than ONNX Runtime's. That is as harmless before a product as the order of
its sum, but would move a row across a tree's threshold.
"""

from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.trees.elements import CHANGED, LOOKED_UP, TESTED, Tracer
from onnxtransform._execution.trees.features import LOG, LOG_OF_NEXT
from onnxtransform._graph.node import Node

_Pattern = tuple["str | float | _Pattern", ...]
_SUM: _Pattern = "Add", "x", 1.0
_ERROR: _Pattern = "Div", ("Sub", ("Sub", _SUM, 1.0), "x"), _SUM
_PATTERNS: dict[int, _Pattern] = {
    LOG: ("Log", "x"),
    LOG_OF_NEXT: ("Sub", ("Log", _SUM), ("Where", ("IsNaN", _ERROR), 0.0, _ERROR)),
}
"""Each is an operator with its inputs. The second is how ``to_onnx`` writes log(1 + x)."""


class LogarithmTracer(Tracer):
    def _through(self, node: Node, depth: int) -> Array | None:
        for kind, pattern in _PATTERNS.items():
            nodes, sources = dict[str, Node](), set[str]()
            if not self._matches(node.outputs[0], pattern, nodes, sources) or len(sources) > 1:
                continue
            consumers, inner = self._view.graph.consumers, nodes.keys() - set(node.outputs)
            is_private = all({*consumers[name]} <= {*nodes.values()} for name in inner)
            if is_private and (trace := self._logarithm(kind, sources.pop(), depth)) is not None:
                self.traced |= nodes
                return trace
        return super()._through(node, depth)

    def _matches(
        self, name: str, pattern: str | float | _Pattern, nodes: dict[str, Node], sources: set[str]
    ) -> bool:
        if isinstance(pattern, str):
            sources.add(name)
            return True
        if isinstance(pattern, float):
            return name in self._view.analysis.constants and self._view.scalar(name) == pattern
        node = self._view.producer(name)
        if node is None or node.op != pattern[0]:
            return False
        nodes[name] = node
        pairs = zip(node.inputs, pattern[1:], strict=True)
        return all(self._matches(*pair, nodes, sources) for pair in pairs)

    def _logarithm(self, kind: int, source: str, depth: int) -> Array | None:
        if (trace := self.trace(source, depth + 1)) is None or trace.ndim < 2:
            return None
        trace, numbers = trace.copy(), trace["state"] != LOOKED_UP
        if ((trace["state"] == TESTED) | (trace["type"] != TensorProto.DOUBLE))[numbers].any():
            return None
        try:
            self._extend(trace, numbers, kind)
        except ValueError:  # the program is too long
            return None
        trace["state"][numbers] = CHANGED
        return trace
