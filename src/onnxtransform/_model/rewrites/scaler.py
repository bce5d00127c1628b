"""Replace Scaler by arithmetic that gives the same bits several times faster.

ONNX Runtime's Scaler is not vectorized, and hides its result's shape from the fusions after it.
"""

import numpy as np
import onnx
from onnx import helper

from onnxtransform._core.types import Array
from onnxtransform._model import graph as g
from onnxtransform._model.shapes import declared_and_inferred_types

_BROADCASTING_OPSET = 7


def replace_scalers(proto: onnx.ModelProto) -> dict[str, tuple[Array, Array]]:
    """Inside the graph, a Scaler becomes Sub and Mul. One that alone reads an input is dropped.

    Returns the offsets and scales that the caller must then apply to those inputs.
    """
    graph = proto.graph
    places = [index for index, node in enumerate(graph.node) if g.standard_op(node) == "Scaler"]
    if not places or 0 < g.opset(proto) < _BROADCASTING_OPSET:
        return {}
    types, fresh = declared_and_inferred_types(proto), g.Namer(graph)
    readers = g.consumers(graph.node)
    inputs = {value.name for value in graph.input} - {value.name for value in graph.output}
    if not g.opset(proto):
        proto.opset_import.add(domain="", version=_BROADCASTING_OPSET)
    lifted = {}
    for index in reversed(places):
        node = graph.node[index]
        offset, scale = (
            np.array(g.attribute(node, n, []), np.float32) for n in ("offset", "scale")
        )
        tensor = types.get(node.input[0], onnx.TypeProto()).tensor_type
        sizes = [dimension.dim_value for dimension in tensor.shape.dim]
        plain = len(sizes) == 2 and len(offset) == len(scale) > 0 and len(scale) in (1, sizes[1])
        if not plain or tensor.elem_type != onnx.TensorProto.FLOAT:
            continue
        if node.input[0] in inputs and len(readers[node.input[0]]) == 1 and len(scale) == sizes[1]:
            lifted[node.input[0]] = offset, scale
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
            continue
        names = [fresh(f"{node.output[0]}_{part}") for part in ("offset", "scale", "centred")]
        graph.initializer.extend(map(onnx.numpy_helper.from_array, (offset, scale), names))
        centre = helper.make_node("Sub", [node.input[0], names[0]], [names[2]])
        node.CopyFrom(helper.make_node("Mul", [names[2], names[1]], node.output, node.name))
        graph.node.insert(index, centre)
    return lifted
