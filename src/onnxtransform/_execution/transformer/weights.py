"""Recognise the weights of matrix multiplications and embedding tables, quantized or not."""

import math
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.rules.rule import GraphView
from onnxtransform._execution.rules.weights import READABLE, stored_weight
from onnxtransform._execution.steps.embedding_tables import BlockTable
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._execution.transformer.linears import (
    LARGEST_INTEGER_BLOCK,
    Blocks,
    Dense,
    RowBlocks,
)
from onnxtransform._execution.transformer.reasons import OtherPattern, Unsupported, require
from onnxtransform._graph.node import Node
from onnxtransform._model.weights import Weight, in_memory

_INT8_ACCURACY = 4
_DEEPEST_INTEGERS = 2**15  # so that a sum of products of bytes fits 32 bits
_BLOCKED = (TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


def raw_weight(name: str, view: GraphView) -> Weight:
    """An initializer, which may have been reshaped on its way."""
    shape, graph = view.shapes[name].shape, view.graph
    while (node := graph.producers.get(name)) and node.op in ("Identity", "Reshape"):
        name = node.inputs[0]
    require(
        name in graph.initializers and name not in graph.inputs and shape,
        "its weight is not stored",
    )
    weight = graph.model.weight_of(tensor := graph.initializers[name])
    require(weight is None or weight.is_plain, "its weight is not stored as raw data")
    return (weight or in_memory(graph.model.read(tensor))).reshaped(shape or ())


def float_weight(name: str, view: GraphView, transposed: bool = False) -> Dense | RowBlocks:
    if node := dequantizer_of_blocks(name, view):
        require(not transposed, "its weight is quantized in blocks, and transposed")
        return _row_blocks(node, view)
    stored = stored_weight(name, view, small_too=True)
    if stored is None or len(stored.weight.shape) != 2 or not stored.weight.nbytes:
        raise OtherPattern("it does not multiply with a stored matrix")
    require(stored.weight.element_type in READABLE and stored.dtype == FLOAT32, "it is not float32")
    return Dense(replace(stored, transposed=stored.transposed != transposed))


def dequantizer_of_blocks(name: str, view: GraphView) -> Node | None:
    node = view.graph.producers.get(name)
    return node if node and node.op == "DequantizeLinear" and node.attribute("block_size") else None


def _row_blocks(node: Node, view: GraphView) -> RowBlocks:
    require({"axis", "block_size"}.issuperset(each.name for each in node.proto.attribute))
    values, scales = raw_weight(node.inputs[0], view), raw_weight(node.inputs[1], view)
    zeros = raw_weight(node.inputs[2], view) if node.input(2) else None
    down = len(values.shape) == 2 and node.attribute("axis", 1) in (0, -2)
    require(down, "its weight's blocks do not run down its rows")
    (depth, width), block = values.shape, node.attribute("block_size")
    require(values.element_type in _BLOCKED and scales.element_type == TensorProto.FLOAT)
    require(min(depth, width, block) > 0 and scales.shape == (-(-depth // block), width))
    require(not zeros or (zeros.element_type, zeros.shape) == (values.element_type, scales.shape))
    return RowBlocks(values, scales, zeros, block, range(width))


def byte_weight(weight: Weight, scales: Array | None, zeros: Array | None) -> Dense:
    """Make a weight of bytes with one scale and zero point, or with one pair for each column."""
    require(weight.element_type in (TensorProto.INT8, TensorProto.UINT8))
    depth, width = weight.shape
    if scales is None or zeros is None or not 0 < depth <= _DEEPEST_INTEGERS or not width:
        raise Unsupported("its weight's scales are not stored, or it is too deep")
    scales, zeros = (np.broadcast_to(v.ravel(), width).astype(FLOAT32) for v in (scales, zeros))
    return Dense(StoredWeight(weight, FLOAT32, False, scales, zeros, axis=1), integer=True)


def block_weight(node: Node, view: GraphView) -> Blocks:
    """Read the weight of a MatMulNBits."""
    depth, width, block = (node.attribute(name, 0) for name in ("K", "N", "block_size"))
    bits = node.attribute("bits", 4)
    require(bits in (4, 8), f"its weights have {bits} bits")
    require(not node.input(4), "its weights are reordered by g_idx")
    require(depth > 0 and width > 0 and block >= 16 and block.bit_count() == 1)
    blocks = -(-depth // block)

    def rows(place: int, types: tuple[int, ...], size: int) -> Weight:
        weight = raw_weight(node.inputs[place], view)
        require(weight.element_type in types and math.prod(weight.shape) == width * size)
        return weight.reshaped((width, size))

    values, scales = (
        rows(1, (TensorProto.UINT8,), blocks * block * bits // 8),
        rows(2, _FLOATS, blocks),
    )
    packed = not node.input(3) or view.shapes[node.inputs[3]].element_type == TensorProto.UINT8
    zeros = None
    if node.input(3):
        size = -(-blocks * bits // 8) if packed else blocks
        zeros = rows(3, (TensorProto.UINT8, scales.element_type), size)
    integer = node.attribute("accuracy_level") == _INT8_ACCURACY and block <= LARGEST_INTEGER_BLOCK
    return Blocks(values, scales, zeros, depth, bits, block, integer and packed)


def block_table(node: Node, view: GraphView) -> BlockTable:
    """Read the table of a GatherBlockQuantized."""
    known = {"bits", "block_size", "gather_axis", "quantize_axis"}
    require(known.issuperset(each.name for each in node.proto.attribute))
    values, scales = raw_weight(node.inputs[0], view), raw_weight(node.inputs[2], view)
    zeros = raw_weight(node.inputs[3], view) if node.input(3) else None
    axes = node.attribute("gather_axis", 0), node.attribute("quantize_axis", 1)
    require(
        len(values.shape) == 2 and axes in ((0, 1), (0, -1)), "its blocks do not run along rows"
    )
    bits, block = node.attribute("bits", 4), node.attribute("block_size", 128)
    in_bytes = values.element_type == TensorProto.UINT8
    require(
        bits in (4, 8) if in_bytes else values.element_type in (TensorProto.INT4, TensorProto.UINT4)
    )
    table = BlockTable(values, scales, zeros, bits, block)
    require(block >= 16 and (in_bytes or bits == 4) and scales.element_type in _FLOATS)
    require(scales.shape == (values.shape[0], blocks := -(-table.width // block)))
    if zeros:
        size = -(-blocks * bits // 8) if in_bytes else blocks
        require((zeros.element_type, zeros.shape) == (values.element_type, (values.shape[0], size)))
    return table
