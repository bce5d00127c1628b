"""Write a copy of a model with float16, int8 or int4 weights, in bounded memory."""

import itertools
import os
from pathlib import Path

from onnx import TensorProto

from onnxtransform._core.errors import ModelError, check_choice, listing
from onnxtransform._core.public import public
from onnxtransform._graph.kv_caches import gives_cache
from onnxtransform._model import protos
from onnxtransform._model.ensembles import restore_tables
from onnxtransform._model.model import Model
from onnxtransform._platform.atomic import replacing
from onnxtransform._platform.paths import last_part
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.compression.blocks import Blocks
from onnxtransform._source.compression.channels import channel_axes, to_float16, to_int8
from onnxtransform._source.compression.tensors import (
    SMALLEST_BYTES,
    Writer,
    chunks_of,
)
from onnxtransform._source.decoder_files import DECODER, ENCODER, MERGED, decoders_of
from onnxtransform._source.locating import ModelSource


@public
def compress(model: ModelSource, destination: str | os.PathLike[str], *, weights: str) -> Path:
    """Write a copy of a model whose large float32 weights are stored in a smaller type.

    This is lossy. Plain ONNX Runtime runs the copy. It still computes in float32, except that a
    language model with a cache of keys and values multiplies its int8 or int4 weights in int8. It
    is written tensor by tensor, in bounded memory. See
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
        weights as int8. A language model's int8 has a scale for each 32 to 128 weights. Biases
        and small tensors stay as they are.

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
    generates = gives_cache(v.name for each in models.values() for v in each.proto.graph.output)
    # A folder has the variant only once it has the main file, so that is written last.
    for name in reversed(targets):
        _write_copy(models.pop(name), targets[name], weights, generates)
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


def _write_copy(opened: Model, target: Path, weights: str, generates: bool) -> None:
    data = _data_of(target)
    try:
        with replacing(target) as graph_file, replacing(data) as data_file:
            _write_weights(opened, weights, generates, Writer(data_file, data.name))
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


def _write_weights(model: Model, stored_type: str, generates: bool, writer: Writer) -> None:
    """Point the graph's tensors to their copies, and add the nodes that convert them back."""
    graph = model.proto.graph
    # Whisper's convolutions are a small part of it, and the native layers take them in float32.
    axes = channel_axes(graph, left_out=["Conv"] if generates else [])
    fresh = protos.Namer(protos.names_in(graph))
    if model.proto.ir_version <= 4:  # then every initializer had to be an input
        protos.keep_only(graph.input, [value.name not in axes for value in graph.input])
    wanted = axes.keys() - {value.name for value in graph.input}
    nodes = []
    if stored_type == "int4" or (stored_type == "int8" and generates):
        in_blocks = Blocks(model, wanted, writer, fresh)
        if generates:
            in_blocks.replace_tables()
        in_blocks.replace_products(4 if stored_type == "int4" else 8, in_integers=generates)
        in_blocks.finish()
    for tensor in list(graph.initializer):
        if tensor.name in writer.written:
            continue
        if (weight := model.weight_of(tensor)) is None:
            continue
        large = len(weight.shape) > 1 and weight.nbytes >= SMALLEST_BYTES
        if tensor.name not in wanted or weight.element_type != TensorProto.FLOAT or not large:
            writer.write(tensor, chunks_of(weight))
        elif stored_type == "float16":
            nodes += to_float16(tensor, weight, writer, fresh)
        else:
            axis = axes[tensor.name] % len(weight.shape)
            nodes += to_int8(model.proto, tensor, weight, axis, writer, fresh)
    for node in reversed(nodes):
        graph.node.insert(0, node)
