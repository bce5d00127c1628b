"""Choose stages, batch size, wave size and what stays loaded: a pure function of its arguments.

Candidates are tried on a coarse grid, and the fastest that fits the budget wins.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onnxtransform import _native
from onnxtransform._backends import footprint as fp
from onnxtransform._backends.stream.costs import Costs
from onnxtransform._backends.stream.memory import HEAP_SLACK_BYTES
from onnxtransform._backends.stream.stages import Cutting, cut
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array

_POOL_FACTOR = 1.25  # idle buffers of other sizes are worth keeping
_THREAD_BYTES = MIB  # stack, and the kernels' scratch
_SESSION_THREAD_BYTES = MIB / 8  # each session has threads of its own
_IDEAL_BATCH_BYTES = 16 * MIB
_MOST_WAVE_BATCHES, _TRIAL_BATCHES = 1024, 8
_SMALLEST_CAP = MIB / 4
_STEP_SECONDS, _STAGE_SECONDS = 1e-4, 4e-4
_CACHE_RATE = 20e9  # every batch draws all weights through the processor's caches
_CUT_RATE = 1e9
_SHARED_EFFICIENCY = 0.9  # of threads inside one operator


@dataclass(frozen=True)
class Request:
    budget: float
    """Bytes, without the runtime's own."""
    rows: int
    threads: int
    most_workers: int
    batch_size: int | None
    cache: bool


@dataclass(frozen=True)
class Plan:
    cutting: Cutting
    batch_rows: int
    workers: int
    """Batches in flight. With one, the threads work inside each operator instead."""
    wave_batches: int
    resident: Array
    """Per step: whether it stays loaded."""
    stage_bytes: Array
    """Per stage: the predicted peak."""
    pool_bytes: Array
    """Per stage: what our own buffers may take."""
    heap_bytes: Array
    idle_heap_bytes: Array
    """Per stage: the freed memory that the heap may keep while it runs, and on entering it."""
    seconds: float


class _Memory:
    """The peak of each stage of one cutting, for one batch size."""

    def __init__(self, cutting: Cutting, rows: int, workers: int, threads: int) -> None:
        costs, ops, tiled = cutting.costs, cutting.stage_ops, cutting.tiled
        pooled, heap = (np.maximum.reduceat(fp.at(x, rows), ops[:-1]) for x in cutting.working)
        parked = fp.at(costs.parked[ops], rows)
        parked[[0, -1]] = 0  # feeds are made, and results taken, batch by batch
        # A tiled weight meets all batches at once. Otherwise each one's outputs replace its inputs.
        self._per_batch: Array = np.where(tiled, pooled, np.maximum(parked[:-1], parked[1:]))
        self._pool: Array = np.where(
            tiled, 0, workers * np.maximum(_POOL_FACTOR * pooled - self._per_batch, 0)
        )
        self.heap = np.where(tiled, 1, workers) * heap
        running = np.maximum(self._pool + self.heap, cutting.per_stage(cutting.loading, np.maximum))
        fixed = _native.SLAB_BYTES * tiled.any() + threads * _THREAD_BYTES + HEAP_SLACK_BYTES
        self.held = (
            cutting.held + cutting.heavy * (workers == 1) * (threads - 1) * _SESSION_THREAD_BYTES
        )
        self._base: Array = np.where(tiled, 0, cutting.per_stage(self.held)) + running + fixed

    def pool(self, wave_batches: int) -> Array:
        return np.asarray(self._pool + wave_batches * self._per_batch)

    def peaks(self, wave_batches: int) -> Array:
        return np.asarray(self._base + wave_batches * self._per_batch)

    def most_batches(self, budget: float) -> int:
        return fp.rows_within(np.stack([self._base, self._per_batch], axis=-1), budget)


def cuttings(costs: Costs) -> list[Cutting]:
    """From one stage for everything, down to the finest that is worth having."""
    cap = float(costs.weight.sum()) + 1
    found = {}
    while True:
        cutting = cut(costs, cap)
        found[cutting.stage_ops.tobytes(), cutting.tiled.tobytes()] = cutting
        if cap < _SMALLEST_CAP:
            return list(found.values())
        cap /= 1.4


def tightest(costs: Costs, options: list[Cutting], threads: int) -> tuple[float, int]:
    """The smallest budget that runs one row, and the operation that takes the most of it."""
    memories = [_Memory(cutting, 1, 1, threads) for cutting in options]
    best = min(range(len(options)), key=lambda index: memories[index].peaks(1).max())
    held = np.where(costs.is_product, 0, costs.weight + costs.loading + 2 * costs.largest)
    culprit = (held + fp.at(costs.working, 1)).argmax()
    return float(memories[best].peaks(1).max()), int(culprit)


def make_plan(costs: Costs, options: list[Cutting], request: Request) -> Plan | None:
    plans = (plan for cutting in options for plan in _candidates(costs, cutting, request))
    return min(plans, key=lambda plan: plan.seconds, default=None)


