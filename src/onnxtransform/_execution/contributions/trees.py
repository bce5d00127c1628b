"""Path-dependent Tree SHAP, and the counting of covers for it. native/shap/ has the method."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from onnxtransform import _native
from onnxtransform._core.amounts import Amount
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._execution.contributions.share_step import ShareStep
from onnxtransform._execution.scheduler.rows import RowSteps, RowType
from onnxtransform._execution.scheduler.step import Setup, Weights
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.native import NativeStep
from onnxtransform._execution.trees.features import Features
from onnxtransform._graph.node import Node
from onnxtransform._graph.shares import CoverCount, TreeShare
from onnxtransform._graph.tensors import BatchSizes

_TILE_BYTES = 2 * MIB
_COMPILING_SECONDS_PER_NODE = 4e-7
_COUNTING_FLOPS_PER_NODE = 2
_CHOICE_BYTES = 48  # a row's label is looked up here, and the kernel sorts the rows by it
T = TypeVar("T")


class _InParts:
    """Where the compiled trees do not fit, a few of their parts at a time serve a whole wave."""

    game: _native.TreeGame
    features: Features

    @functools.cached_property
    def _sizes(self) -> Array:
        """A row for each part: its nodes, its bytes, those to compile it, and its flops a row."""
        return np.array(self.game.sizes(), float).reshape(-1, 4)

    @functools.cached_property
    def _tiles(self) -> list[tuple[int, int]]:
        tile_of_part = self._sizes[:, 1].cumsum() // _TILE_BYTES
        starts = np.flatnonzero(np.diff(tile_of_part, prepend=-1)).tolist()
        return list(itertools.pairwise([*starts, len(tile_of_part)]))

    def _weights(self, kept: float, compiling: float) -> Weights:
        """The step holds ``kept`` more bytes throughout, and ``compiling`` more as it compiles."""
        nodes, held, loading, _ = self._sizes.T
        fixed = self.features.nbytes + self.game.held_bytes + self.game.fixed_bytes + kept
        seconds, loading = nodes.sum() * _COMPILING_SECONDS_PER_NODE, loading.max(initial=0)
        tile = max((held[first:stop].sum() for first, stop in self._tiles), default=0)
        return Weights(
            held=held.sum() + fixed,
            loading=loading + compiling,
            seconds=seconds,
            tile_bytes=tile + fixed + loading + compiling if len(self._tiles) > 1 else 0,
            tile_seconds=seconds,
        )

    def _read(self, inputs: list[Any]) -> list[Array]:
        matrices, codes = self.features.read(inputs[: len(self.features.inputs)])
        return matrices + [each[:, None] for each in codes]

    def _each_tile(self, compile: Callable[[int, int], T], work: Workspace) -> Iterator[T]:
        for first, stop in self._tiles:
            yield compile(first, stop)
            if work.cancellation:
                work.cancellation.check()


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeContributions(_InParts, ShareStep[_native.TreeShap | None]):
    name = "TreeContributions"
    threaded = True
    contiguous = False

    share: TreeShare
    features: Features
    game: _native.TreeGame

    @functools.cached_property
    def _height(self) -> int:
        """The rows of the totals: the result's columns, the shared players, and the base."""
        return self.share.width + len(self.share.game.shared) + 1

    def weights(self) -> Weights:
        covers = self.share.covers
        return (
            self._weights(0, 0) if covers is None else self._weights(covers.nbytes, 8 * len(covers))
        )

    def flops(self, sizes: BatchSizes) -> Amount:
        return Amount(0, self._sizes[:, 3].sum())

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        choice = _CHOICE_BYTES * bool(self.share.choice)
        return Amount(0, 8 * (self._height + 1) + 4 * len(self.features.categories) + choice)

    def thread_scratch_bytes(self) -> float:
        return self.game.scratch_bytes

    def load(self, setup: Setup, work: Workspace) -> _native.TreeShap | None:
        return None if setup.tiled else self._compiler()(0, self.game.parts)

    def _compiler(self) -> Callable[[int, int], _native.TreeShap]:
        covers = None if self.share.covers is None else self.share.covers.astype(FLOAT64)
        return lambda first, stop: _native.TreeShap(self.game, first, stop, covers)

    def compute(self, loaded: _native.TreeShap | None, inputs: list[Any], work: Workspace) -> Array:
        return self._explain(loaded, [inputs], work)[0][0]

    def run_wave(
        self, loaded: _native.TreeShap | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        return self._guarded(self._explain, loaded, wave, work)

    def add_to_rows(self, loaded: _native.TreeShap | None, rows: RowSteps) -> list[int]:
        assert loaded, "only a streamed plan has tiles"
        share, choice = self.share, self.share.choice
        labels = (choice and choice.labels) or ()
        if choice and {*map(type, labels)} != {int}:
            return super().add_to_rows(loaded, rows)
        matrices, codes = self.features.add_to_rows(rows)
        last = [*map(rows.slot, filter(None, (share.earlier, choice and choice.tensor)))]
        step = _native.RowStep.explaining(
            loaded, share.game.shared, share.bias.tolist(), labels, bool(share.earlier)
        )
        return rows.add(step, matrices + codes + last, [RowType(FLOAT64, (share.width + 1,))])

    def _explain(
        self, whole: _native.TreeShap | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Array]]:
        batches = []
        for inputs in wave:
            totals = work.memory.empty((self._height, len(inputs[0])), FLOAT64)
            totals.fill(0)
            batches.append((self._read(inputs), self.chosen(inputs), totals))
        # A batch of deep trees takes seconds, and only a pool can be stopped meanwhile.
        pool = work.pool if work.cancellation else None
        for trees in [whole] if whole else self._each_tile(self._compiler(), work):
            for matrices, chosen, totals in batches:
                trees.add(matrices, chosen, totals, pool)
            del trees
        return [
            [self.finished(self._by_column(totals, work), chosen, inputs)]
            for inputs, (_, chosen, totals) in zip(wave, batches, strict=True)
        ]

    def _by_column(self, totals: Array, work: Workspace) -> Array:
        width, shared = self.share.width, self.share.game.shared
        if not shared:
            return totals.T  # a frame's columns lie as these do
        for player, columns in enumerate(shared, width):
            totals[player] /= len(columns)
            for column in columns:
                totals[column] += totals[player]
        totals[width] = totals[-1]
        values = work.memory.empty((totals.shape[1], width + 1), FLOAT64)
        values[:] = totals[: width + 1].T
        return values


