"""An opened model: its graph in memory, and its weights still in their files."""

import functools
import math
from dataclasses import dataclass, field, replace

import onnx
from google.protobuf.message import DecodeError

from onnxtransform import _native
from onnxtransform._core.errors import ModelError
from onnxtransform._core.types import Array
from onnxtransform._model import limits
from onnxtransform._model.boosters.graph import booster_as_onnx
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.normalize import normalize
from onnxtransform._model.onnxstream import reader as onnxstream
from onnxtransform._model.protos import model_tensors
from onnxtransform._model.weights import LARGE_BYTES, Weight, add_weight, stub_key, tensor_bytes

# The locations that the native walker gives to data inside the model file itself.
_OWN_FILE, _OWN_FILE_ENCODED = "\0", "\0encoded"


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    """Normalized, with stubs for large tensors and tree ensembles."""
    weights: dict[str, Weight]
    files: ModelFiles
    graph_file: _native.File
    """The file that the stubs point into. For a booster, that is its ONNX form in memory."""
    ensembles: dict[tuple[int, int], _native.Ensemble] = field(default_factory=dict)
    """The large tree ensembles that were read so far, by their range in the file."""

    def weight_of(self, tensor: onnx.TensorProto) -> Weight | None:
        key = stub_key(tensor)
        return None if key is None else self.weights[key]

    def read(self, tensor: onnx.TensorProto) -> Array:
        if weight := self.weight_of(tensor):
            return weight.read().view(weight.dtype).reshape(weight.shape)
        return onnx.numpy_helper.to_array(tensor)


def open_model(files: ModelFiles) -> Model:
    if converted := booster_as_onnx(files):
        _native.trim_heap(len(converted))  # converting took several times as much
        return replace(open_model(ModelFiles("", None, {"": converted})), files=files)
    weights: dict[str, Weight] = {}
    if files.main.endswith(".txt"):
        proto = onnxstream.read_model(files, weights)
    else:
        proto = _parse(files)
        for tensor in model_tensors(proto):
            _check_form(tensor, files)
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                add_weight(tensor, _find_weight(tensor, files), weights)
    return Model(normalize(proto, weights), weights, files, files.open(files.main))


def _parse(files: ModelFiles) -> onnx.ModelProto:
    file = files.open(files.main)
    try:
        most = limits.MOST_NODES, limits.MOST_DEPTH, limits.MOST_RANK
        proto: onnx.ModelProto = onnx.ModelProto.FromString(
            _native.without_weights(file, LARGE_BYTES, *most)
        )
        if proto.HasField("graph"):
            return proto
        reason = "it holds no graph" if file.size else "it is empty"
    except _native.LimitPassed as error:
        raise limits.limit_passed(str(error)) from None
    except ModelError:
        raise
    except (DecodeError, ValueError) as error:
        reason = str(error)
    hint = "check that the file is a complete .onnx file, and not a pickle or an archive."
    start = file.read(0, min(file.size, LARGE_BYTES))
    if start.startswith(b"version https://git-lfs"):
        reason, hint = "it is a Git LFS pointer", "fetch the real file with 'git lfs pull'."
    elif start[4:8] == b"ORTM":
        reason = "it is in ONNX Runtime's own .ort format"
        hint = "pass the .onnx file that it was converted from."
    raise ModelError(f"The model {files} is not an ONNX model: {reason}.", hint)


def _damaged(tensor: onnx.TensorProto, files: ModelFiles, problem: str) -> ModelError:
    return ModelError(
        f"Tensor {tensor.name!r} of the model {files} {problem}.", "export the model again."
    )


def _check_form(tensor: onnx.TensorProto, files: ModelFiles) -> None:
    is_text = tensor.data_type == onnx.TensorProto.STRING
    known = tensor.data_type in onnx.helper.get_all_tensor_dtypes()
    if not known or min(tensor.dims, default=0) < 0 or (is_text and tensor.data_location):
        raise _damaged(tensor, files, "has an invalid type or shape")
    if tensor.HasField("segment") or math.prod(size or 1 for size in tensor.dims) >= 2**60:
        raise _damaged(tensor, files, "is too large, or is split into segments")
    raw = tensor.HasField("raw_data") and not is_text and not tensor.data_location
    if raw and len(tensor.raw_data) != tensor_bytes(tensor.data_type, tuple(tensor.dims)):
        raise _damaged(tensor, files, "does not have the size that its shape says")


def _find_weight(tensor: onnx.TensorProto, files: ModelFiles) -> Weight:
    damaged = functools.partial(_damaged, tensor, files)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, shape = entries.get("location"), tuple(tensor.dims)
    if not location or not isinstance(location, str):
        raise damaged("does not say which file holds its data")
    nbytes = tensor_bytes(tensor.data_type, shape)
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or nbytes
    except ValueError:
        raise damaged("has an offset or length that is not a number") from None
    encoded = location == _OWN_FILE_ENCODED
    in_range = min(offset, length) >= 0 and offset + length < 2**63
    if not in_range or (length != nbytes and not encoded):
        raise damaged(f"needs {nbytes} bytes, but has {length} at offset {offset}")
    file = files.open(files.main if location.startswith(_OWN_FILE) else location)
    file.check_range(offset, length)
    return Weight(file, offset, length, tensor.data_type, shape, encoded)
