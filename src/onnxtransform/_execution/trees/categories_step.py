"""Write out a feature matrix, gathering by code what depends on one categorical column."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.types import Array, DType
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._execution.scheduler.step import Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes


@dataclass(frozen=True, eq=False)
class CategoriesStep(NativeStep[None]):
    name = "Categories"

    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str]
    features: Features

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.features.dtype

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return self.features.feed_forms

    @functools.cached_property
    def _arguments(self) -> tuple[_native.Features, Array, list[tuple[Array, Array, Array]]]:
        numbers = self.features.numbers
        tables = [
            (
                np.searchsorted(c.codes, np.arange(c.vocabulary.size + 1)),
                c.places,
                _as_floats(c.values),
            )
            for c in self.features.categories
        ]
        places = np.fromiter(numbers, np.int64)
        return _native.Features([*numbers.values()]), places, tables

    def weights(self) -> Weights:
        return Weights(held=self.features.nbytes)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        """The codes, and the result where onnx cannot tell its size."""
        result = 0 if sizes.exact(self.outputs) else math.prod(self.features.shape)
        return Amount(0, 4 * len(self.features.categories) + result * self.dtype.itemsize)

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> Array:
        (matrices, codes), (numbers, places, tables) = self.features.read(inputs), self._arguments
        rows, shape = len(inputs[0]), self.features.shape
        out = work.memory.empty((rows, math.prod(shape)), self.dtype)
        numbers.expand(matrices, places, codes, tables, _as_floats(out))
        return out.reshape(rows, *shape)

    def add_to_rows(self, loaded: None, rows: RowSteps) -> list[int]:
        (matrices, codes), shape = self.features.add_to_rows(rows), self.features.shape
        numbers, places, tables = self._arguments
        own = [
            (starts, np.ascontiguousarray(at), np.ascontiguousarray(v)) for starts, at, v in tables
        ]
        step = _native.RowStep.expanding(numbers, places, own, math.prod(shape), self.dtype)
        return rows.add(step, matrices + codes, [RowType(self.dtype, shape)])


def _as_floats(values: Array) -> Array:
    """The kernel copies a table's values bit for bit."""
    return values.view(f"f{values.itemsize}")
