"""Group a program's steps into stages, and predict the memory that each stage takes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxtransform._core.amounts import at
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.cuts import TYPICAL_ROWS, cheapest_cuts
from onnxtransform._execution.scheduler.heap import HEAP_SLACK_BYTES

_SMALLEST_CAP, _CAP_RATIO = MIB / 4, 1.4
_POOL_FACTOR = 1.25  # idle buffers of other sizes are worth keeping
# Steps that share a stage keep no arena, and the holes that one leaves do not fit the next.
_SHARED_HEAP_FACTOR = 2.0
_THREAD_BYTES = MIB  # a stack, and the kernels' scratch memory


class Staging:
    """One way to cut a program into stages."""

    def __init__(
        self, table: CostTable, starts: Array, tiled_steps: Array, storage: str | None
    ) -> None:
        """``starts`` has the first step of each stage, and then the number of steps."""
        self.table, self.starts, self.storage = table, starts, storage
        self.tiled_steps = tiled_steps
        self.count = len(starts) - 1
        self.tiled: Array = tiled_steps[starts[:-1]]
        self.is_whole = self.count == 1 and not self.tiled[0]
        """Whether all steps are loaded at once."""
        self.waiting = table.waiting(storage)[starts]
        self.waiting[[0, -1]] = 0  # feeds are made, and results are taken, batch by batch
        self.held, self.loading = table.numbers("weights.held"), table.numbers("weights.loading")
        self.pool_scratch = float(table.numbers("pool_scratch").max())
        self.thread_bytes = table.numbers("thread_bytes")
        self.tile_bytes = float((table.numbers("weights.tile_bytes") * tiled_steps).max())
        self.load_seconds: Array = np.where(
            tiled_steps, table.numbers("weights.tile_seconds"), table.numbers("weights.seconds")
        )
        alone = np.array([not step.joins_batches for step in table.program.steps])
        self.joins_batches: Array = (self.per_stage(alone * 1) == 0) & ~self.tiled
        """For each stage, whether several batches may pass it as one."""
        self.heap = table.amounts("heap")
        self.threaded = np.asarray(table.amounts("parallel_seconds").any(axis=1))
        uses_heap = np.asarray(self.heap.any(axis=1))
        self.sole_heap_user: Array = uses_heap & (self.per_step(self.per_stage(uses_heap * 1)) == 1)
        self.heap[self.threaded & ~self.sole_heap_user] *= _SHARED_HEAP_FACTOR
        self.heap[0] += table.casting

    def per_stage(self, per_step: Array, combine: np.ufunc = np.add) -> Array:
        return combine.reduceat(per_step, self.starts[:-1])

    def per_step(self, per_stage: Array) -> Array:
        return per_stage.repeat(np.diff(self.starts))

    def for_table(self, table: CostTable) -> "Staging":
        """Give the same stages, for rows of another shape."""
        return Staging(table, self.starts, self.tiled_steps, self.storage)


def stage(table: CostTable, cap: float, storage: str | None) -> Staging:
    """Give stages that each hold at most ``cap`` bytes of weights, as far as steps can be split."""
    program = table.program
    steps = tuple(part for step in program.steps for part in step.split(cap, table.sizes))
    if steps != program.steps:
        table = CostTable(replace(program, steps=steps), table.sizes, table.known)
    held = table.numbers("weights.held")
    tiled = (table.numbers("weights.tile_bytes") > 0) & (held > cap)
    starts = cheapest_cuts(held, at(table.waiting(storage)[:-1], TYPICAL_ROWS), cap, tiled)
    return Staging(table, np.array(starts), tiled, storage)


def stagings(table: CostTable, storage: str | None) -> Iterator[Staging]:
    """Give the stagings from a single stage down to the finest cut that is worth having."""
    yield stage(table, np.inf, storage)
    cap, seen = float(table.numbers("weights.held").sum()), set()
    while cap >= _SMALLEST_CAP:
        cap /= _CAP_RATIO
        found = stage(table, cap, storage)
        key = found.table.program.steps, found.starts.tobytes(), found.tiled.tobytes()
        if key not in seen:
            seen.add(key)
            yield found


class Footprint:
    """The memory of each stage of a staging, for one batch size and number of workers."""

    def __init__(self, staging: Staging, rows: int, workers: int, threads: int) -> None:
        tiled = staging.tiled
        buffers = staging.per_stage(at(staging.table.buffers, rows), np.maximum)
        heap = staging.per_stage(at(staging.heap, rows), np.maximum)
        waiting = at(staging.waiting, rows)
        # A tiled step meets all batches at once. Otherwise each one's outputs replace its inputs.
        self._per_batch: Array = np.where(tiled, buffers, np.maximum(waiting[:-1], waiting[1:]))
        self.in_flight: Array = np.maximum(_POOL_FACTOR * buffers - self._per_batch, 0)
        """What a batch takes while it runs, beyond what it takes while it waits."""
        self._pool: Array = np.where(tiled, 0, workers * self.in_flight)
        self.heap: Array = np.where(tiled, 1, workers) * heap
        own_threads = (threads - 1) * (workers == 1) * staging.threaded
        self.held: Array = staging.held + own_threads * staging.thread_bytes
        """Each step holds this many bytes while it is loaded."""
        running = np.maximum(self._pool + self.heap, staging.per_stage(staging.loading, np.maximum))
        fixed = (
            staging.tile_bytes + threads * (_THREAD_BYTES + staging.pool_scratch) + HEAP_SLACK_BYTES
        )
        self._base: Array = np.where(tiled, 0, staging.per_stage(self.held)) + running + fixed

    def pool(self, wave_batches: int) -> Array:
        return np.asarray(self._pool + wave_batches * self._per_batch)

    def peaks(self, wave_batches: int | Array) -> Array:
        """Give each stage's peak with no other step loaded, in a row for each wave size."""
        return np.asarray(self._base + np.multiply.outer(wave_batches, self._per_batch))
