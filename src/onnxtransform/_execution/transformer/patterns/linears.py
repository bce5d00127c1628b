"""Matrix multiplications with a stored weight, in float32 or quantized."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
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

TRANSPOSITIONS = ("transA", "transB", "transBatchA", "transBatchB")
BLOCK_ATTRIBUTES = ("K", "N", "bits", "block_size", "accuracy_level")


class Product(NamedTuple):
    tensor: str
    linear: Linear
    bias: Array | None = None


def multiplied(reader: LayerReader, tensor: str, linear: Linear, bias: Array | None = None) -> View:
    return applied(reader, reader.enter(tensor), linear, bias)


def applied(reader: LayerReader, view: View, linear: Linear, bias: Array | None) -> View:
    require(view.vectors.width == linear.depth, "its weight does not fit its input")
    source = (
        reader.shared(quantized_for(linear, view.vectors)).whole
        if linear.integer
        else reader.dense(view.vectors)
    )
    return reader.affine(view.with_width(linear_matrix(linear, source)), bias=bias)


def _plain(reader: LayerReader, node: Node, scales: bool = False) -> Product:
    """MatMul or Gemm."""
    view, get = reader.probes.view, node.attribute
    require(not is_dequantized(node.inputs[0], view), "its input is quantized statically")
    unscaled = get("alpha", 1) == 1 == get("beta", 1)
    require(not get("transA") and (unscaled or scales), "it scales or transposes")
    transposed = bool(get("transB"))
    if (key := (reader.source(node.inputs[1]), transposed)) not in reader.linears:
        reader.linears[key] = float_weight(node.inputs[1], view, transposed)
    return Product(node.inputs[0], reader.linears[key], reader.optional(node.input(2)))


def _in_blocks(reader: LayerReader, node: Node) -> Product:
    linear = block_weight(node, reader.probes.view)
    return Product(node.inputs[0], linear, reader.optional(node.input(5)))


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


def _dynamic_fused(reader: LayerReader, node: Node) -> Product:
    """DynamicQuantizeMatMul or MatMulIntegerToFloat."""
    given = [node.input(place) for place in range(7)]
    if node.contrib == "DynamicQuantizeMatMul":
        source, weight, scales, zeros, bias = given[:5]
    else:
        values, weight, scale, scales, zero, zeros, bias = given
        source = before_quantizing(reader, values, scale, zero)
    return Product(source, byte_linear(reader, weight, scales, zeros), reader.optional(bias))


def behind_scales(reader: LayerReader, tensor: str, operator: str) -> tuple[Node, str, str] | None:
    """Match Cast(operator(...)) * (the input's scale * the weight's).

    Give that node, its input before it was quantized, and the weight's scales.
    """
    for sums, factor in reader.operands(tensor, "Mul"):
        cast = reader.producer(sums, "Cast")
        if not cast or not (product := reader.producer(cast.inputs[0], operator)):
            continue
        for scale, scales in reader.operands(factor, "Mul"):
            if reader.producer(scale, "DynamicQuantizeLinear"):
                require(reader.probes.element_type(tensor) == TensorProto.FLOAT)
                source = before_quantizing(reader, product.inputs[0], scale, product.input(2))
                return product, source, scales
    return None


def _dynamic_written_out(reader: LayerReader, node: Node) -> Product:
    if not (found := behind_scales(reader, node.outputs[0], "MatMulInteger")):
        raise OtherPattern("it is no quantized matrix multiplication")
    product, source, scales = found
    return Product(source, byte_linear(reader, product.inputs[1], scales, product.input(3)))


_Form = Callable[[LayerReader, Node], Product]
_FORMS: dict[str, _Form] = {
    "MatMul": _plain,
    "Mul": _dynamic_written_out,
    "ms.DynamicQuantizeMatMul": _dynamic_fused,
    "ms.MatMulIntegerToFloat": _dynamic_fused,
    "ms.MatMulNBits": _in_blocks,
}


def _pattern(form: _Form) -> Callable[[LayerReader, Node], View]:
    return lambda reader, node: multiplied(reader, *form(reader, node))


plain, in_blocks, dynamic_fused, dynamic_written_out = map(
    _pattern, (_plain, _in_blocks, _dynamic_fused, _dynamic_written_out)
)


def scaled(reader: LayerReader, node: Node) -> View:
    """FusedMatMul, into which ONNX Runtime's optimizer moves a factor, such as T5's last."""
    require(not any(map(node.attribute, TRANSPOSITIONS)), "it transposes")
    source, linear, _ = _plain(reader, node, scales=True)
    factor = np.array(node.attribute("alpha", 1.0), FLOAT32)
    return applied(reader, reader.affine(reader.view(source), gain=factor), linear, None)


def behind(reader: LayerReader, tensor: str) -> Product | None:
    """The matrix multiplication that gives a tensor, which need not be native."""
    node = reader.graph.producers.get(reader.source(tensor))
    if not node or node.full_op not in _FORMS:
        return None
    known = BLOCK_ATTRIBUTES if node.contrib == "MatMulNBits" else ()
    return (
        None if reader.probes.unknown_attribute(node, known) else _FORMS[node.full_op](reader, node)
    )
