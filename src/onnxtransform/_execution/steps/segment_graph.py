"""Cut the graph for a segment's session out of the model's graph."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites.column_constants import with_column_constants
from onnxtransform._graph.rewrites.declared_shapes import without_shape
from onnxtransform._graph.rewrites.float32_boundary import with_float32_boundary


class SegmentNode(NamedTuple):
    """A node that no rule took. Segments are runs of these."""

    node: Node | None
    """This is None for an operation that only hands on an initializer or the inputs."""
    inputs: tuple[str, ...]
    """The tensors that it needs from earlier operations, from native steps or from the feeds."""
    outputs: tuple[str, ...]


class SegmentGraphs:
    """Makes the graphs of one program's segments, and knows the types that pass between them."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.graph = analysis, analysis.graph
        self.learnt: dict[str, onnx.TypeProto] = {}
        """Types that onnx may be unable to infer, as told by the steps that produce them."""

    def is_repeated(self, name: str) -> bool:
        """Whether each segment that needs this tensor computes it for itself.

        That holds for constants, and for the result of a DequantizeLinear, which must stand beside
        its consumer for ONNX Runtime to fuse the two.
        """
        node = self.graph.producers.get(name)
        return node is not None and (
            name in self.analysis.constants or node.op == "DequantizeLinear"
        )

    def operation(self, node: Node) -> SegmentNode:
        inputs: dict[str, None] = {}
        pending, constants = list(node.reads[::-1]), self.analysis.constants
        while pending:
            if (name := pending.pop()) in constants:
                continue
            if self.is_repeated(name):
                pending += self.graph.producers[name].reads
            else:
                inputs[name] = None
        return SegmentNode(node, tuple(inputs), node.writes)

    def nodes(self, operations: Iterable[SegmentNode]) -> list[Node]:
        """Give their nodes together with the repeated ones that they need, in the graph's order."""
        pending = [each.node for each in operations if each.node]
        found = set(pending)
        while pending:
            for name in filter(self.is_repeated, pending.pop().reads):
                if (producer := self.graph.producers[name]) not in found:
                    found.add(producer)
                    pending.append(producer)
        return sorted(found, key=self._order.__getitem__)

    def cut_out(
        self, nodes: Sequence[Node], inputs: Iterable[str], outputs: tuple[str, ...]
    ) -> Graph:
        graph = self.graph
        used = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
        # A custom operator may have no type inference of its own.
        custom = (name for node in nodes if not node.op for name in node.writes)
        typed = {name: kind for name in (*custom, *outputs) if (kind := self.type_of(name))}
        part = replace(
            graph,
            nodes=tuple(nodes),
            inputs={name: self.type_of(name) or onnx.TypeProto() for name in inputs},
            outputs=outputs,
            initializers={n: graph.initializers[n] for n in used if n in graph.initializers},
            sparse_initializers={
                n: graph.sparse_initializers[n] for n in used if n in graph.sparse_initializers
            },
            declared={name: without_shape(kind) for name, kind in typed.items()},
        )
        part = with_column_constants(part, self.type_of)
        return with_float32_boundary(part, {n: t.tensor_type.elem_type for n, t in typed.items()})

    def type_of(self, name: str) -> onnx.TypeProto | None:
        return self._inferred.get(name) or self.learnt.get(name)

    @functools.cached_property
    def _inferred(self) -> Mapping[str, onnx.TypeProto]:
        types = self.analysis.types
        # onnx mis-sizes the result of such a pool, and ONNX Runtime checks an input's shape.
        pools = (node for node in self.graph.all_nodes() if node.traits.scratch == "image")
        if any(node.attribute("ceil_mode") for node in pools):
            return {name: without_shape(kind) for name, kind in types.items()}
        return types

    @functools.cached_property
    def _order(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self.graph.nodes)}
