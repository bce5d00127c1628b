"""Replace Scaler by Sub and Mul, which give the same bits several times faster.

ONNX Runtime's Scaler is not vectorized, and it hides the shape of its result from the fusions after
it. Where the pair reads an input of the model, a lowering rule turns it into one native pass.
"""

from dataclasses import replace

import numpy as np
import onnx

from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

_BROADCASTING_OPSET = 7


def replace_scalers(analysis: Analysis) -> Graph:
    graph = analysis.graph
    scalers = [node for node in graph.nodes if node.op == "Scaler" and len(node.inputs) == 1]
    if not scalers or 0 < graph.opset < _BROADCASTING_OPSET:
        return graph
    fresh, initializers, pairs = graph.namer(), dict(graph.initializers), {}
    for node in scalers:
        (source,), result = node.inputs, node.outputs[0]
        offset, scale = (np.array(node.attribute(n, []), np.float32) for n in ("offset", "scale"))
        kind = graph.inputs.get(source) or analysis.types.get(source, onnx.TypeProto())
        sizes = [dimension.dim_value for dimension in kind.tensor_type.shape.dim]
        plain = len(sizes) == 2 and offset.ndim == 1 and offset.shape == scale.shape
        fits = plain and len(scale) > 0 and len(scale) in (1, sizes[1])
        if not fits or kind.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            continue
        names = [fresh(f"{result}_{part}") for part in ("offset", "scale", "centred")]
        for name, values in zip(names, (offset, scale), strict=False):
            initializers[name] = onnx.numpy_helper.from_array(values, name)
        pairs[node] = [
            Node.make("Sub", [source, names[0]], [names[2]]),
            Node.make("Mul", [names[2], names[1]], [result], node.proto.name),
        ]
    opsets = {**graph.opsets, "": graph.opset or _BROADCASTING_OPSET}
    return replace(graph.with_nodes(pairs), initializers=initializers, opsets=opsets)
