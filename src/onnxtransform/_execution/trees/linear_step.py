"""A linear model with its categories folded in: each code has its whole share of the scores."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.step import Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.trees.scores import ScoringStep
from onnxtransform._graph.tensors import BatchSizes

_FLOPS_PER_TERM = 50  # it takes as long as that many in a matrix multiplication


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldedLinear(ScoringStep[None]):
    name = "FoldedLinear"

    coefficients: Array
    """A row for each number among the features."""
    tables: list[Array]
    """A table for each category, with a row for each target and a column for each code."""

    @functools.cached_property
    def _numbers(self) -> _native.Features:
        return _native.Features([*self.features.numbers.values()])

    def weights(self) -> Weights:
        arrays = sum(each.nbytes for each in (self.coefficients, *self.tables))
        return Weights(held=self.features.nbytes + arrays)

    def flops(self, sizes: BatchSizes) -> Amount:
        terms = len(self.coefficients) + len(self.tables)
        return Amount(0, terms * self.targets * _FLOPS_PER_TERM)

    def compute(self, loaded: None, inputs: list[Any], work: Workspace) -> list[Array]:
        matrices, codes = self.features.read(inputs)
        totals = self.new_totals(len(inputs[0]), work)
        self._numbers.weigh(matrices, self.coefficients, codes, self.tables, totals)
        return self.finish(totals, work)

    def add_to_rows(self, loaded: None, rows: RowSteps) -> list[int]:
        weights, *tables = map(np.ascontiguousarray, [self.coefficients, *self.tables])
        step = _native.RowStep.weighing(self._numbers, weights, tables, self.scoring)
        return self._add_scores(step, rows)
