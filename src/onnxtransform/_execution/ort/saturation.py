"""Keep ONNX Runtime's products of bytes exact on x86 processors without VNNI.

There its kernel for int8 weights saturates. A config key makes it take the weights as uint8, which
is slower on every processor, and so is set only where it is needed.
"""

import functools

import numpy as np
import onnx
import onnxruntime as ort

from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node

_INTEGER_PRODUCTS = {
    *("DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"),
    *("QAttention", "QGemm", "QLinearConv", "QLinearMatMul"),
}
_PROBE = """<ir_version: 8, opset_import: ["" : 13]> probe (uint8[1,2] x) => (int32[1,1] y)
    <int8[2,1] w = {127, 127}> { y = MatMulInteger(x, w) }"""


def exact_products(graph: Graph) -> dict[str, int]:
    """The session options that this graph needs on this processor."""
    nodes = [inner for node in graph.nodes for inner in (node, *node.nested())]
    dequantizers = [node for node in nodes if node.op == "DequantizeLinear"]
    multiplies = any(node.proto.op_type in _INTEGER_PRODUCTS for node in nodes) or any(
        node.input(0) not in graph.stored for node in dequantizers
    )
    if not multiplies or any(_lacks_zero_points(node, graph) for node in dequantizers):
        return {}
    return {"session.x64quantprecision": 1} if _saturates() else {}


def _lacks_zero_points(node: Node, graph: Graph) -> bool:
    """Under that key, ONNX Runtime gives such a node one zero point for all scales, and fails."""
    scales = graph.initializers.get(node.input(1))
    return not node.input(2) and (scales is None or bool(scales.dims))


@functools.cache
def _saturates() -> bool:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnx.parser.parse_model(_PROBE).SerializeToString()
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (product,) = session.run(None, {"x": np.full((1, 2), 255, np.uint8)})
    return bool(product.item() != 2 * 255 * 127)
