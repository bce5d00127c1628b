"""Keep only what the chosen outputs need."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from onnxtransform._graph.graph import Graph


def select_outputs(graph: Graph, outputs: Sequence[str], overridden: Collection[str]) -> Graph:
    """Make ``outputs`` the graph's outputs, and drop the nodes, weights and inputs left unused.

    An input that has an initializer becomes a plain constant, unless it is in ``overridden``.
    """
    nodes = graph.upstream(outputs)
    used = {*outputs, *(name for node in nodes for name in node.reads)}
    constants = (graph.stored & used) - set(overridden)
    typed = {*outputs, *(name for node in nodes for name in node.writes)}
    return replace(
        graph,
        nodes=tuple(nodes),
        inputs={n: kind for n, kind in graph.inputs.items() if n in used and n not in constants},
        outputs=tuple(outputs),
        initializers={n: each for n, each in graph.initializers.items() if n in constants},
        sparse_initializers={n: s for n, s in graph.sparse_initializers.items() if n in constants},
        declared={name: kind for name, kind in graph.declared.items() if name in typed},
    )
