"""Append a node of our own, which only a native step can run."""

from collections.abc import Sequence
from dataclasses import replace

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.operators import OWN
from onnxtransform._graph.shares import OwnNode, Share, result_width


def append_own_node(
    graph: Graph, own: OwnNode, predictions: Sequence[str], rows: str
) -> tuple[Graph, str]:
    """Give the new graph and the node's output, which is a matrix of doubles.

    It has as many rows as the first axis of the input ``rows``.

    The node lists the model's ``predictions`` as its inputs, although its step reads other tensors.
    So the graph keeps the whole model, and each input takes the very values that it takes for a
    prediction. Lowering then leaves out the nodes that no step needs.
    """
    output = graph.namer()("contributions")
    earlier = [own.earlier] if isinstance(own, Share) and own.earlier else []
    inputs, width = [*predictions, *earlier], result_width(own)
    node = Node.make("Contributions", inputs, [output], domain=OWN, width=width, rows=rows)
    known = replace(graph.known, own_nodes={**graph.known.own_nodes, output: own})
    opsets = {**graph.opsets, OWN: 1}
    return replace(graph, nodes=(*graph.nodes, node), opsets=opsets, known=known), output
