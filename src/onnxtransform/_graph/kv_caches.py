"""Find the inputs and outputs through which a decoder passes its keys and values on."""

import re
from collections.abc import Collection, Iterable

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph

SWITCH = "use_cache_branch"
"""This input of a merged decoder says whether there are earlier tokens."""
PAST = re.compile(r"past_key_values\.\d+\.(decoder\.)?(key|value)|past_(key|value)_\d+")
_PRESENT = re.compile(r"present(_key_values)?\.\d+\.\w+(\.\w+)?|present_(key|value)_\d+")


def gives_cache(outputs: Iterable[str]) -> bool:
    return any(map(_PRESENT.fullmatch, outputs))


def unwanted_outputs(graph: Graph, given: Collection[object]) -> set[str]:
    """Name the new cache, unless the user feeds the old one, or it is all that the model gives."""
    past = [name for name in graph.inputs if PAST.fullmatch(name)]
    present = set(filter(_PRESENT.fullmatch, graph.outputs))
    unfed = past and not any(name in given for name in past)
    return present if unfed and present < set(graph.outputs) else set()


def head_sizes(analysis: Analysis, name: str) -> tuple[int | None, int | None]:
    """Give the heads and the depth of a cache. Where it leaves them open, its reader shows them."""
    graph = analysis.graph
    declared = {
        each: tuple(max(axis.dim_value, 0) for axis in kind.tensor_type.shape.dim)
        for each, kind in graph.inputs.items()
        if kind.tensor_type.HasField("shape")
    }
    _, heads, _, depth = declared[name]
    if heads and depth:
        return heads, depth
    shapes = {each: tuple(size or 1 for size in sizes) for each, sizes in declared.items()}
    for node in graph.consumers.get(name, ()):
        is_known = node.contrib == "GroupQueryAttention" and node.outputs[0]
        if is_known and (result := analysis.shapes(shapes)[node.outputs[0]].shape):
            return node.attribute("kv_num_heads"), result[2] // node.attribute("num_heads")
    return None, None
