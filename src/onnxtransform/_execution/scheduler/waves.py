"""Run a streamed plan. A wave of batches passes each stage in turn, and reads its weights once."""

import itertools
import logging
import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

from onnxtransform._execution.scheduler import activations
from onnxtransform._execution.scheduler.job import Job
from onnxtransform._execution.scheduler.loader import Loader
from onnxtransform._execution.scheduler.plan import Plan, PlannedStep
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.scheduler.workers import Cancellation, for_each
from onnxtransform._execution.scheduler.workspace import Workspace

logger = logging.getLogger("onnxtransform")


class _InFlight(NamedTuple):
    job: Job
    values: dict[str, Any]
    """The tensors that its later steps need."""


class Waves:
    """The waves of one call."""

    def __init__(
        self,
        loader: Loader,
        plan: Plan,
        storage: str | None,
        cancellation: Cancellation,
        profiler: Profiler | None,
    ) -> None:
        """``storage`` is the type in which tensors wait between stages, if not their own."""
        self._loader, self._plan, self._storage = loader, plan, storage
        self._cancellation, self._pool, self._heap = cancellation, loader.pool, loader.heap
        self._all_threads = Workspace(self._pool, plan.threads, cancellation, profiler)
        self._workers = [self._all_threads]
        if plan.workers > 1:
            share = plan.threads // plan.workers
            self._workers = [
                Workspace(self._pool, share, cancellation, profiler) for _ in range(plan.workers)
            ]

    def run(self, jobs: Iterable[Job], prefetch: bool) -> None:
        plan, pending = self._plan, iter(jobs)
        self._loader.keep_only(plan, self._all_threads)
        self._heap.enter_call(plan.stages[0].heap_bytes)
        while wave := [_InFlight(job, {}) for job in itertools.islice(pending, plan.wave_batches)]:
            try:
                with self._loader.reading_ahead(plan) if prefetch else nullcontext():
                    for index in range(len(plan.stages)):
                        self._run_stage(index, wave)
            finally:
                for batch in wave:  # an exception that is kept would otherwise keep them too
                    batch.values.clear()

    def _run_stage(self, index: int, wave: list[_InFlight]) -> None:
        plan, stage, started = self._plan, self._plan.stages[index], time.perf_counter()

        def run_batch(batch: _InFlight, worker: int) -> None:
            self._run_steps(index, batch, self._workers[worker], waits=len(wave) > 1)

        def tidy() -> None:
            self._heap.leave_stage(stage.idle_heap_bytes)

        self._heap.enter_stage()
        try:
            self._loader.load(stage.steps, self._all_threads, stage.pool_bytes)
            loaded = time.perf_counter()
            if stage.tiled or stage.together > 1:
                groups = 1 if stage.tiled else -(-len(wave) // stage.together)
                for first in range(groups):
                    self._run_together(index, wave[first::groups], waits=len(wave) > 1)
                if len(wave) > 1 or index == len(plan.stages) - 1:
                    tidy()
            else:
                for_each(wave, run_batch, min(plan.workers, len(wave)), tidy)
        finally:
            self._loader.unload((each for each in stage.steps if not each.kept), self._all_threads)
        if any(each.setup.keeps_heap and not each.kept for each in stage.steps):
            self._heap.trim(int(2 * stage.heap_bytes))  # that memory was in use until now
        logger.debug(
            "stage %d of %d: %d batches, loaded in %.1f ms, ran in %.1f ms",
            *(index + 1, len(plan.stages), len(wave)),
            *((loaded - started) * 1e3, (time.perf_counter() - loaded) * 1e3),
        )

    def _run_steps(self, index: int, batch: _InFlight, work: Workspace, waits: bool) -> None:
        stage, values = self._plan.stages[index], batch.values
        self._enter_stage(index, batch)
        for planned, loaded in zip(stage.steps, self._loader.loaded(stage.steps), strict=True):
            self._cancellation.check()
            step = planned.step
            inputs = [activations.restore(values[name], self._pool) for name in step.inputs]
            self._take_results(planned, values, step.run(loaded, inputs, work))
            del inputs
            if planned.cost.heap and not planned.setup.keeps_heap:
                self._heap.check(stage.heap_bytes)
        produced = (name for each in stage.steps for name in each.step.outputs)
        self._leave_stage(index, batch, produced if waits else ())

    def _run_together(self, index: int, batches: list[_InFlight], waits: bool) -> None:
        steps = self._plan.stages[index].steps
        for batch in batches:
            self._enter_stage(index, batch)
        for planned, loaded in zip(steps, self._loader.loaded(steps), strict=True):
            self._cancellation.check()
            step = planned.step
            for batch, name in itertools.product(batches, step.inputs):
                batch.values[name] = activations.restore(batch.values[name], self._pool)
            inputs = [[batch.values[name] for name in step.inputs] for batch in batches]
            results = step.run_wave(loaded, inputs, self._all_threads)
            del inputs
            for batch in batches:
                self._take_results(planned, batch.values, results.pop(0))
        touched = [name for each in steps for name in (*each.step.inputs, *each.step.outputs)]
        for batch in batches:
            self._leave_stage(index, batch, touched if waits else ())

    def _enter_stage(self, index: int, batch: _InFlight) -> None:
        if index == 0:
            batch.values.update({n: self._pool.adopt(v) for n, v in batch.job.feeds().items()})

    def _take_results(
        self, planned: PlannedStep, values: dict[str, Any], results: list[Any]
    ) -> None:
        values.update(zip(planned.step.outputs, map(self._pool.adopt, results), strict=True))
        for name in planned.last_uses:
            del values[name]

    def _leave_stage(self, index: int, batch: _InFlight, to_compress: Iterable[str]) -> None:
        values, program = batch.values, self._plan.program
        if index == len(self._plan.stages) - 1:
            batch.job.finish([values[name] for name in program.outputs])
            values.clear()
        if self._storage:
            for name in (values.keys() & to_compress).difference(program.inputs, program.outputs):
                values[name] = activations.compress(values[name], self._storage, self._pool)
