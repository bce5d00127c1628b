"""Trace a tensor back to the node that computed its values."""

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node


def origin(graph: Graph, name: str) -> Node | None:
    """Look past the nodes that only transpose, cast or rename it."""
    while (node := graph.producers.get(name)) and node.op in ("Transpose", "Identity", "Cast"):
        name = node.input(0)
    return node
