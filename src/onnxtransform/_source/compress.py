"""Write a copy of a model with float16, int8 or int4 weights, in bounded memory."""

import functools
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import ModelError, check_choice, listing
from onnxtransform._core.public import public
from onnxtransform._core.types import Array
from onnxtransform._model import block_quantization as blocks
from onnxtransform._model import protos
from onnxtransform._model.ensembles import restore_tables
from onnxtransform._model.model import Model
from onnxtransform._model.weights import Weight, point_to
from onnxtransform._platform.atomic import replacing
from onnxtransform._platform.paths import last_part
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.decoder_files import DECODER, ENCODER, MERGED, decoders_of
from onnxtransform._source.locating import ModelSource

_CHUNK_BYTES = 4 * MIB
_ALIGNMENT = 64
# Biases and norms are too small to matter, and too sensitive to round.
_SMALLEST_BYTES = 16 * 1024
_PER_AXIS_OPSET = 13
_MICROSOFT = "com.microsoft"
# For each operator, the inputs that are learnt weights rather than, say, masks or thresholds.
_WEIGHT_INPUTS = {
    **dict.fromkeys(["MatMul", "Gemm", "Einsum"], (0, 1)),
    **dict.fromkeys(["Conv", "ConvTranspose", "Attention"], (1,)),
    **dict.fromkeys(["LSTM", "GRU", "RNN"], (1, 2)),
    **dict.fromkeys(["Gather", "Transpose"], (0,)),
}


@public
def compress(model: ModelSource, destination: str | os.PathLike[str], *, weights: str) -> Path:
    """Write a copy of a model whose large float32 weights are stored in a smaller type.

    This is lossy. The copy still computes in float32, and plain ONNX Runtime runs it. It is written
    tensor by tensor, in bounded memory. See
    :ref:`Compressed weights <streaming#compressed-weights>`.

    Parameters
    ----------
    model : str, path-like, bytes or onnx.ModelProto
        Any model that :class:`OnnxTransformer` takes.
    destination : str or path-like
        The file to write. The weights go into a second file, whose name has ``.data`` added.
        For a language model in several files, name it like the first, such as
        ``encoder_model_int8.onnx``. The others are written beside it, with the same suffix.
    weights : {"float16", "int8", "int4"}
        The type to store. int8 is symmetric, with a scale for each output channel or table row.
        int4 has a scale for each 32 weights of a matrix multiplication, and stores the other
        weights as int8. Biases and small tensors stay as they are.

    Returns
    -------
    pathlib.Path
        The path of the copy.

    Raises
    ------
    ModelError
        If the model cannot be read, or the copy cannot be written or would overwrite the model.

    See Also
    --------
    describe : Give the size of a model's weights.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import mkdtemp
    >>> import numpy as np
    >>> from onnx.numpy_helper import from_array
    >>> from onnx.parser import parse_model
    >>> from onnxtransform import compress, describe
    >>> model = parse_model('''
    ...     <ir_version: 10, opset_import: ["": 21]>
    ...     g (float[N, 64] x) => (float[N, 64] y) { y = MatMul(x, W) }
    ... ''')
    >>> model.graph.initializer.extend([from_array(np.eye(64, dtype=np.float32), "W")])
    >>> small = compress(model, Path(mkdtemp()) / "small.onnx", weights="float16")
    >>> describe(model).weight_bytes, describe(small).weight_bytes
    (16384, 8192)
    """
    check_choice("weights", weights, ("float16", "int8", "int4"))
    bundle, target = Bundle(model), Path(destination).expanduser()
    if bundle.is_named:
        bundle.other_graphs = decoders_of(bundle.file)
    targets = {MAIN: target, **_targets_beside(target, bundle)}
    models = bundle.open()
    written = [path for each in targets.values() for path in (each, _data_of(each))]
    for path, own in itertools.product(written, models[MAIN].files.paths):
        if path.exists() and path.samefile(own):
            raise ModelError(
                f"Writing {str(target)!r} would overwrite the model itself.",
                "choose another destination.",
            )
    # A folder has the variant only once it has the main file, so that is written last.
    for name in reversed(targets):
        _write_copy(models.pop(name), targets[name], weights)
    return target


def _targets_beside(target: Path, bundle: Bundle) -> dict[str, Path]:
    if not bundle.other_graphs:
        return {}
    stem = DECODER if (main := last_part(bundle.file)).startswith(DECODER) else ENCODER
    if not target.name.startswith(stem) or target.name.startswith(MERGED):
        raise ModelError(
            f"The model is {listing([main, *bundle.other_graphs.values()])}, whose copies need "
            f"names that go together, but the destination is {target.name!r}.",
            f"name it like '{stem}_small.onnx'. The other files get the same suffix.",
        )
    suffix = target.name.removeprefix(stem)
    return {name: target.with_name(name + suffix) for name in bundle.other_graphs}


def _data_of(target: Path) -> Path:
    return target.with_name(target.name + ".data")


def _write_copy(opened: Model, target: Path, weights: str) -> None:
    data = _data_of(target)
    try:
        with replacing(target) as graph_file, replacing(data) as data_file:
            _write_weights(opened, weights, _Writer(data_file, data.name))
            restore_tables(opened.proto.graph.node, opened)
            graph_file.write(opened.proto.SerializeToString())
            for file in (graph_file, data_file):
                file.flush()
            target.unlink(missing_ok=True)  # an older graph must never meet the new weights
    except OSError as error:
        raise ModelError(
            f"Cannot write {str(target)!r}: {error.strerror or error}.",
            "check the folder and its free space.",
        ) from None


