"""Score a tree ensemble with our own kernels. native/trees/forest.h describes the method."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.step import Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.speeds import FLOPS_PER_SECOND
from onnxtransform._execution.trees.features import Number
from onnxtransform._execution.trees.scores import ScoringStep
from onnxtransform._graph.tensors import BatchSizes

_TILE_BYTES = 2 * MIB
_MOST_SWEPT_LEAVES = 256
# For one row: a split of a swept tree, a step through a walked one, and making a column's keys.
_SPLIT_SECONDS, _STEP_SECONDS, _COLUMN_SECONDS = 3e-11, 3e-9, 2e-9
_COMPILING_SECONDS_PER_LEAF = 6e-7
_FEW_ROWS = 256  # not worth a second thread


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(ScoringStep[_native.Forest | None]):
    """Where the forest does not fit, it is compiled a few trees at a time for each wave."""

    name = "Trees"
    threaded = True

    ensemble: _native.Ensemble
    columns: list[Number]
    """Their matrices are the inputs, and then each category's codes."""
    sources: Array
    """The source of each tested feature, as ``_native.Forest`` takes it."""
    combine: str
    no_vote: float

    @functools.cached_property
    def _sizes(self) -> Array:
        """A row for each tree: its leaves, its targets, its bytes, and those to compile it."""
        return np.array(self.ensemble.sizes(self.features.dtype.itemsize), float)

    @functools.cached_property
    def _column_bytes(self) -> int:
        """Each column has a padded search tree, and maybe a table that is held several times."""
        return sum(4096 + 64 * len(each.table) for each in self.columns)

    @functools.cached_property
    def _tiles(self) -> list[tuple[int, int]]:
        tile_of_tree = self._sizes[:, 2].cumsum() // _TILE_BYTES
        starts = np.flatnonzero(np.diff(tile_of_tree, prepend=-1)).tolist()
        return list(itertools.pairwise([*starts, len(tile_of_tree)]))

    def weights(self) -> Weights:
        leaves, _, held, compiling = self._sizes.T
        fixed, seconds = (
            self.features.nbytes + self._column_bytes,
            leaves.sum() * _COMPILING_SECONDS_PER_LEAF,
        )
        largest_tile = max(held[first:stop].sum() for first, stop in self._tiles)
        return Weights(
            held=held.sum() + fixed,
            loading=compiling.max(),
            seconds=seconds,
            tile_bytes=largest_tile + fixed if len(self._tiles) > 1 else 0,
            tile_seconds=seconds,
        )

    def flops(self, sizes: BatchSizes) -> Amount:
        leaves = self._sizes[:, 0]
        walked = 1.4 * np.log2(leaves) * _STEP_SECONDS
        seconds = np.where(leaves > _MOST_SWEPT_LEAVES, walked, leaves * _SPLIT_SECONDS).sum()
        return Amount(0, (seconds + len(self.columns) * _COLUMN_SECONDS) * FLOPS_PER_SECOND)

    def thread_scratch_bytes(self) -> float:
        return self.ensemble.scratch_bytes(len(self.columns), self.targets)

    def load(self, setup: Setup, work: Workspace) -> _native.Forest | None:
        return None if setup.tiled else self._compile(0, self.ensemble.trees)

    def _compile(self, first: int, stop: int) -> _native.Forest:
        doubles, columns = self.features.dtype == np.float64, _native.Features(self.columns)
        return _native.Forest(
            self.ensemble, first, stop, doubles, columns, self.sources, self.targets, self.combine
        )

    def compute(
        self, loaded: _native.Forest | None, inputs: list[Any], work: Workspace
    ) -> list[Array]:
        return self._score(loaded, [inputs], work)[0]

    def run_wave(
        self, loaded: _native.Forest | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        return self._guarded(self._score, loaded, wave, work)

    def add_to_rows(self, loaded: _native.Forest | None, rows: RowSteps) -> list[int]:
        assert loaded, "only a streamed plan has tiles"
        step = _native.RowStep.voting(loaded, self.scoring, self.dtype == np.float64)
        return self._add_scores(step, rows)

    def _score(
        self, whole: _native.Forest | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Array]]:
        batches = []
        for inputs in wave:
            matrices, codes = self.features.read(inputs)
            totals = self.new_totals(len(inputs[0]), work)
            totals.fill(self.no_vote)
            batches.append((matrices + [each[:, None] for each in codes], totals))
        for forest in [whole] if whole else itertools.starmap(self._compile, self._tiles):
            for matrices, totals in batches:
                shares = work.threads > 1 and totals.shape[1] > _FEW_ROWS
                forest.add_votes(matrices, totals, work.pool if shares else None)
            del forest
            if not whole and work.cancellation:
                work.cancellation.check()
        return [self.finish(totals, work) for _, totals in batches]
