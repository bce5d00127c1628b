"""Turn a map input into the tensor that the model first makes of it.

From Python, ONNX Runtime takes one map a run, and only a non-empty one of float32 values.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from onnx import TensorProto, helper

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

_CAST_MAP_TYPES = {b"TO_FLOAT": TensorProto.FLOAT, b"TO_INT64": TensorProto.INT64}


class DenseMap(NamedTuple):
    vocabulary: list[Any] | None
    """The key of each column. If None, the tensor is one row of the values, ordered by key."""


def densify_map_inputs(graph: Graph) -> tuple[Graph, dict[str, DenseMap]]:
    """Rewrite each map input that only one DictVectorizer or CastMap reads, and list them."""
    inputs, casts, dense = dict(graph.inputs), {}, {}
    for name, kind in graph.inputs.items():
        if not kind.HasField("map_type") or name in graph.outputs:
            continue
        if len(readers := graph.consumers.get(name, [])) != 1:
            continue
        (node,) = readers
        element = to = kind.map_type.value_type.tensor_type.elem_type
        cast_to = node.attribute("cast_to", b"TO_FLOAT")
        if node.op == "DictVectorizer":
            texts = [key.decode() for key in node.attribute("string_vocabulary", [])]
            vocabulary = texts or list(node.attribute("int64_vocabulary", []))
        elif node.op == "CastMap" and cast_to in _CAST_MAP_TYPES:
            sparse = node.attribute("map_form") == b"SPARSE"
            vocabulary = list(range(node.attribute("max_map", 1))) if sparse else []
            to = _CAST_MAP_TYPES[cast_to]
        else:
            continue
        shape = [None, len(vocabulary)] if vocabulary else [1, None]
        inputs[name] = helper.make_tensor_type_proto(element, shape)
        casts[node] = [Node.make("Cast", node.inputs, node.outputs, node.proto.name, to=to)]
        dense[name] = DenseMap(vocabulary or None)
    return (replace(graph.with_nodes(casts), inputs=inputs) if dense else graph), dense
