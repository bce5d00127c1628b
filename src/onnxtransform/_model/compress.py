"""Write a copy of a model with float16 or int8 weights, as standard ONNX, in bounded memory."""

import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError, check_choice
from onnxtransform._core.types import Array
from onnxtransform._model import protos
from onnxtransform._model.ensembles import restore_tables
from onnxtransform._model.model import Model, ModelSource, locate, open_model
from onnxtransform._model.weights import Weight, point_to

_CHUNK_BYTES = 4 * MIB
_ALIGNMENT = 64
# Biases and norms are too small to matter, and too sensitive to round.
_SMALLEST_BYTES = 16 * 1024
_PER_AXIS_OPSET = 13
# For each operator, the inputs that are learnt weights rather than, say, masks or thresholds.
_WEIGHT_INPUTS = {
    **dict.fromkeys(["MatMul", "Gemm", "Einsum"], (0, 1)),
    **dict.fromkeys(["Conv", "ConvTranspose", "Attention"], (1,)),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], (1, 2)),
    **dict.fromkeys(["Gather", "Transpose"], (0,)),
}


def compress(model: ModelSource, destination: str | os.PathLike[str], *, weights: str) -> Path:
    """Write a copy of ``model`` whose large float32 weights are stored in a smaller type.

    This is lossy. The copy is standard ONNX and still computes in float32. Its weights go into a
    second file, named like ``destination`` with ``.data`` added.

    Parameters
    ----------
    model : path, bytes or onnx.ModelProto
    destination : path
    weights : {"float16", "int8"}
        int8 is symmetric, with a scale for each output channel or table row.

    Returns
    -------
    pathlib.Path
        ``destination``.
    """
    check_choice("weights", weights, ("float16", "int8"))
    opened = open_model(locate(model))
    target = Path(destination).expanduser()
    data = target.with_name(target.name + ".data")
    if any(
        path.exists() and path.samefile(own)
        for path in (target, data)
        for own in opened.files.paths
    ):
        raise ModelError(
            f"Writing {str(target)!r} would overwrite the model itself.",
            "choose another destination.",
        )
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            with open(Path(folder, data.name), "wb") as file:
                _write_weights(opened, weights, _Writer(file, data.name))
            restore_tables(opened.proto.graph.node, opened)
            Path(folder, target.name).write_bytes(opened.proto.SerializeToString())
            for path in (data, target):
                os.replace(Path(folder, path.name), path)
    except OSError as error:
        raise ModelError(
            f"Cannot write {str(target)!r}: {error.strerror}.",
            "check the folder and its free space.",
        ) from None
    return target


class _Writer:
    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file, self._location = file, location

    def write(self, tensor: onnx.TensorProto, chunks: Iterator[Array]) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        for chunk in chunks:
            self._file.write(chunk.data)
        tensor.ClearField("raw_data")
        point_to(tensor, self._location, start, self._file.tell() - start)


def _write_weights(model: Model, stored_type: str, writer: _Writer) -> None:
    """Points the graph's tensors to their copies, and adds the nodes that convert them back."""
    graph = model.proto.graph
    axes, fresh = _channel_axes(graph), protos.Namer(protos.names_in(graph))
    if model.proto.ir_version <= 4:  # then every initializer had to be an input
        protos.keep_only(graph.input, [value.name not in axes for value in graph.input])
    wanted = axes.keys() - {value.name for value in graph.input}
    nodes = []
    for tensor in list(graph.initializer):
        if (weight := model.weight_of(tensor)) is None:
            continue
        large = len(weight.shape) > 1 and weight.nbytes >= _SMALLEST_BYTES
        if tensor.name not in wanted or weight.element_type != TensorProto.FLOAT or not large:
            writer.write(tensor, _bytes(weight))
        elif stored_type == "float16":
            nodes += _to_float16(tensor, weight, writer, fresh)
        else:
            axis = axes[tensor.name] % len(weight.shape)
            nodes += _to_int8(model.proto, tensor, weight, axis, writer, fresh)
    for node in reversed(nodes):
        graph.node.insert(0, node)


def _channel_axes(graph: onnx.GraphProto) -> dict[str, int]:
    """The weights to compress, each with the axis along which scales run."""
    nodes = list(protos.all_nodes(graph.node))
    aliases = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Identity"}
    axes: dict[str, int] = {}
    for node in nodes:
        for position in _WEIGHT_INPUTS.get(node.op_type, ()):
            name = node.input[position] if position < len(node.input) else ""
            axes.setdefault(aliases.get(name, name), _channel_axis(node, position))
    return {tensor.name: axes[tensor.name] for tensor in graph.initializer if tensor.name in axes}


def _channel_axis(node: onnx.NodeProto, position: int) -> int:
    if node.op_type in ("MatMul", "Gemm", "Attention"):
        return -1 if position == 1 and not protos.attribute(node, "transB") else 0
    return 1 if node.op_type in ("LSTM", "GRU", "RNN", "ConvTranspose") else 0


def _bytes(weight: Weight, step: int = _CHUNK_BYTES) -> Iterator[Array]:
    if not weight.is_plain:
        yield weight.read()
        return
    for start in range(0, weight.length, step):
        yield np.frombuffer(
            weight.file.read(weight.offset + start, min(step, weight.length - start)), np.uint8
        )


def _rows(weight: Weight) -> Iterator[tuple[slice, Array]]:
    """Blocks along the first axis."""
    row_bytes, first = 4 * math.prod(weight.shape[1:]), 0
    for chunk in _bytes(weight, max(_CHUNK_BYTES // row_bytes, 1) * row_bytes):
        block = chunk.view(np.float32).reshape(-1, *weight.shape[1:])
        yield slice(first, first + len(block)), block
        first += len(block)


def _largest(weight: Weight, axis: int) -> Array:
    """The largest magnitude at each index along ``axis``, or NaN."""
    others = tuple(each for each in range(len(weight.shape)) if each != axis)
    largest = np.zeros(weight.shape[axis], np.float32)
    for rows, block in _rows(weight):
        part = largest[rows if axis == 0 else slice(None)]
        np.maximum(part, np.abs(block).max(axis=others), out=part)
    return largest


def _to_float16(
    tensor: onnx.TensorProto, weight: Weight, writer: _Writer, fresh: protos.Namer
) -> list[onnx.NodeProto]:
    if not _largest(weight, 0).max() <= np.finfo(np.float16).max:
        writer.write(tensor, _bytes(weight))
        return []
    name = tensor.name
    tensor.name, tensor.data_type = fresh(f"{name}_float16"), TensorProto.FLOAT16
    writer.write(tensor, (block.astype(np.float16) for _, block in _rows(weight)))
    return [helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT)]


def _to_int8(
    model: onnx.ModelProto,
    tensor: onnx.TensorProto,
    weight: Weight,
    axis: int,
    writer: _Writer,
    fresh: protos.Namer,
) -> list[onnx.NodeProto]:
    scales = np.maximum(_largest(weight, axis) / 127, np.finfo(np.float32).tiny)
    if not np.isfinite(scales).all():
        writer.write(tensor, _bytes(weight))
        return []
    broadcast = scales.reshape(-1, *[1] * (len(weight.shape) - axis - 1))
    name = tensor.name
    tensor.name, tensor.data_type = fresh(f"{name}_int8"), TensorProto.INT8
    blocks = (
        block / broadcast[rows if axis == 0 else slice(None)] for rows, block in _rows(weight)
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
