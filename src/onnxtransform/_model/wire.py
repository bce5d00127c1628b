"""Parse a serialized ModelProto without reading its large tensors.

The walker follows the protobuf framing down to each large TensorProto, leaves its data out, and
notes where that data lies. Everything else is copied as it is, for protobuf itself to parse.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from onnxtransform import _native
from onnxtransform._model.weights import LARGE_BYTES, point_to

# For each message, the fields through which a tensor can be reached. Numbers are from onnx.proto.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
}
_ATTRIBUTE_LISTS = {7, 8, 9}  # floats, ints, strings: a forest has millions of these fields
_RAW_DATA = {4, 9, 10}  # float_data and double_data, packed, are laid out like raw_data
_VARINT_DATA = {5, 7, 11}
_STRING_DATA = 6
_LENGTH_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}
_WINDOW_BYTES = 4096
_MOST_DEPTH = 100  # protobuf's own limit

OWN_FILE = "\0"
"""Starts the location of data inside the model file itself. No real path can hold it."""
OWN_FILE_ENCODED = OWN_FILE + "encoded"


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    body: int
    end: int


def parse_model(file: _native.File) -> onnx.ModelProto:
    """The model, with each large tensor as external data that points back into ``file``.

    Raises DecodeError if the file is not a protobuf message.
    """
    return onnx.load_model_from_string(_Walker(file).message("model", 0, file.size, 0))


class _Walker:
    def __init__(self, file: _native.File) -> None:
        self._file = file
        self._window = b""
        self._window_start = 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > _MOST_DEPTH:
            raise DecodeError("its graphs are nested too deeply")
        if kind == "tensor":
            return self._tensor(start, end)
        parts = []
        copied = start
        for field in self._fields(start, end):
            if kind == "attribute" and field.number in _ATTRIBUTE_LISTS:
                break
            inner = _ROUTES[kind].get(field.number)
            if inner and field.end - field.body >= LARGE_BYTES:
                body = self.message(inner, field.body, field.end, depth + 1)
                tag = _varint(field.number << 3 | _LENGTH_DELIMITED)
                parts += [self._read(copied, field.start), tag, _varint(len(body)), body]
                copied = field.end
        return b"".join([*parts, self._read(copied, end)])

    def _tensor(self, start: int, end: int) -> bytes:
        data = []
        for field in self._fields(start, end):
            is_data = field.number in _RAW_DATA or field.number in _VARINT_DATA
            if field.number == _STRING_DATA or (is_data and field.wire_type != _LENGTH_DELIMITED):
                return self._read(start, end)
            if is_data:
                data.append(field)
        if len(data) != 1:
            return self._read(start, end)
        (field,) = data
        tensor = onnx.TensorProto.FromString(
            self._read(start, field.start) + self._read(field.end, end)
        )
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            raw = field.number in _RAW_DATA
            first, last = (field.body, field.end) if raw else (start, end)
            point_to(tensor, OWN_FILE if raw else OWN_FILE_ENCODED, first, last - first)
        return bytes(tensor.SerializeToString())

    def _fields(self, position: int, end: int) -> Iterator[_Field]:
        while position < end:
            tag, body = self._varint(position, end)
            wire_type = tag & 7
            if wire_type == 0:
                stop = self._varint(body, end)[1]
            elif wire_type == _LENGTH_DELIMITED:
                length, body = self._varint(body, end)
                stop = body + length
            elif wire_type in _FIXED_BYTES:
                stop = body + _FIXED_BYTES[wire_type]
            else:
                raise DecodeError("it is not in protobuf format")
            if stop > end or tag >> 3 == 0:
                raise DecodeError("it is cut short, or not in protobuf format")
            yield _Field(tag >> 3, wire_type, position, body, stop)
            position = stop

    def _varint(self, position: int, end: int) -> tuple[int, int]:
        value = 0
        for count, byte in enumerate(self._read(position, min(position + 10, end))):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                return value, position + count + 1
        raise DecodeError("it is cut short, or not in protobuf format")

    def _read(self, start: int, end: int) -> bytes:
        if end - start > _WINDOW_BYTES:
            return self._file.read(start, end - start)
        if start < self._window_start or end > self._window_start + len(self._window):
            self._window = self._file.read(start, min(_WINDOW_BYTES, self._file.size - start))
            self._window_start = start
        return self._window[start - self._window_start : end - self._window_start]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
