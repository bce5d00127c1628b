"""Replace an If whose condition is known by its branch, whose weights can then stream."""

from collections.abc import Mapping
from dataclasses import replace

import onnx

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.shapes import small_constant
from onnxtransform._model import protos
from onnxtransform._model.normalize import constants_to_initializers


def take_known_branches(graph: Graph, fed: Mapping[str, bool]) -> Graph:
    """``fed`` has the inputs that always get one boolean. All inputs stay."""
    while found := next(
        ((n, c) for n in graph.nodes if (c := _condition(graph, n, fed)) is not None), None
    ):
        graph = _with_branch(graph, *found)
    return graph


def _condition(graph: Graph, node: Node, fed: Mapping[str, bool]) -> bool | None:
    if node.op != "If" or len(node.bodies) != 2 or any(b.sparse_initializer for b in node.bodies):
        return None
    name = node.input(0)
    while (source := graph.producers.get(name)) and source.op in ("Identity", "Squeeze", "Reshape"):
        name = source.input(0)
    if name in graph.inputs or name not in graph.initializers:
        return fed.get(name)
    value = small_constant(graph.initializers[name])
    return bool(value.item()) if value is not None and value.size == 1 else None


def _with_branch(graph: Graph, node: Node, condition: bool) -> Graph:
    branch = onnx.GraphProto()
    branch.CopyFrom(node.attribute("then_branch" if condition else "else_branch"))
    constants_to_initializers(branch)
    # Another subgraph, or a later node, may use the same names.
    fresh = graph.namer()
    own = [
        *(name for each in branch.node for name in each.output if name),
        *(t.name for t in branch.initializer),
    ]
    names = {name: fresh(name) for name in own}
    results = [names.get(value.name, value.name) for value in branch.output]
    del branch.output[:]
    initializers = {names[tensor.name]: tensor for tensor in branch.initializer}
    holder = onnx.GraphProto(node=branch.node)
    protos.rename_uses(holder, names)
    for each in holder.node:
        each.output[:] = [names.get(name, name) for name in each.output]
    for name, tensor in initializers.items():
        tensor.name = name
    ends = [
        Node.make("Identity", [a], [b]) for a, b in zip(results, node.outputs, strict=True) if b
    ]
    inlined = graph.with_nodes({node: [*map(Node, holder.node), *ends]})
    nodes = tuple(inlined.upstream(graph.outputs))
    used = {*graph.outputs, *(name for each in nodes for name in each.reads)}
    kept = {n: t for n, t in {**graph.initializers, **initializers}.items() if n in used}
    return replace(inlined, nodes=nodes, initializers=kept)
