"""Turn a map input into the tensor that the model first makes of it.

From Python, ONNX Runtime takes one map a run, and only a non-empty one of float32 values.
"""

from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, helper

from onnxtransform._model import graph as g

_CAST_MAP_TYPES = {b"TO_FLOAT": TensorProto.FLOAT, b"TO_INT64": TensorProto.INT64}


class DenseMap(NamedTuple):
    vocabulary: list[Any] | None
    """The key of each column. None: one row holding the values in the order of their keys."""


def densify_map_inputs(graph: onnx.GraphProto) -> dict[str, DenseMap]:
    """Rewrite each map input that only one DictVectorizer or CastMap reads, and list them."""
    used_by = g.consumers(graph.node)
    outputs = {value.name for value in graph.output}
    dense = {}
    for value in graph.input:
        readers = used_by.get(value.name, [])
        if not value.type.HasField("map_type") or value.name in outputs or len(readers) != 1:
            continue
        (node,) = readers
        element = to = value.type.map_type.value_type.tensor_type.elem_type
        cast_to = g.attribute(node, "cast_to", b"TO_FLOAT")
        if g.standard_op(node) == "DictVectorizer":
            texts = [key.decode() for key in g.attribute(node, "string_vocabulary", [])]
            vocabulary = texts or list(g.attribute(node, "int64_vocabulary", []))
        elif g.standard_op(node) == "CastMap" and cast_to in _CAST_MAP_TYPES:
            sparse = g.attribute(node, "map_form") == b"SPARSE"
            vocabulary = list(range(g.attribute(node, "max_map", 1))) if sparse else []
            to = _CAST_MAP_TYPES[cast_to]
        else:
            continue
        shape = [None, len(vocabulary)] if vocabulary else [1, None]
        value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
        node.CopyFrom(helper.make_node("Cast", node.input, node.output, node.name, to=to))
        dense[value.name] = DenseMap(vocabulary or None)
    return dense
