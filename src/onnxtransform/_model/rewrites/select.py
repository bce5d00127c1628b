"""Keep only what the chosen outputs need."""

from collections.abc import Collection, Sequence

import onnx

from onnxtransform._model import graph as g


def select_outputs(
    graph: onnx.GraphProto, outputs: Sequence[str], overridden: Collection[str]
) -> None:
    """Make ``outputs`` the graph's outputs, and drop the nodes, weights and inputs left unused.

    An input that has an initializer becomes a plain constant, unless it is in ``overridden``.
    """
    needed = {name for node in g.needed_nodes(graph.node, outputs) for name in g.writes(node)}
    g.keep_only(graph.node, [bool(needed.intersection(node.output)) for node in graph.node])
    used = {*outputs, *(name for node in graph.node for name in g.reads(node))}
    constants = (g.constant_names(graph) & used) - set(overridden)
    g.keep_only(graph.initializer, [tensor.name in constants for tensor in graph.initializer])
    g.keep_only(
        graph.sparse_initializer, [t.values.name in constants for t in graph.sparse_initializer]
    )
    g.keep_only(graph.input, [v.name in used and v.name not in constants for v in graph.input])

    declared = {value.name: value for value in [*graph.value_info, *graph.output]}
    g.replace_all(graph.output, [declared.get(n) or onnx.ValueInfoProto(name=n) for n in outputs])
    g.keep_only(graph.value_info, [value.name in needed for value in graph.value_info])