def make_trial_plan(costs: Costs, options: list[Cutting], request: Request) -> Plan | None:
    """A plan with all rows in one batch, or as many as fit, for a handful of batches."""
    for rows in range(request.rows, 0, -1):
        plans = []
        for cutting in options:
            memory = _Memory(cutting, rows, 1, request.threads)
            if wave := min(memory.most_batches(request.budget), _TRIAL_BATCHES):
                sized = replace(request, rows=rows * _TRIAL_BATCHES)
                plans.append(_plan(costs, cutting, sized, memory, rows, 1, wave))
        if plans:
            return min(plans, key=lambda plan: plan.seconds)
    return None


def rows_that_fit(plan: Plan, costs: Costs, request: Request) -> int:
    """The batch size for rows of a smaller shape than ``plan`` was made for."""
    cutting = replace(plan.cutting, costs=costs)
    low, high = 1, _largest_batch(costs, request, plan.workers)
    while low < high:
        rows = (low + high + 1) // 2
        memory = _Memory(cutting, rows, plan.workers, request.threads)
        kept = memory.held[plan.resident].sum() if len(plan.stage_bytes) > 1 else 0
        fits = memory.peaks(plan.wave_batches).max() + kept <= request.budget
        low, high = (rows, high) if fits else (low, rows - 1)
    return low


def _largest_batch(costs: Costs, request: Request, workers: int) -> int:
    ideal = request.batch_size or fp.rows_within(costs.working, _IDEAL_BATCH_BYTES)
    return max(min(ideal, math.ceil(request.rows / workers)), 1)


def _shrinking(count: int, factor: float) -> Iterator[int]:
    while count > 1:
        yield count
        count = int(count / factor)
    yield 1


def _candidates(costs: Costs, cutting: Cutting, request: Request) -> Iterator[Plan]:
    for workers in _shrinking(min(request.most_workers, request.rows), 2):
        feasible = 0
        for rows in _shrinking(_largest_batch(costs, request, workers), 1.4):
            memory = _Memory(cutting, rows, workers, request.threads)
            batches = math.ceil(request.rows / rows)
            most = min(memory.most_batches(request.budget), batches, _MOST_WAVE_BATCHES)
            if most < workers:
                continue
            # Waves of equal size, in whole rounds of the workers. Smaller ones leave more resident.
            fewest = math.ceil(batches / (most // workers * workers))
            counts = {math.ceil(fewest * more) for more in (1, 1.2, 1.5, 2, 4, batches)}
            for rounds in {math.ceil(batches / count / workers) for count in counts}:
                yield _plan(costs, cutting, request, memory, rows, workers, rounds * workers)
            feasible += 1
            if feasible == 6:
                break


def _plan(
    costs: Costs,
    cutting: Cutting,
    request: Request,
    memory: _Memory,
    rows: int,
    workers: int,
    wave: int,
) -> Plan:
    peaks = memory.peaks(wave)
    resident = np.zeros(len(cutting.held), bool)
    if request.cache and len(peaks) == 1 and not cutting.tiled[0]:
        resident[:] = True
    elif request.cache:
        # First what saves the most time for its size, which is the sessions without weights.
        order = np.argsort(-cutting.load_seconds / np.maximum(memory.held, 1), kind="stable")
        resident[order] = np.cumsum(memory.held[order]) <= request.budget - peaks.max()
        peaks = peaks + memory.held[resident].sum()

    batches = math.ceil(request.rows / rows)
    heavy, light = (
        fp.at(costs.seconds[kind].sum(axis=0), rows) for kind in (costs.threaded, ~costs.threaded)
    )
    heavy += costs.stored.sum() / _CACHE_RATE
    inner = request.threads // workers if workers == 1 or costs.is_product.any() else 1
    batch = heavy / max(inner * _SHARED_EFFICIENCY, 1) + light + _STEP_SECONDS * len(resident)
    # A cut between two sessions keeps ONNX Runtime from fusing, and from keeping its own layout.
    cuts = cutting.stage_ops[1:-1]
    batch += (
        fp.at(costs.parked[cuts[~costs.is_native[cuts] & ~costs.is_native[cuts - 1]]], rows).sum()
        / _CUT_RATE
    )
    per_wave = cutting.load_seconds[~resident].sum() + _STAGE_SECONDS * len(peaks) * (workers > 1)
    if workers > 1:
        per_wave += batch * 0.15  # at the end of each stage, the first worker to finish waits
    seconds = (
        math.ceil(batches / workers) * batch * request.rows / (batches * rows)
        + math.ceil(batches / wave) * per_wave
    )
    # What a stage has to spare saves it from giving up pages that the next one needs again.
    spare = (request.budget - peaks) / 4  # half is left as a margin, since trimming lags growth
    heap = memory.heap / 2 + spare
    builds = cutting.per_stage(cutting.loading * ~resident) > HEAP_SLACK_BYTES
    pool, idle = (
        memory.pool(wave) + spare,
        np.append(np.where(builds, spare, heap), 0 if wave > 1 else heap.min()),
    )
    return Plan(cutting, rows, workers, wave, resident, peaks, pool, heap, idle, float(seconds))
