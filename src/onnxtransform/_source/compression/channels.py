"""Store a weight as float16, or as int8 with a scale for each channel, and convert it back."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._model import protos
from onnxtransform._model.weights import Weight
from onnxtransform._source.compression.tensors import (
    Writer,
    chunks_of,
    largest_along,
    rows_of,
)

_PER_AXIS_OPSET = 13
# For each operator, the inputs that are learnt weights rather than, say, masks or thresholds.
_WEIGHT_INPUTS = {
    **dict.fromkeys(["MatMul", "Gemm", "Einsum"], (0, 1)),
    **dict.fromkeys(["Conv", "ConvTranspose", "Attention"], (1,)),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], (1, 2)),
    **dict.fromkeys(["Gather", "Transpose"], (0,)),
}


def channel_axes(graph: onnx.GraphProto, left_out: Collection[str]) -> dict[str, int]:
    """The weights to compress, each with the axis along which scales run.

    Those of the operators in ``left_out`` are not among them.
    """
    nodes = list(protos.all_nodes(graph.node))
    aliases = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity"}
    axes: dict[str, int] = {}
    for node in (each for each in nodes if each.op_type not in left_out):
        for position in _WEIGHT_INPUTS.get(node.op_type, ()):
            name = node.input[position] if position < len(node.input) else ""
            axes.setdefault(aliases.get(name, name), _channel_axis(node, position))
    return {tensor.name: axes[tensor.name] for tensor in graph.initializer if tensor.name in axes}


def _channel_axis(node: onnx.NodeProto, position: int) -> int:
    if node.op_type in ("MatMul", "Gemm", "Attention"):
        return -1 if position == 1 and not protos.attribute(node, "transB") else 0
    return 1 if node.op_type in ("LSTM", "GRU", "RNN", "ConvTranspose") else 0


def to_float16(
    tensor: onnx.TensorProto, weight: Weight, writer: Writer, fresh: protos.Namer
) -> list[onnx.NodeProto]:
    if not largest_along(weight, 0).max() <= np.finfo(np.float16).max:
        writer.write(tensor, chunks_of(weight))
        return []
    name = tensor.name
    tensor.name, tensor.data_type = fresh(f"{name}_float16"), TensorProto.FLOAT16
    writer.write(tensor, (block.astype(np.float16) for _, block in rows_of(weight)))
    return [helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)]


def to_int8(
    model: onnx.ModelProto,
    tensor: onnx.TensorProto,
    weight: Weight,
    axis: int,
    writer: Writer,
    fresh: protos.Namer,
) -> list[onnx.NodeProto]:
    scales = np.maximum(largest_along(weight, axis) / 127, np.finfo(np.float32).tiny)
    if not np.isfinite(scales).all():
        writer.write(tensor, chunks_of(weight))
        return []
    broadcast = scales.reshape(-1, *[1] * (len(weight.shape) - axis - 1))
    name = tensor.name
    tensor.name, tensor.data_type = fresh(f"{name}_int8"), TensorProto.INT8
    blocks = (
        block / broadcast[rows if axis == 0 else slice(None)] for rows, block in rows_of(weight)
    )
    writer.write(tensor, (np.rint(block).astype(np.int8) for block in blocks))

    per_axis = protos.opset(model) >= _PER_AXIS_OPSET
    scale = fresh(f"{name}_scale")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(scales if per_axis else broadcast, scale)
    )
    if per_axis:
        return [helper.make_node("DequantizeLinear", [tensor.name, scale], [name], axis=axis)]
    wide = fresh(f"{name}_float")
    return [
        helper.make_node("Cast", [tensor.name], [wide], to=TensorProto.FLOAT),
        helper.make_node("Mul", [wide, scale], [name]),
    ]
