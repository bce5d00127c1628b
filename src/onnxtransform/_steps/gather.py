"""Gather from an embedding table, reading only the rows that are asked for."""

import math
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import Array
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes
from onnxtransform._runtime.workspace import Workspace
from onnxtransform._steps.native import NativeStep
from onnxtransform._steps.stored import StoredWeight

_INDEX_COPIES = 6  # the kernel sorts the indices, to read neighbouring rows together


class Gather(NativeStep[None]):
    name = "Gather"

    def __init__(self, node: Node, table: StoredWeight) -> None:
        self.node, self.inputs, self.outputs = node, node.inputs[1:], node.outputs
        self.dtype, self._table = table.dtype, table

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        table, weight = self._table, self._table.weight
        indices = np.ravel(inputs[0]).astype(np.int64, casting="safe")
        count, *row = weight.shape
        raw = work.memory.empty((len(indices), math.prod(row) * weight.dtype.itemsize), np.uint8)
        _native.gather(weight.file, weight.offset, count, indices, raw)
        rows = raw.view(weight.dtype).reshape(-1, *row).astype(self.dtype, copy=False)
        if table.scales is not None and table.zeros is not None:
            along = indices if table.axis == 0 else slice(None)
            shape = (-1, *[1] * (len(row) - table.axis))
            rows -= table.zeros[along].reshape(shape)
            rows *= table.scales[along].reshape(shape)
        return rows.reshape((*np.shape(inputs[0]), *row))

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        converted = self._table.weight.dtype != self.dtype
        return sizes.total(*self.inputs) * _INDEX_COPIES + sizes.total(*self.outputs) * (
            converted / 2
        )
