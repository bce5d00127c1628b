"""Large tensors, left where they are stored.

In a graph such a tensor is a stub: ONNX external data whose location is a key into the model's
table of weights. The stub survives any copying or renaming of the graph around it.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxtransform import _native
from onnxtransform._core.errors import unreadable
from onnxtransform._core.types import Array, DType

LARGE_BYTES = 1024
"""Smaller tensors stay in the graph, where shape inference can read them."""


@dataclass(frozen=True)
class Weight:
    file: _native.File
    offset: int
    length: int
    element_type: int
    shape: tuple[int, ...]
    encoded: bool = False
    """True if the range is a whole TensorProto with varint data, rather than raw elements."""
    stored_axes: tuple[int, ...] | None = None
    """The order of the axes in the file, if it is not that of ``shape``."""

    @property
    def nbytes(self) -> int:
        return tensor_bytes(self.element_type, self.shape)

    @property
    def dtype(self) -> DType:
        return onnx.helper.tensor_dtype_to_np_dtype(self.element_type)

    @property
    def is_plain(self) -> bool:
        """Whether any part of it can be read without the rest."""
        return not self.encoded and self.stored_axes is None

    def reshaped(self, shape: tuple[int, ...]) -> "Weight":
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"a weight of shape {self.shape} cannot have shape {shape}")
        return replace(self, shape=shape)

    def rows(self, start: int, stop: int) -> "Weight":
        """A part of a plain weight, along its first axis."""
        size, shape = self.length // self.shape[0], (stop - start, *self.shape[1:])
        return replace(self, offset=self.offset + start * size, length=shape[0] * size, shape=shape)

    def read(self) -> Array:
        """The bytes that ``raw_data`` would hold."""
        if self.encoded:
            return np.frombuffer(self._decoded(), np.uint8)
        data = _native.pages(self.length)
        self.file.read_into(self.offset, data)
        if self.stored_axes is None:
            return data
        stored = data.view(self.dtype).reshape([self.shape[axis] for axis in self.stored_axes])
        return stored.transpose(np.argsort(self.stored_axes)).ravel().view(np.uint8)

    def _decoded(self) -> bytes:
        stored = self.file.read(self.offset, self.length)
        try:
            values = onnx.numpy_helper.to_array(onnx.TensorProto.FromString(stored))
            raw: bytes = onnx.numpy_helper.from_array(values).raw_data
        except (DecodeError, ValueError):
            raw = b""
        if len(raw) != self.nbytes:
            raise unreadable(
                f"The tensor at offset {self.offset} does not fill shape {self.shape}."
            )
        return raw


def in_memory(values: Array) -> Weight:
    tensor = onnx.numpy_helper.from_array(values)
    file = _native.File.of_bytes(tensor.raw_data)
    return Weight(file, 0, file.size, tensor.data_type, values.shape)


def read_rows(weight: Weight, indices: Array, empty: Callable[..., Array] = np.empty) -> Array:
    """Read only these rows of a plain weight, as ``np.take`` would give them."""
    flat, (count, *row) = np.ravel(indices).astype(np.int64, casting="safe"), weight.shape
    raw = empty((len(flat), math.prod(row) * weight.dtype.itemsize), np.uint8)
    _native.gather(weight.file, weight.offset, count, flat, raw)
    return raw.view(weight.dtype).reshape((*np.shape(indices), *row))


@functools.cache
def element_bits(element_type: int) -> int:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    if dtype.isbuiltin == 1:
        return dtype.itemsize * 8
    info = ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo
    return int(info(dtype).bits)


def tensor_bytes(element_type: int, shape: tuple[int, ...]) -> int:
    return (math.prod(shape) * element_bits(element_type) + 7) // 8


def add_weight(tensor: onnx.TensorProto, weight: Weight, weights: dict[str, Weight]) -> None:
    """Give ``tensor`` its data: in place if it is small, else as a stub for a new table entry."""
    if weight.nbytes < LARGE_BYTES:
        inline(tensor, weight)
        return
    key = f"weight-{len(weights)}"
    weights[key] = weight
    point_to(tensor, key, 0, weight.nbytes)


def point_to(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def inline(tensor: onnx.TensorProto, weight: Weight) -> None:
    inline_bytes(tensor, weight.read().tobytes())


def inline_bytes(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data


def stub_key(tensor: onnx.TensorProto) -> str | None:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return str(tensor.external_data[0].value)
