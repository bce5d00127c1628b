"""Plan a program as one stage that stays loaded."""

import functools
import math

import numpy as np

from onnxtransform._core.amounts import at, rows_within
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.plan import TRIAL_BATCHES, Plan, PlannedStep, Request, Stage
from onnxtransform._execution.scheduler.step import Program, Setup
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

# A batch's tensors should stay in cache, but a large model must spread its weights over more rows.
_SMALLEST_BATCH_BYTES, _LARGEST_BATCH_BYTES = 2 * MIB, 32 * MIB
_DEVICE_BATCH_BYTES = 256 * MIB
# For less work than this, starting a thread takes longer than the work.
_INLINE_SECONDS = 4e-4
# A larger model is not loaded twice just to have both ways of using threads.
_LOAD_TWICE_BYTES = 256 * MIB
# In a row this large, threads inside the steps are as fast as workers, and take less memory.
_LARGE_ROW_BYTES = 64 * MIB
_THREAD_BYTES = MIB / 2


def is_brief(table: CostTable, rows: int) -> bool:
    """Whether these rows take so little time that the calling thread should run them."""
    return rows * _row_seconds(table) < _INLINE_SECONDS and all(c.bounded for c in table.costs)


def _row_seconds(table: CostTable) -> float:
    return sum((cost.serial_seconds + cost.parallel_seconds).at(1) for cost in table.costs)


class Residence:
    """The memory that a program takes when all of it is loaded."""

    def __init__(self, table: CostTable, threads: int = 1) -> None:
        self.table = table
        scratch = threads * table.numbers("pool_scratch").max()
        self.held = float(table.numbers("weights.held").sum() + scratch)
        self.loading = float(table.numbers("weights.loading").max())
        self.batch: Array = table.buffers + table.casting + table.amounts("arena").sum(axis=0)
        """The bytes of one batch in flight, during each step."""

    def batch_bytes(self, rows: int) -> float:
        return float(at(self.batch, rows).max())

    @property
    def least_bytes(self) -> float:
        return self.held + max(self.loading, self.batch_bytes(1))

    def largest_part(self) -> Node | str:
        place = int((self.table.numbers("weights.held") + at(self.batch, 1)).argmax())
        return self.table.program.steps[place].largest_part(self.table.sizes)


def plan_resident(residence: Residence, request: Request) -> Plan:
    """Where not even one row fits the budget, the plan is for one row at a time all the same."""
    table, held, threads = residence.table, residence.held, request.threads
    room = max(request.budget, residence.least_bytes) - held
    # With many rows, workers share steps that have one thread each. With few, one worker runs steps
    # that have all the threads. To switch freely, there must be room to load the steps both ways.
    one_row = residence.batch_bytes(1)
    room = min(room, one_row + request.spare_share)
    spare = room - held - residence.loading - (threads + 1) * (one_row + _THREAD_BYTES)
    small = held <= _LOAD_TWICE_BYTES and one_row <= _LARGE_ROW_BYTES
    both_ways = small and spare >= 0 and not request.one_at_a_time
    inline = both_ways and is_brief(table, request.rows)
    if not both_ways:
        workers, own_threads = 1, threads
    elif inline:
        workers, own_threads = 1, 1
    elif request.trial:
        fitting = min(spare / 2, held / 4) // max(residence.batch_bytes(request.rows), 1)
        workers, own_threads = int(np.clip(fitting, 1, min(threads, TRIAL_BATCHES))), 1
    else:
        workers, own_threads = (threads, 1) if request.rows >= threads else (1, threads)
    if both_ways and threads > 1:
        room = (room - held) / 2

    rows_for = functools.partial(_batch_rows, table.program, request, workers, room)
    rows = _rows_within(residence, request, workers, room)
    running = workers * residence.batch_bytes(rows) + (workers - 1) * _THREAD_BYTES
    copies = 2 if both_ways and own_threads > 1 else 1
    steps = [
        PlannedStep(step, Setup(True, own_threads if cost.thread_bytes else 1), cost, True, uses)
        for step, cost, uses in zip(
            table.program.steps, table.costs, table.last_uses(), strict=True
        )
    ]
    stage = Stage(tuple(steps), copies * held + max(residence.loading, running))
    return Plan(
        table.program,
        (stage,),
        resident=True,
        batch_rows=rows,
        rows_for=rows_for,
        workers=workers,
        threads=1 if inline else threads,
        inline=inline,
        estimated=table.estimated,
        keeps_other_setups=both_ways,
        second_copy_bytes=(copies - 1) * held,
        rows_in_place=_rows_in_place(table, request, workers, running),
        brief_rows=_brief_rows(residence, request),
    )


def _brief_rows(residence: Residence, request: Request) -> int:
    """Their tensors take no more than a thread does, which is the caller's own."""
    if request.on_device or not is_brief(residence.table, 1):
        return 0
    in_time = _INLINE_SECONDS / max(_row_seconds(residence.table), 1e-9)
    in_memory = _THREAD_BYTES / max(residence.batch[:, 1].max(), 1)
    return int(min(in_time, in_memory, request.batch_size or math.inf))


def _rows_in_place(table: CostTable, request: Request, workers: int, room: float) -> int:
    if not table.program.in_place:
        return 0
    lighter = CostTable(table.program, table.sizes, table.known, in_place=True)
    return _rows_within(Residence(lighter, request.threads), request, workers, room)


def _batch_rows(
    program: Program, request: Request, workers: int, room: float, sizes: BatchSizes
) -> int:
    return _rows_within(
        Residence(CostTable(program, sizes), request.threads), request, workers, room
    )


def _rows_within(residence: Residence, request: Request, workers: int, room: float) -> int:
    # All batches in flight take about a quarter as much as the weights.
    share = residence.held / max(4 * workers, 8)
    share = max([share, *(step.least_batch_bytes for step in residence.table.program.steps)])
    ideal = float(np.clip(share, _SMALLEST_BATCH_BYTES, _LARGEST_BATCH_BYTES))
    wanted = rows_within(
        residence.table.working_set, _DEVICE_BATCH_BYTES if request.on_device else ideal
    )
    wanted = min(request.batch_size or wanted, math.ceil(request.rows / workers))
    fitting = rows_within(residence.batch, (room - (workers - 1) * _THREAD_BYTES) / workers)
    return max(min(request.rows if request.trial else wanted, fitting), 1)
