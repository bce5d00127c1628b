"""Find the inputs whose batch axis is not the first, from the operators that say where it is."""

from collections.abc import Iterator
from typing import NamedTuple

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.node import Node
from onnxtransform._graph.shapes import small_constant

_RECURRENT_INPUTS = {"LSTM": (0, 5, 6), "GRU": (0, 5), "RNN": (0, 5)}
"""The positions of the sequence and of the initial states, which all have three axes."""
_KEEPS_AXES = ("Identity", "Cast", "Dropout", "Clip", "LayerNormalization")


class _Axis(NamedTuple):
    tensor: str
    axis: int
    rank: int


def batch_axes(analysis: Analysis) -> dict[str, int]:
    """The batch axis of each input that reaches a recurrent operator with its axes intact."""
    graph, found = analysis.graph, dict[str, set[int]]()
    pending = [
        _Axis(node.input(position), 0 if node.attribute("layout") else 1, 3)
        for node in graph.nodes
        for position in _RECURRENT_INPUTS.get(node.op, ())
    ]
    seen = set(pending)
    while pending:
        name, axis, rank = place = pending.pop()
        if name in graph.inputs:
            tensor = graph.inputs[name].tensor_type
            if len(tensor.shape.dim) == rank or not tensor.HasField("shape"):
                found.setdefault(name, set()).add(axis)
        elif name in analysis.data_dependent:
            sources = set(_sources(graph.producers[name], place, analysis)) - seen
            seen.update(sources)
            pending += sources
    return {name: axes.pop() for name, axes in found.items() if len(axes) == 1}


def _sources(node: Node, result: _Axis, analysis: Analysis) -> Iterator[_Axis]:
    """Yield the same axis in the node's inputs, unless the operator may move it."""
    _, axis, rank = result
    initializers, first = analysis.graph.initializers, node.input(0)
    if node.traits.keeps_shape or node.op in _KEEPS_AXES:
        yield _Axis(first, axis, rank)
    elif node.traits.broadcasts or (
        node.op == "Concat" and node.attribute("axis", 0) % rank != axis
    ):
        yield from (_Axis(name, axis, rank) for name in node.reads)
    elif node.op == "Transpose":
        order = node.attribute("perm") or range(rank)[::-1]
        yield from [_Axis(first, order[axis], rank)] if len(order) == rank else []
    elif node.op == "MatMul" and node.input(1) in analysis.constants and axis < rank - 1:
        yield _Axis(first, axis, rank)
    elif node.op == "Gather" and first in initializers and not node.attribute("axis"):
        index_rank = rank - len(initializers[first].dims) + 1
        yield from [_Axis(node.input(1), axis, index_rank)] if axis < index_rank else []
    elif node.op == "Unsqueeze":
        given = initializers.get(node.input(1))
        values = node.attribute("axes") if given is None else small_constant(given)
        added = None if values is None else {int(each) % rank for each in values}
        if added and axis not in added:
            yield _Axis(first, axis - sum(each < axis for each in added), rank - len(added))
