"""What the steps that turn features into scores, and maybe labels, have in common."""

import functools
from dataclasses import dataclass

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.types import INT64, Array, DType
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._execution.scheduler.step import Loaded
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoringStep(NativeStep[Loaded]):
    node: Node
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dtype: DType
    """The element type of the scores."""
    features: Features
    targets: int
    scoring: _native.Scoring
    classes: Array | None = None
    """A classifier's labels. Its first output holds one of them for each row."""

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,) if self.classes is None else (self.classes.dtype, self.dtype)

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return self.features.feed_forms

    @functools.cached_property
    def _positions_are_labels(self) -> bool:
        return self.classes is not None and self.classes.tolist() == [*range(len(self.classes))]

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        """The totals, the position of the label, and the codes."""
        totals = self.targets * self.features.dtype.itemsize
        return Amount(0, totals + 8 + 4 * len(self.features.categories))

    def new_totals(self, rows: int, work: Workspace) -> Array:
        return work.memory.empty((self.targets, rows), self.features.dtype)

    def finish(self, totals: Array, work: Workspace) -> list[Array]:
        rows = totals.shape[1]
        scores = work.memory.empty((rows, self.targets), self.dtype)
        if self.classes is None:
            self.scoring.finish(totals, scores, None)
            return [scores]
        positions = work.memory.empty((rows,), np.int64)
        self.scoring.finish(totals, scores, positions)
        return [positions if self._positions_are_labels else self.classes.take(positions), scores]

    def _add_scores(self, step: _native.RowStep, rows: RowSteps) -> list[int]:
        """Append a step that reads the features, and gives what ``Scoring.finish`` does."""
        matrices, codes = self.features.add_to_rows(rows)
        types = [RowType(self.dtype, (self.targets,))]
        if self.classes is None:
            return rows.add(step, matrices + codes, types)
        scores, labels = rows.add(step, matrices + codes, [*types, RowType(INT64, ())])
        if not self._positions_are_labels:
            (labels,) = rows.take(self.classes, labels)
        return [labels, scores]
