"""Gather from an embedding table, reading only the rows that are asked for."""

from typing import Any

from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.embedding_tables import BlockTable, gather_stored
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.steps.stored_weight import StoredWeight
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

_INDEX_COPIES = 6  # the kernel sorts the indices, to read neighbouring rows together
_BLOCK_COPIES = 3  # the values, their scales, and the rows in the order of the indices


class Gather(NativeStep[None]):
    name = "Gather"

    def __init__(self, node: Node, table: StoredWeight) -> None:
        self.node, self.inputs, self.outputs = node, node.inputs[1:], node.outputs
        self.dtype, self._table = table.dtype, table

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        return gather_stored(self._table, inputs[0], work.memory.empty)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        converted = self._table.weight.dtype != self.dtype
        return sizes.total(*self.inputs) * _INDEX_COPIES + sizes.total(*self.outputs) * (
            converted / 2
        )


class GatherBlocks(NativeStep[None]):
    name = "Gather"

    def __init__(self, node: Node, table: BlockTable) -> None:
        self.node, self.inputs, self.outputs = node, node.inputs[1:2], node.outputs
        self.dtype, self._table = table.scales.dtype, table

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        return self._table(inputs[0])

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        return sizes.total(*self.outputs) * (_BLOCK_COPIES * 4 / self.dtype.itemsize)