@dataclass(frozen=True, eq=False, kw_only=True)
class CoverCounts(_InParts, NativeStep[_native.CoverCounter | None]):
    """Whole numbers add up exactly, so the counts do not depend on the order of the batches."""

    name = "CoverCounts"
    dtype = FLOAT64

    node: Node
    count: CoverCount
    features: Features
    game: _native.TreeGame

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.features.inputs, *self.count.guards)

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.node.outputs

    @property
    def feed_forms(self) -> dict[str, FeedForm]:
        return self.features.feed_forms

    def weights(self) -> Weights:
        """The counts are doubles, and are copied into integers at the end."""
        return self._weights(12 * self.game.nodes, 0)

    def flops(self, sizes: BatchSizes) -> Amount:
        return Amount(0, _COUNTING_FLOPS_PER_NODE * self.game.nodes)

    def scratch_bytes(self, sizes: BatchSizes) -> Amount:
        return Amount(0, 4 * len(self.features.categories))

    def thread_scratch_bytes(self) -> float:
        return self.game.scratch_bytes

    def load(self, setup: Setup, work: Workspace) -> _native.CoverCounter | None:
        return None if setup.tiled else _native.CoverCounter(self.game, 0, self.game.parts)

    def compute(
        self, loaded: _native.CoverCounter | None, inputs: list[Any], work: Workspace
    ) -> Array:
        return self._count(loaded, [inputs], work)[0][0]

    def run_wave(
        self, loaded: _native.CoverCounter | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Any]]:
        return self._guarded(self._count, loaded, wave, work)

    def _count(
        self, whole: _native.CoverCounter | None, wave: list[list[Any]], work: Workspace
    ) -> list[list[Array]]:
        batches, count = [(self._read(inputs), len(inputs[0])) for inputs in wave], self.count
        compile = functools.partial(_native.CoverCounter, self.game)
        with count.lock:
            if count.counts is None:
                count.counts = np.zeros(self.game.nodes)
            for counter in [whole] if whole else self._each_tile(compile, work):
                for matrices, rows in batches:
                    counter.add(matrices, rows, count.counts)
                del counter
        return [[np.zeros((rows, 1))] for _, rows in batches]
