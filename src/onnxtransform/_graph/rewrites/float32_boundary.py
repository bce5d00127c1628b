"""Pass bfloat16, float8 and 4-bit tensors in and out as float32.

NumPy arrays of those types cannot be handed to ONNX Runtime, or taken from it.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace

import onnx
from onnx import TensorProto, helper

from onnxtransform._core.types import SMALL_FLOATS
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._model import protos

PASSED_AS_FLOAT32 = {helper.np_dtype_to_tensor_dtype(dtype) for dtype in SMALL_FLOATS}
PASSED_AS_FLOAT32 |= {TensorProto.INT4, TensorProto.UINT4}  # which may pass between two steps


def with_float32_boundary(graph: Graph, output_elements: Mapping[str, int]) -> Graph:
    """Add a Cast at each such input and output. Inputs keep their names, outputs their order."""
    small_inputs = [
        name
        for name, kind in graph.inputs.items()
        if kind.tensor_type.elem_type in PASSED_AS_FLOAT32
    ]
    small_outputs = [n for n in graph.outputs if output_elements.get(n) in PASSED_AS_FLOAT32]
    if not small_inputs and not small_outputs:
        return graph
    fresh = graph.namer()
    inner, outer = (
        {name: fresh(name) for name in names} for names in (small_inputs, small_outputs)
    )
    inputs, before = dict(graph.inputs), []
    for name in small_inputs:
        element = inputs[name].tensor_type.elem_type
        keep_infinity = {"saturate": 0} if element == TensorProto.FLOAT8E5M2 else {}
        before.append(Node.make("Cast", [name], [inner[name]], "", to=element, **keep_infinity))
        inputs[name] = copy.deepcopy(inputs[name])
        inputs[name].tensor_type.elem_type = TensorProto.FLOAT
    after = [Node.make("Cast", [name], [outer[name]], to=TensorProto.FLOAT) for name in outer]
    float32 = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    return replace(
        graph,
        nodes=(*before, *(_reading(node, inner) for node in (*graph.nodes, *after))),
        inputs=inputs,
        outputs=tuple(outer.get(name, name) for name in graph.outputs),
        declared={**graph.declared, **dict.fromkeys(outer.values(), float32)},
    )


def _reading(node: Node, new_names: dict[str, str]) -> Node:
    if new_names.keys().isdisjoint(node.reads):
        return node
    holder = onnx.GraphProto(node=[node.proto])
    protos.rename_uses(holder, new_names)
    return Node(holder.node[0])
