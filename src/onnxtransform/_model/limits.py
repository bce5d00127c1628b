"""The largest graphs that are opened. A hostile file could otherwise take any time or memory."""

import functools
from collections.abc import Iterable

import onnx

from onnxtransform._core.errors import ModelError
from onnxtransform._model import protos

# ONNX Runtime 1.28 takes twice as long to load a model for each level of subgraphs.
MOST_NODES, MOST_DEPTH, MOST_RANK = 500_000, 16, 32
_PASSED = {
    "nodes": f"more than {MOST_NODES:,} nodes",
    "depth": f"subgraphs, functions or types nested more than {MOST_DEPTH} deep",
    "rank": f"a tensor with more than {MOST_RANK} axes",
}


def limit_passed(name: str) -> ModelError:
    return ModelError(
        f"The model has {_PASSED[name]}, which is past the limit.",
        "export it in a simpler form, for example with loops in place of unrolled steps.",
    )


def check_expansion(proto: onnx.ModelProto) -> None:
    """Before inlining: a dozen functions that each call the next ten times make 10**12 nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}

    @functools.cache
    def in_function(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    @functools.cache
    def in_defaults(key: tuple[str, str, str], depth: int) -> int:
        return sum(count(each.g.node, depth) for each in functions[key].attribute_proto)

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MOST_DEPTH:
            raise limit_passed("depth")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            inner = sum(count(graph.node, depth + 1) for graph in protos.subgraphs(node))
            inner += in_defaults(key, depth + 1) if key in functions else 0
            # A function may use a graph that it is given in any of its nodes.
            total += (in_function(key, depth + 1) if key in functions else 1) * (1 + inner)
            if total > MOST_NODES:
                raise limit_passed("nodes")
        return total

    count(proto.graph.node, 0)
