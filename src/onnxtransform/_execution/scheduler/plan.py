"""What the planner is asked, and the plan that it answers with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxtransform._execution.scheduler.step import Cost, Program, Setup, Step
from onnxtransform._graph.node import Node
from onnxtransform._graph.tensors import BatchSizes

TRIAL_BATCHES = 8
"""About how many batches ``fit`` runs to try a model."""


@dataclass(frozen=True)
class Request:
    budget: float
    """The bytes that steps and tensors may take."""
    rows: int
    """The rows to run. Where the model fixes the batch size, each batch counts as one row."""
    threads: int
    batch_size: int | None = None
    """The most rows in a batch, if the user or the model says."""
    one_at_a_time: bool = False
    """Whether batches must not run side by side."""
    trial: bool = False
    """Whether one batch must take all rows if memory allows, however slow that is."""
    on_device: bool = False
    """Whether the steps run on an accelerator, which wants large batches."""
    cache: bool = True
    activations: str | None = None
    """The last two are the ``stream_options`` of those names."""
    spare_share: float = math.inf
    """A resident plan may keep this much beyond its weights and one row, beside other graphs."""


class PlannedStep(NamedTuple):
    step: Step[Any]
    setup: Setup
    cost: Cost
    kept: bool
    """Whether it stays loaded from wave to wave, and from call to call."""
    last_uses: tuple[str, ...]
    """The tensors to drop once it has run."""


class Stage(NamedTuple):
    """Steps that are loaded together. Every batch of a wave passes them before the next stage."""

    steps: tuple[PlannedStep, ...]
    peak_bytes: float
    tiled: bool = False
    """Whether it is one step that runs on all batches of a wave at once."""
    pool_bytes: float = 0.0
    """What the tensors of a streamed plan may take in the pool."""
    heap_bytes: float = 0.0
    idle_heap_bytes: float = 0.0
    """How much freed memory the heap may keep while the stage runs, and once it has ended."""
    together: int = 1
    """So many batches pass each step as one, with all threads. If it is 1, workers share them."""


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    stages: tuple[Stage, ...]
    resident: bool
    """Whether the whole model stays loaded in one stage, and memory is left to the steps."""
    batch_rows: int
    rows_for: Callable[[BatchSizes], int]
    """The batch size for rows of a smaller shape than the plan was made for."""
    workers: int
    """The number of batches in flight. With one, the threads work inside each step instead."""
    threads: int
    inline: bool
    """Whether there is so little to do that the calling thread does it, without ceremony."""
    estimated: str
    """This names a part whose size depends on values, which makes the peak an estimate."""
    wave_batches: int = 1
    keeps_pages: bool = True
    """Whether the pool keeps its idle pages when the call ends."""
    keeps_other_setups: bool = False
    """Whether its steps may also stay loaded with another number of threads."""
    second_copy_bytes: float = 0.0
    """The peak counts this much for the steps in that other setup."""
    rows_in_place: int = 0
    """The batch size if all of the program's ``in_place`` inputs are read so, and else 0."""
    brief_rows: int = 0
    """So many rows take so little time and memory that they may run beside any other call."""

    @property
    def peak_bytes(self) -> float:
        return max(stage.peak_bytes for stage in self.stages)

    def kept_steps(self) -> dict[tuple[Step[Any], Setup], float]:
        """Give the steps that stay loaded after a call, with the bytes that each then holds."""
        kept = {}
        for step, setup, cost, stays, _ in (e for stage in self.stages for e in stage.steps):
            if stays:
                temporary = cost.arena if setup.resident else cost.heap * setup.keeps_heap
                kept[step, setup] = cost.weights.held + self.workers * temporary.at(self.batch_rows)
        return kept


class DoesNotFit(Exception):
    """Not even one row runs within the budget."""

    def __init__(self, least_bytes: float, largest_part: Node | str) -> None:
        self.least_bytes, self.largest_part = least_bytes, largest_part
