"""Plan a program that is streamed: its stages, batch size, wave size and what stays loaded.

The plan is a pure function of the steps' costs and the request.
"""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from onnxtransform._core.amounts import at
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._execution.scheduler import timing
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.heap import HEAP_SLACK_BYTES
from onnxtransform._execution.scheduler.plan import DoesNotFit, Plan, PlannedStep, Request, Stage
from onnxtransform._execution.scheduler.resident import is_brief
from onnxtransform._execution.scheduler.stages import Footprint, Staging, stagings
from onnxtransform._execution.scheduler.step import Setup
from onnxtransform._graph.tensors import BatchSizes

_RUNGS_PER_DOUBLING = 8
_MOST_TOGETHER = 8
# How far above its need a plan may go, where the budget allows, to hand fewer pages back.
_LEEWAY_SHARE, _LEAST_LEEWAY_BYTES = 0.1, 16 * MIB


class Planner:
    """Plans for one program and one shape of row."""

    def __init__(self, table: CostTable, activations: str | None) -> None:
        self._pending = stagings(table, activations)
        self._whole = next(self._pending)

    @functools.cached_property
    def _stagings(self) -> list[Staging]:
        return [self._whole, *self._pending]

    def plan(self, request: Request) -> Plan:
        """Give a plan, or raise DoesNotFit. A trial gets fewer rows in a batch only if it must."""
        request = replace(request, threads=self._affordable_threads(request))
        for rows in range(request.rows, 0, -1) if request.trial else [request.rows]:
            sized = replace(request, rows=rows)
            if staging := self._choose_staging(sized):
                _, choice = timing.fastest(staging, sized, np.array([request.budget]))
                assert choice is not None
                return _make_plan(staging, sized, choice)
        raise self.least(1)

    def _least_peaks(self, threads: int) -> list[float]:
        return [Footprint(each, 1, 1, threads).peaks(1).max() for each in self._stagings]

    def _affordable_threads(self, request: Request) -> int:
        """Threads take memory. Past two, they get half of what one row leaves at most."""
        threads = request.threads
        if Footprint(self._whole, 1, 1, threads).peaks(1).max() <= request.budget / 2:
            return threads
        shared = (request.budget + min(self._least_peaks(1))) / 2
        while threads > 1 and min(self._least_peaks(threads)) > (
            shared if threads > 2 else request.budget
        ):
            threads = threads * 3 // 4
        return threads

    def least(self, threads: int) -> DoesNotFit:
        """The smallest budget in which one row runs, and what takes the most of it."""
        peaks = self._least_peaks(threads)
        staging = self._stagings[int(np.argmin(peaks))]
        table = staging.table
        weights = np.where(table.numbers("weights.tile_bytes"), 0, staging.held + staging.loading)
        step = table.program.steps[int(np.argmax(weights + at(table.working_set, 1)))]
        return DoesNotFit(float(min(peaks)), step.largest_part(table.sizes))

    def _choose_staging(self, request: Request) -> Staging | None:
        """Choose the fastest staging, under the rule that a larger budget never gets more stages.

        To keep that rule, this climbs a fixed ladder of budgets. On each rung it takes the fastest
        staging that has no more stages than the one on the rung below.
        """
        workers = timing.most_workers(request)
        rows = timing.largest_batch(self._whole.table, request, workers)
        if (
            Footprint(self._whole, rows, workers, request.threads).peaks(workers).max()
            <= request.budget
        ):
            return self._whole
        options, rows = self._stagings, request.rows if request.trial else 1
        least = min(Footprint(each, rows, 1, request.threads).peaks(1).max() for each in options)
        if least > request.budget:
            return None
        low, high = (
            math.floor(math.log2(b) * _RUNGS_PER_DOUBLING) for b in (least, request.budget)
        )
        rungs = 2 ** (np.arange(low + 1, high + 1) / _RUNGS_PER_DOUBLING)
        budgets = np.clip([least, *rungs], least, request.budget)
        seconds = np.array([timing.fastest(each, request, budgets)[0] for each in options])
        counts = np.array([each.count for each in options])
        chosen = int(counts.argmax())
        for on_rung in seconds.T:
            chosen = int(np.where(counts <= counts[chosen], on_rung, np.inf).argmin())
        return options[chosen]