class _Writer:
    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file, self._location = file, location
        self.written: set[str] = set()

    def write(self, tensor: onnx.TensorProto, chunks: Iterator[Array]) -> None:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        for chunk in chunks:
            self._file.write(chunk.data)
        tensor.ClearField("raw_data")
        point_to(tensor, self._location, start, self._file.tell() - start)
        self.written.add(tensor.name)


def _write_weights(model: Model, stored_type: str, writer: _Writer) -> None:
    """Point the graph's tensors to their copies, and add the nodes that convert them back."""
    graph = model.proto.graph
    axes, fresh = _channel_axes(graph), protos.Namer(protos.names_in(graph))
    if model.proto.ir_version <= 4:  # then every initializer had to be an input
        protos.keep_only(graph.input, [value.name not in axes for value in graph.input])
    wanted = axes.keys() - {value.name for value in graph.input}
    nodes = []
    if stored_type == "int4":
        _to_int4(model, wanted, writer, fresh)
    for tensor in list(graph.initializer):
        if tensor.name in writer.written:
            continue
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
    """Read a weight in blocks along its first axis."""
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


def _to_int4(model: Model, wanted: set[str], writer: _Writer, fresh: protos.Namer) -> None:
    """Each MatMul or plain Gemm with a large weight becomes a MatMulNBits."""
    graph = model.proto.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer if tensor.name in wanted}
    producers = protos.producers(protos.all_nodes(graph.node))

    @functools.cache
    def written(name: str, transposed: bool) -> list[str]:
        weight = model.weight_of(tensors[name])
        assert weight is not None
        depth, width = weight.shape[::-1] if transposed else weight.shape
        count = -(-depth // blocks.BLOCK)
        parts = [
            (TensorProto.UINT8, (width, count, blocks.BLOCK // 2), blocks.packed),
            (TensorProto.FLOAT, (width, count), blocks.scales_of),
        ]
        for kind, shape, make in parts:
            tensor = graph.initializer.add(name=fresh(f"{name}_int4"), data_type=kind, dims=shape)
            writer.write(tensor, map(make, blocks.column_blocks(weight, transposed)))
        return [tensor.name for tensor in graph.initializer[-2:]]

    for node in list(protos.all_nodes(graph.node)):
        name, transposed = _matrix_of(node, producers, graph)
        weight = model.weight_of(tensors[name]) if name in tensors else None
        plain = weight and weight.is_plain and weight.element_type == TensorProto.FLOAT
        if not weight or not plain or len(weight.shape) != 2 or weight.nbytes < _SMALLEST_BYTES:
            continue
        if np.isfinite(_largest(weight, 0)).all():
            depth, width = weight.shape[::-1] if transposed else weight.shape
            bias = ["", "", node.input[2]] if any(node.input[2:]) else []
            inputs = [node.input[0], *written(name, transposed), *bias]
            sizes: dict[str, Any] = {"K": depth, "N": width, "bits": 4, "block_size": blocks.BLOCK}
            node.CopyFrom(
                helper.make_node(
                    "MatMulNBits", inputs, node.output[:], node.name, domain=_MICROSOFT, **sizes
                )
            )
    if written.cache_info().currsize and not protos.opset(model.proto, _MICROSOFT):
        model.proto.opset_import.add(domain=_MICROSOFT, version=1)
    _drop_unused(graph)


def _matrix_of(
    node: onnx.NodeProto, producers: dict[str, onnx.NodeProto], graph: onnx.GraphProto
) -> tuple[str, bool]:
    """The tensor behind the right-hand side of a multiplication, and whether it is transposed."""
    get = functools.partial(protos.attribute, node)
    if protos.standard_op(node) not in ("MatMul", "Gemm") or len(node.input) < 2:
        return "", False
    ranks = [
        len(t.dims) for t in graph.initializer if t.name in node.input[2:] and t.dims[:1] != [1]
    ]
    if (
        get("transA")
        or not get("alpha", 1) == 1 == get("beta", 1)
        or (any(node.input[2:]) and ranks != [1])
    ):
        return "", False
    name, transposed = node.input[1], bool(get("transB"))
    while (source := producers.get(name)) and protos.standard_op(source) in (
        "Identity",
        "Transpose",
    ):
        swaps = source.op_type == "Transpose" and protos.attribute(source, "perm", [1, 0]) == [1, 0]
        name, transposed = source.input[0], transposed != swaps
    return name, transposed


def _drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the weights that were replaced, and the nodes that passed them on."""
    while True:
        graphs = list(protos.all_graphs(graph))
        used = {name for node in protos.all_nodes(graph.node) for name in node.input}
        used.update(value.name for each in graphs for value in (*each.input, *each.output))
        kept = [
            [n.op_type not in ("Identity", "Transpose") or n.output[0] in used for n in g.node]
            for g in graphs
        ]
        if all(map(all, kept)):
            break
        for each, own in reversed(list(zip(graphs, kept, strict=True))):
            protos.keep_only(each.node, own)
    protos.keep_only(graph.initializer, [tensor.name in used for tensor in graph.initializer])
