"""Subtract an offset from each column and multiply it by a scale, in one pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._graph.node import Node


@dataclass(frozen=True, eq=False)
class Scaler(NativeStep[None]):
    name = "Scaler"

    node: Node
    inputs: tuple[str]
    outputs: tuple[str]
    offsets: Array
    scales: Array

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        out = work.memory.empty(inputs[0].shape, np.float32)
        _native.scale_columns(inputs[0], self.offsets, self.scales, out)
        return out

    def add_to_rows(self, loaded: None, rows: RowSteps) -> list[int]:
        step = _native.RowStep.scaling(self.offsets, self.scales)
        return rows.add(step, [rows.slot(self.inputs[0])], [RowType(FLOAT32, self.scales.shape)])
