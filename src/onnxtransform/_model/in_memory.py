"""A model that was given as bytes or as a ModelProto, in the form of files.

Protobuf cannot serialize a message of more than 2 GB. The large tensors of such a model become
files of their own, as its external data.
"""

from typing import Any

import onnx
from google.protobuf.message import EncodeError, Message

from onnxtransform._core.errors import ModelError
from onnxtransform._model import protos
from onnxtransform._model.weights import LARGE_BYTES, inline_bytes, point_to, tensor_bytes

InMemory = bytes | bytearray | memoryview | onnx.ModelProto
_MAIN = ""
_HOLDERS = onnx.GraphProto, onnx.FunctionProto, onnx.NodeProto, onnx.AttributeProto


def as_files(source: InMemory) -> dict[str, bytes]:
    """The main file has an empty name."""
    if not isinstance(source, onnx.ModelProto):
        return {_MAIN: bytes(source)}
    try:
        return {_MAIN: source.SerializeToString()}
    except EncodeError:
        files: dict[str, bytes] = {}
    _copy_without_weights(source, rest := onnx.ModelProto(), files)
    try:
        return {_MAIN: rest.SerializeToString(), **files}
    except EncodeError:
        raise ModelError(
            "The model is larger than protobuf's limit of 2 GB even without its weights.",
            "export a smaller one.",
        ) from None


def as_proto(files: dict[str, bytes]) -> onnx.ModelProto:
    """The inverse of ``as_files``."""
    proto: onnx.ModelProto = onnx.ModelProto.FromString(files[_MAIN])
    for tensor in protos.model_tensors(proto) if len(files) > 1 else ():
        location = next((each.value for each in tensor.external_data), _MAIN)
        if location != _MAIN and location in files:
            inline_bytes(tensor, files[location])
    return proto


def _copy_without_weights(source: Message, copy: Any, files: dict[str, bytes]) -> None:
    if isinstance(source, onnx.TensorProto) and _is_weight(source):
        name, is_raw = f"tensor-{len(files)}", source.HasField("raw_data")
        raw = source if is_raw else onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(source))
        files[name] = raw.raw_data
        copy.CopyFrom(
            onnx.TensorProto(name=source.name, data_type=source.data_type, dims=source.dims)
        )
        point_to(copy, name, 0, len(files[name]))
        return
    if not isinstance(source, (onnx.ModelProto, *_HOLDERS)):
        copy.CopyFrom(source)
        return
    for field, value in source.ListFields():
        if isinstance(value, Message):
            _copy_without_weights(value, getattr(copy, field.name), files)
        elif field.message_type:
            for item in value:
                _copy_without_weights(item, getattr(copy, field.name).add(), files)
        else:
            copy.MergeFrom(type(source)(**{field.name: value}))


def _is_weight(tensor: onnx.TensorProto) -> bool:
    numeric = tensor.data_type in {*onnx.helper.get_all_tensor_dtypes()} - {tensor.STRING}
    held = numeric and tensor.data_location != tensor.EXTERNAL
    return held and tensor_bytes(tensor.data_type, tuple(tensor.dims)) >= LARGE_BYTES
