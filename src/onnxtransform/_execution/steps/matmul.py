"""MatMul and Gemm with a weight that is held in our own layout, or read tile by tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.weight_matmul import WeightMatMul
from onnxtransform._graph.tensors import BatchSizes


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(WeightMatMul):
    """A second input is the C of a Gemm, where that is no plain bias."""

    name = "MatMul"

    weight_first: bool
    """``W @ x`` is run as ``(x.T @ W.T).T``."""
    transposes_input: bool
    alpha: float
    beta: float

    def left_matrix(self, inputs: list[Any], work: Workspace) -> tuple[Array, tuple[int, ...]]:
        value = inputs[0]
        left = value.swapaxes(-1, -2) if self.transposes_input and value.ndim > 1 else value
        if left.shape[-1:] != (self.depth,) or (self.node.op == "Gemm" and left.ndim != 2):
            raise ValueError(f"shape {value.shape} does not fit a weight of depth {self.depth}")
        flat = np.ascontiguousarray(left, np.float32).reshape(-1, self.depth)
        return flat, (*left.shape[:-1], self.columns)

    def finish(self, out: Array, inputs: list[Any]) -> Array:
        if self.weight_first and out.ndim > 1:
            out = out.swapaxes(-1, -2)
        if self.alpha != 1:
            out *= np.float32(self.alpha)
        for addend in inputs[1:]:
            out += addend * np.float32(self.beta)
        return out.astype(self.dtype, copy=False)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        copies = self.transposes_input or self.weight_first or self.dtype != FLOAT32
        return sizes.total(self.inputs[0], *self.outputs) * (copies * 4 / self.dtype.itemsize)
