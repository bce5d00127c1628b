"""Look inside the subgraphs of an If, a Loop or a Scan."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes


class Body(NamedTuple):
    graph: Graph
    sizes: BatchSizes
    constants: set[str]
    """Its tensors that are the same in every run, captured ones included."""


def bodies(node: Node, outer: Body, analysis: Analysis) -> Iterator[Body]:
    """Each subgraph of a node of ``outer`` at any depth, as it is on its first iteration."""
    for proto in node.bodies:
        graph = Graph.of_proto(proto, outer.graph.opsets, outer.graph.model)
        # A Loop's body gets its counter, and then what the node itself gets after the trip count.
        sources = (
            dict(zip(list(graph.inputs)[1:], node.inputs[1:], strict=False))
            if node.op == "Loop"
            else {}
        )
        sizes = analysis.sizes_inside(graph, node.reads, sources, outer.sizes)
        constants = {*outer.constants.intersection(node.reads), *graph.stored}
        for inner in graph.nodes:
            if constants.issuperset(inner.reads) and not inner.traits.random:
                constants.update(inner.writes)
        yield (body := Body(graph, sizes, constants))
        for inner in graph.nodes:
            yield from bodies(inner, body, analysis)