def _make_plan(staging: Staging, request: Request, choice: timing.Choice) -> Plan:
    table, (rows, workers, wave) = staging.table, choice
    footprint = Footprint(staging, rows, workers, request.threads)
    peaks = footprint.peaks(wave)
    kept = np.full(len(table.costs), request.cache)
    if request.cache and not staging.is_whole:
        order = timing.keeping_order(staging, footprint)
        kept[order] = np.cumsum(footprint.held[order]) <= request.budget - peaks.max()
        # A stage's own steps are in its peak already, unless it is tiled.
        counted = np.where(staging.tiled, 0, staging.per_stage(footprint.held * kept))
        peaks = peaks + footprint.held[kept].sum() - counted

    # Late stages have small tensors and large weights, so they have room for a larger batch.
    room = (request.budget - peaks) / 2 // np.maximum(footprint.in_flight, 1)
    together = np.where(
        staging.joins_batches, np.minimum(workers + room, min(wave, _MOST_TOGETHER)), 1
    )
    joined = np.maximum(together - workers, 0) * footprint.in_flight
    peaks = peaks + joined

    # What a stage has to spare saves it from handing back pages that the next one needs again. The
    # pool and the heap get a quarter each. The rest is a margin, since trimming lags behind growth.
    leeway = max(_LEEWAY_SHARE * peaks.max(), _LEAST_LEEWAY_BYTES)
    spare = (min(request.budget, peaks.max() + leeway) - peaks) / 4
    pool, heap = footprint.pool(wave) + joined + spare, footprint.heap / 2 + spare
    loads_into_heap = staging.per_stage(staging.loading * ~kept) > HEAP_SLACK_BYTES
    idle = [*np.where(loads_into_heap, spare, heap)[1:], 0 if wave > 1 else heap.min()]

    inline = staging.is_whole and request.cache and is_brief(table, request.rows)
    own_threads = staging.threaded & (staging.thread_bytes > 0) & (workers == 1 and not inline)
    # The footprint counts one step's temporary memory at a time.
    keeps_heap = staging.threaded & staging.sole_heap_user & (~kept | (staging.count == 1))
    setups = [
        Setup(False, request.threads if threads else 1, bool(keeps), bool(tiled))
        for threads, keeps, tiled in zip(
            own_threads, keeps_heap, staging.tiled_steps & ~kept, strict=True
        )
    ]
    steps = [
        *map(
            PlannedStep, table.program.steps, setups, table.costs, kept.tolist(), table.last_uses()
        )
    ]
    stages = [
        Stage(
            tuple(steps[start:stop]),
            peaks[i] + 2 * spare[i],
            staging.tiled[i],
            pool[i],
            heap[i],
            idle[i],
            int(together[i]),
        )
        for i, (start, stop) in enumerate(itertools.pairwise(staging.starts))
    ]
    kept_bytes = 0 if staging.is_whole else footprint.held[kept].sum()
    left = replace(request, budget=request.budget - kept_bytes)
    return Plan(
        table.program,
        tuple(stages),
        resident=False,
        batch_rows=rows,
        rows_for=functools.partial(_rows_that_fit, staging, left, choice),
        workers=workers,
        threads=1 if inline else request.threads,
        inline=inline,
        estimated=table.estimated,
        wave_batches=wave,
        keeps_pages=request.cache,
    )


def _rows_that_fit(
    staging: Staging, request: Request, choice: timing.Choice, sizes: BatchSizes
) -> int:
    smaller = staging.for_table(CostTable(staging.table.program, sizes))
    low, high = 1, timing.largest_batch(smaller.table, request, choice.workers)
    while low < high:
        rows = (low + high + 1) // 2
        peaks = Footprint(smaller, rows, choice.workers, request.threads).peaks(choice.wave_batches)
        low, high = (rows, high) if peaks.max() <= request.budget else (low, rows - 1)
    return low
