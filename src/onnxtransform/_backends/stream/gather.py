"""Gather from an embedding table, reading only the rows that are asked for."""

import math
from typing import Any

import numpy as np
import onnx

from onnxtransform import _native
from onnxtransform._backends.footprint import TensorSizes
from onnxtransform._backends.stream.memory import WorkingMemory
from onnxtransform._backends.stream.native_op import NativeOp
from onnxtransform._backends.stream.stored import Lookup, Stored
from onnxtransform._core.types import Array
from onnxtransform._model import graph as g

_SMALLEST_BYTES = 256 * 1024


class Gather(NativeOp):
    name = "Gather"

    def __init__(self, node: onnx.NodeProto, stored: Stored) -> None:
        self.node, self.inputs, self.dtype = node, [node.input[1]], stored.dtype
        self.output, self._stored = node.output[0], stored

    def run(self, inputs: list[Any], pool: _native.ThreadPool, memory: WorkingMemory) -> Array:
        stored, weight = self._stored, self._stored.weight
        indices = np.ravel(inputs[0]).astype(np.int64, casting="safe")
        count, *row = weight.shape
        raw = memory.empty((len(indices), math.prod(row) * weight.dtype.itemsize), np.uint8)
        _native.gather(weight.file, weight.offset, count, indices, raw)
        rows = raw.view(weight.dtype).reshape(-1, *row).astype(self.dtype, copy=False)
        if stored.scales is not None and stored.zeros is not None:
            along = indices if stored.axis == 0 else slice(None)
            shape = (-1, *[1] * (len(row) - stored.axis))
            rows -= stored.zeros[along].reshape(shape)
            rows *= stored.scales[along].reshape(shape)
        return rows.reshape((*np.shape(inputs[0]), *row))

    def scratch_bytes(self, sizes: TensorSizes) -> Array:
        narrow: bool = self._stored.weight.dtype != self.dtype
        return np.asarray(6 * sizes.total(self.inputs) + sizes.total([self.output]) * narrow / 2)


def match_gather(node: onnx.NodeProto, lookup: Lookup) -> Gather | None:
    stored = lookup.stored(node.input[0]) if g.standard_op(node) == "Gather" else None
    if not stored or stored.transposed or stored.dtype.isbuiltin != 1:
        return None
    along_rows = g.attribute(node, "axis", 0) in (0, -len(stored.weight.shape))
    return Gather(node, stored) if along_rows and stored.weight.nbytes >= _SMALLEST_BYTES else None
