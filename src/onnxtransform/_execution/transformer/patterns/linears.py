"""Matrix multiplications with a stored weight, in float32 or quantized."""

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import Array
from onnxtransform._execution.rules.weights import is_dequantized
from onnxtransform._execution.transformer.linears import Linear
from onnxtransform._execution.transformer.matrices import linear_matrix, quantized_for
from onnxtransform._execution.transformer.patterns.reader import LayerReader
from onnxtransform._execution.transformer.patterns.views import View
from onnxtransform._execution.transformer.reasons import OtherPattern, Unsupported, require
from onnxtransform._execution.transformer.weights import (
    block_weight,
    byte_weight,
    float_weight,
    raw_weight,
)
from onnxtransform._graph.node import Node


def multiplied(reader: LayerReader, tensor: str, linear: Linear, bias: Array | None = None) -> View:
    view = reader.enter(tensor)
    require(view.vectors.width == linear.depth, "its weight does not fit its input")
    source = (
        reader.shared(quantized_for(linear, view.vectors)).whole
        if linear.integer
        else reader.dense(view.vectors)
    )
    return reader.affine(view.with_width(linear_matrix(linear, source)), bias=bias)


def plain(reader: LayerReader, node: Node) -> View:
    """MatMul or Gemm."""
    view, get = reader.probes.view, node.attribute
    require(not is_dequantized(node.inputs[0], view), "its input is quantized statically")
    require(not get("transA") and get("alpha", 1) == 1 == get("beta", 1), "it scales or transposes")
    linear = float_weight(node.inputs[1], view, bool(get("transB")))
    return multiplied(reader, node.inputs[0], linear, reader.optional(node.input(2)))


def in_blocks(reader: LayerReader, node: Node) -> View:
    linear = block_weight(node, reader.probes.view)
    return multiplied(reader, node.inputs[0], linear, reader.optional(node.input(5)))


def byte_linear(reader: LayerReader, weight: str, scales: str, zeros: str) -> Linear:
    stored = raw_weight(weight, reader.probes.view)
    given = reader.constant(zeros) if zeros else np.zeros(1)
    return byte_weight(stored, reader.constant(scales), given)


def before_quantizing(reader: LayerReader, values: str, scale: str, zero: str) -> str:
    """The tensor from which DynamicQuantizeLinear makes the values, scale and zero point."""
    node = reader.producer(values, "DynamicQuantizeLinear")
    if not node or node.outputs != (values, scale, zero):
        raise Unsupported("its input is not quantized dynamically")
    return node.inputs[0]


def dynamic_fused(reader: LayerReader, node: Node) -> View:
    """DynamicQuantizeMatMul or MatMulIntegerToFloat."""
    given = [node.input(place) for place in range(7)]
    if node.contrib == "DynamicQuantizeMatMul":
        source, weight, scales, zeros, bias = given[:5]
    else:
        values, weight, scale, scales, zero, zeros, bias = given
        source = before_quantizing(reader, values, scale, zero)
    return multiplied(
        reader, source, byte_linear(reader, weight, scales, zeros), reader.optional(bias)
    )


def dynamic_written_out(reader: LayerReader, node: Node) -> View:
    """Cast(MatMulInteger(...)) * (the input's scale * the weight's)"""
    for sums, factor in reader.operands(node.outputs[0], "Mul"):
        cast = reader.producer(sums, "Cast")
        if not cast or not (product := reader.producer(cast.inputs[0], "MatMulInteger")):
            continue
        for scale, scales in reader.operands(factor, "Mul"):
            if reader.producer(scale, "DynamicQuantizeLinear"):
                require(reader.probes.element_type(node.outputs[0]) == TensorProto.FLOAT)
                source = before_quantizing(reader, product.inputs[0], scale, product.input(2))
                linear = byte_linear(reader, product.inputs[1], scales, product.input(3))
                return multiplied(reader, source, linear)
    raise OtherPattern("it is no quantized matrix multiplication")
