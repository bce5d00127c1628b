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
from onnxtransform._backends.stream.stages import Cutting, cut
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array

# Freed blocks stay in each thread's heap, and do not all fit the next tensors.
_HEAP_FACTOR = 1.5
_THREAD_BYTES = 1.25 * MIB  # stack, and the kernels' scratch
_IDEAL_BATCH_BYTES = 16 * MIB
_MOST_WAVE_BATCHES, _TRIAL_BATCHES = 1024, 8
_SMALLEST_CAP = MIB / 4
_STEP_SECONDS, _STAGE_SECONDS = 5e-5, 2e-4
_CACHE_RATE = 20e9  # every batch draws all weights through the processor's caches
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
    seconds: float


class _Memory:
    """The peak of each stage of one cutting, for one batch size."""

    def __init__(
        self, costs: Costs, cutting: Cutting, rows: int, workers: int, threads: int
    ) -> None:
        ops = cutting.stage_ops
        working = np.maximum.reduceat(fp.at(cutting.working(costs), rows), ops[:-1])
        parked = fp.at(costs.parked[ops], rows)
        parked[[0, -1]] = 0  # feeds are made, and results taken, batch by batch
        # A tiled weight meets all batches at once. Otherwise each one's outputs replace its inputs.
        self.per_batch = np.where(cutting.tiled, working, np.maximum(parked[:-1], parked[1:]))
        self.heap = _HEAP_FACTOR * workers * working[~cutting.tiled].max(initial=0)
        held = cutting.per_stage(cutting.held) + cutting.per_stage(cutting.loading, np.maximum)
        slab = _native.SLAB_BYTES * cutting.tiled.any()
        self.base = np.where(cutting.tiled, 0, held) + self.heap + slab + threads * _THREAD_BYTES

    def peaks(self, wave_batches: int) -> Array:
        return self.base + wave_batches * self.per_batch  # type: ignore[no-any-return]

    def most_batches(self, budget: float) -> int:
        return fp.rows_within(np.stack([self.base, self.per_batch], axis=-1), budget)


def cuttings(costs: Costs) -> list[Cutting]:
    """From one stage for everything, down to the finest that is worth having."""
    cap = float((costs.weight + costs.stored).sum()) + 1
    found = {}
    while True:
        cutting = cut(costs, cap)
        found[cutting.stage_ops.tobytes(), cutting.tiled.tobytes()] = cutting
        if cap < _SMALLEST_CAP:
            return list(found.values())
        cap /= 1.4


def tightest(costs: Costs, options: list[Cutting], threads: int) -> tuple[float, int]:
    """The smallest budget that runs one row, and the operation that takes the most of it."""
    memories = [_Memory(costs, cutting, 1, 1, threads) for cutting in options]
    best = min(range(len(options)), key=lambda index: memories[index].peaks(1).max())
    held = np.where(costs.is_matmul, 0, costs.weight + costs.stored + 2 * costs.largest)
    culprit = (held + _HEAP_FACTOR * fp.at(costs.working, 1)).argmax()
    return float(memories[best].peaks(1).max()), int(culprit)


def make_plan(costs: Costs, options: list[Cutting], request: Request) -> Plan | None:
    plans = (plan for cutting in options for plan in _candidates(costs, cutting, request))
    return min(plans, key=lambda plan: plan.seconds, default=None)


def make_trial_plan(costs: Costs, options: list[Cutting], request: Request) -> Plan | None:
    """A plan with all rows in one batch, or as many as fit, for a handful of batches."""
    for rows in range(request.rows, 0, -1):
        plans = []
        for cutting in options:
            memory = _Memory(costs, cutting, rows, 1, request.threads)
            if wave := min(memory.most_batches(request.budget), _TRIAL_BATCHES):
                sized = replace(request, rows=rows * _TRIAL_BATCHES)
                plans.append(_plan(costs, cutting, sized, memory, rows, 1, wave))
        if plans:
            return min(plans, key=lambda plan: plan.seconds)
    return None


def rows_that_fit(plan: Plan, costs: Costs, request: Request) -> int:
    """The batch size for rows of a smaller shape than ``plan`` was made for."""
    kept = plan.cutting.held[plan.resident].sum() if len(plan.stage_bytes) > 1 else 0
    low, high = 1, _largest_batch(costs, request, plan.workers)
    while low < high:
        rows = (low + high + 1) // 2
        memory = _Memory(costs, plan.cutting, rows, plan.workers, request.threads)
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
            memory = _Memory(costs, cutting, rows, workers, request.threads)
            batches = math.ceil(request.rows / rows)
            most = min(memory.most_batches(request.budget), batches, _MOST_WAVE_BATCHES)
            if most < workers:
                continue
            # Waves of equal size, in whole rounds of the workers. Smaller ones leave more resident.
            even = math.ceil(batches / math.ceil(batches / (most // workers * workers)) / workers)
            for rounds in {min(even, most // workers), max(even // 4, 1), 1}:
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
        order = np.argsort(-cutting.load_seconds / np.maximum(cutting.held, 1), kind="stable")
        resident[order] = np.cumsum(cutting.held[order]) <= request.budget - peaks.max()
        peaks = peaks + cutting.held[resident].sum()

    batches = math.ceil(request.rows / rows)
    native, other = (
        fp.at(costs.seconds[kind].sum(axis=0), rows) for kind in (costs.is_native, ~costs.is_native)
    )
    native += costs.weight.sum() / _CACHE_RATE
    inner = request.threads // workers
    speedup = max(inner * _SHARED_EFFICIENCY, 1)
    batch = (
        native / speedup
        + other / (speedup**0.5 if workers == 1 else 1)
        + _STEP_SECONDS * len(resident)
    )
    per_wave = cutting.load_seconds[~resident].sum() + _STAGE_SECONDS * len(peaks)
    if workers > 1:
        per_wave += batch * 0.15  # at the end of each stage, the first worker to finish waits
    seconds = (
        math.ceil(batches / workers) * batch * request.rows / (batches * rows)
        + math.ceil(batches / wave) * per_wave
    )
    return Plan(cutting, rows, workers, wave, resident, peaks, float(seconds))
