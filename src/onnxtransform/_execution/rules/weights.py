"""Recognise a constant as a weight in a file that is only converted, scaled or transposed."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.forms import ARITHMETIC, CAST, IDENTITY, TRANSPOSE
from onnxtransform._execution.rules.rule import Form, GraphView
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._graph.node import Node
from onnxtransform._model.weights import in_memory

WEIGHT_FORMS = {
    **IDENTITY,
    **TRANSPOSE,
    **CAST,
    "Mul": ARITHMETIC["Mul"],
    "DequantizeLinear": Form(10, 28, 3, ("axis", "output_dtype"), declines=("block_size",)),
}
# The element types that the native kernels convert to float32 as they read.
READABLE = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.INT8,
    TensorProto.UINT8,
}


def stored_weight(name: str, view: GraphView, small_too: bool = False) -> StoredWeight | None:
    """Find a tensor's stored weight. ``small_too`` admits one that the graph itself holds."""
    chain = []
    while name in view.analysis.constants and (node := view.producer(name)):
        if node.op not in WEIGHT_FORMS:
            return None
        chain.append(node)
        name = node.inputs[0]
    tensor = view.graph.initializers.get(name)
    weight = None if tensor is None else view.graph.model.weight_of(tensor)
    if small_too and tensor is not None and tensor.data_type in READABLE and weight is None:
        weight = in_memory(view.graph.model.read(tensor))
    if weight is None or not weight.is_plain or not weight.shape:
        return None
    found: StoredWeight | None = StoredWeight(weight, weight.dtype)
    for node in reversed(chain):
        found = found and _through(found, node, view)
    return found


def weight_operand(node: Node, side: int, view: GraphView) -> StoredWeight | None:
    """One of the two operands of a matrix multiplication, if the native kernel can read it."""
    stored = stored_weight(node.inputs[side], view)
    if not stored or stored.weight.element_type not in READABLE:
        return None
    floats = stored.dtype in (np.float32, np.float16)
    return stored if floats and not is_dequantized(node.inputs[1 - side], view) else None


def is_dequantized(name: str, view: GraphView) -> bool:
    """ONNX Runtime may give such an activation to an integer kernel, which rounds differently."""
    while (node := view.graph.producers.get(name)) and node.traits.keeps_quantization:
        name = node.input(0)
    return bool(node and node.op == "DequantizeLinear")


def _through(stored: StoredWeight, node: Node, view: GraphView) -> StoredWeight | None:
    rank, readable = len(stored.weight.shape), stored.weight.element_type in READABLE
    match node.op:
        case "Identity":
            return stored
        case "Transpose" if rank == 2 and node.attribute("perm", [1, 0]) == [1, 0]:
            return replace(stored, transposed=not stored.transposed)
        case "Cast" if node.attribute("to") == TensorProto.FLOAT and readable:
            return replace(stored, dtype=FLOAT32)
        case "Mul" if (
            stored.dtype == FLOAT32 and (scales := view.array(node.inputs[1])) is not None
        ):
            long = [axis - scales.ndim for axis, size in enumerate(scales.shape) if size > 1]
            if scales.ndim <= rank and len(long) <= 1:
                return _scaled(stored, scales, np.zeros(1), long[0] if long else 0)
        case "DequantizeLinear" if readable and stored.dtype.kind in "iu":
            scales = view.array(node.inputs[1])
            zeros = view.array(node.inputs[2]) if node.input(2) else np.zeros(1)
            to_float32 = node.attribute("output_dtype", 0) in (0, TensorProto.FLOAT)
            if to_float32 and scales is not None and zeros is not None:
                return _scaled(stored, scales, zeros, node.attribute("axis", 1))
    return None


def _scaled(stored: StoredWeight, scales: Array, zeros: Array, axis: int) -> StoredWeight | None:
    shape = stored.weight.shape
    axis = axis % len(shape) if scales.size > 1 else 0
    axis = 1 - axis if stored.transposed else axis
    sizes = {scales.size, zeros.size}
    if stored.scales is not None or scales.dtype != FLOAT32 or not sizes <= {1, shape[axis]}:
        return None
    scales, zeros = (np.resize(each, shape[axis]).astype(np.float32) for each in (scales, zeros))
    return replace(stored, dtype=FLOAT32, scales=scales, zeros=zeros, axis=axis)
