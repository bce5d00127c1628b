"""Find the fastest batch size, wave size and number of workers for a staging."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from onnxtransform._core.amounts import at, rows_within
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.plan import TRIAL_BATCHES, Request
from onnxtransform._execution.scheduler.stages import Footprint, Staging

_IDEAL_BATCH_BYTES = 16 * MIB
_MOST_WAVE_BATCHES = 1024
_STEP_SECONDS, _STAGE_SECONDS = 1e-4, 4e-4
_CACHE_BYTES_PER_SECOND = 20e9  # every batch draws all weights through the processor's caches
_SHARED_EFFICIENCY = 0.8  # of threads inside one step
_IDLE_BATCHES = 0.15  # in each wave, the first worker to finish a stage waits for the others
# The numbers of rounds that the workers make in a wave: every small one, then steps of a sixth.
_ROUNDS = np.unique(np.geomspace(1, _MOST_WAVE_BATCHES, 48).round()).astype(int)


class Choice(NamedTuple):
    batch_rows: int
    workers: int
    wave_batches: int


def largest_batch(table: CostTable, request: Request, workers: int) -> int:
    if request.trial:
        return request.rows
    ideal = request.batch_size or rows_within(table.working_set, _IDEAL_BATCH_BYTES)
    return max(min(ideal, math.ceil(request.rows / workers)), 1)


def most_workers(request: Request) -> int:
    return 1 if request.trial or request.one_at_a_time else min(request.threads, request.rows)


def keeping_order(staging: Staging, footprint: Footprint) -> Array:
    """The steps, starting with those that save the most time for their size if they stay loaded."""
    return np.argsort(-staging.load_seconds / np.maximum(footprint.held, 1), kind="stable")


def fastest(staging: Staging, request: Request, budgets: Array) -> tuple[Array, Choice | None]:
    """The least seconds within each of the rising ``budgets``, and the choice for the last one.

    The seconds are infinite where nothing fits.
    """
    best, choice = np.full(len(budgets), np.inf), None
    clock = _Clock(staging, request)
    for workers in _shrinking(most_workers(request), 2):
        largest = largest_batch(staging.table, request, workers)
        for rows in [largest] if request.trial else _shrinking(largest, 1.4):
            footprint = Footprint(staging, rows, workers, request.threads)
            if footprint.peaks(workers).max() > budgets[-1]:
                continue
            waves, seconds = clock.seconds(footprint, rows, workers, budgets)
            if seconds[:, -1].min() < best[-1]:
                choice = Choice(rows, workers, int(waves[seconds[:, -1].argmin()]))
            best = np.minimum(best, seconds.min(axis=0))
    return best, choice


def _shrinking(count: int, factor: float) -> Iterator[int]:
    while count > 1:
        yield count
        count = int(count / factor)
    yield 1


class _Clock:
    def __init__(self, staging: Staging, request: Request) -> None:
        self._staging, self._request = staging, request
        table = staging.table
        self._serial = table.amounts("serial_seconds").sum(axis=0)
        self._serial[0] += _STEP_SECONDS * len(table.costs)
        self._parallel = table.amounts("parallel_seconds").sum(axis=0)
        stored = sum(length for step in table.program.steps for _, _, length in step.ranges)
        self._parallel[0] += stored / _CACHE_BYTES_PER_SECOND
        # Beside other workers, only the steps that use the workspace's threads get more than one.
        self._uses_pool = bool((staging.threaded & (staging.thread_bytes == 0)).any())

    def seconds(
        self, footprint: Footprint, rows: int, workers: int, budgets: Array
    ) -> tuple[Array, Array]:
        """The wave sizes that are worth trying, and the seconds for each size and budget."""
        staging, request = self._staging, self._request
        total = rows * TRIAL_BATCHES if request.trial else request.rows
        batches = math.ceil(total / rows)
        threads = request.threads // workers if workers == 1 or self._uses_pool else 1
        batch = at(self._parallel, rows) / max(threads * _SHARED_EFFICIENCY, 1) + at(
            self._serial, rows
        )
        running = math.ceil(batches / workers) * batch * total / (batches * rows)

        # Waves are of equal size, in whole rounds of the workers.
        rounds = _ROUNDS[max(_MOST_WAVE_BATCHES // workers, 1) >= _ROUNDS]
        counts = np.ceil(batches / workers / rounds)
        waves = np.unique(np.ceil(batches / workers / counts).astype(int))[::-1] * workers
        spare = budgets - footprint.peaks(waves).max(axis=1)[:, None]
        per_wave = self._loading_seconds(footprint, spare)
        if workers > 1:
            per_wave = per_wave + _STAGE_SECONDS * staging.count + _IDLE_BATCHES * batch
        seconds = running + np.ceil(batches / waves)[:, None] * per_wave
        return waves, np.where(spare >= 0, seconds, np.inf)

    def _loading_seconds(self, footprint: Footprint, spare: Array) -> Array:
        """Give a wave's loading time, if as many steps stay loaded as fit in ``spare`` bytes."""
        staging = self._staging
        everything = staging.load_seconds.sum()
        if not self._request.cache or staging.is_whole:
            return np.full(spare.shape, 0 if self._request.cache else everything)
        order = keeping_order(staging, footprint)
        saved = np.concatenate([[0], np.cumsum(staging.load_seconds[order])])
        kept = np.searchsorted(np.cumsum(footprint.held[order]), spare, "right")
        return np.asarray(everything - saved[kept])
