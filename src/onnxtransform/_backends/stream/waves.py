"""Run jobs by a plan: stages outside, batches inside, so each weight is read once a wave."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from onnxtransform import _native
from onnxtransform._backends.backend import Job
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream.loader import Loader, Step
from onnxtransform._backends.stream.matmul import WeightProduct
from onnxtransform._backends.stream.memory import HEAP_SLACK_BYTES
from onnxtransform._backends.stream.native_op import NativeOp
from onnxtransform._backends.stream.ort_step import OrtStep
from onnxtransform._backends.stream.parking import park, unpark
from onnxtransform._backends.stream.planner import Plan
from onnxtransform._backends.workers import Cancellation, for_each
from onnxtransform._core.errors import ExecutionError, OnnxTransformError
from onnxtransform._model import graph as g

logger = logging.getLogger("onnxtransform")


class _Batch:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.values: dict[str, Any] = {}


class WaveRunner:
    """Lasts for one call."""

    def __init__(
        self,
        loader: Loader,
        plan: Plan,
        settings: Settings,
        cancellation: Cancellation,
        profiler: Profiler | None,
    ) -> None:
        self._loader, self._program, self._plan = loader, loader.program, plan
        self._settings, self._cancellation, self._profiler = settings, cancellation, profiler
        self._stages = loader.stages(plan)
        loader.keep_only(self._stages)
        self._memory = loader.memory
        self._memory.enter_call(plan.heap_bytes[0])
        self._pool = cancellation.new_pool(settings.threads)
        inner = settings.threads // plan.workers
        self._pools = [
            self._pool if plan.workers == 1 else cancellation.new_pool(inner)
            for _ in range(plan.workers)
        ]

    def run(self, jobs: Iterable[Job]) -> None:
        pending = iter(jobs)
        while wave := [_Batch(job) for job in itertools.islice(pending, self._plan.wave_batches)]:
            with (
                self._loader.reading_ahead(self._stages)
                if self._settings.prefetch
                else nullcontext()
            ):
                for index in range(len(self._stages)):
                    self._run_stage(index, wave)

    def _run_stage(self, index: int, wave: list[_Batch]) -> None:
        steps, started = self._stages[index], time.perf_counter()
        plan, memory, loader = self._plan, self._memory, self._loader

        def tidy() -> None:
            memory.leave_stage(plan.idle_heap_bytes[index + 1])

        try:
            to_load = [step for step in steps if loader.must_load(step)]
            weights = loader.product_bytes + sum(map(loader.held_bytes, to_load))
            memory.allow(plan.pool_bytes[index] + weights)
            for step in to_load:
                self._cancellation.check()
                if step.session and loader.stored_bytes(step) > HEAP_SLACK_BYTES / 4:
                    memory.make_room()
                with self._timed("load weights", "load"):
                    loader.load(step, self._pool)
            loaded = time.perf_counter()
            if plan.cutting.tiled[index]:
                self._run_tiled(index, wave)
                if len(wave) > 1 or index == len(self._stages) - 1:
                    tidy()
            else:

                def run_batch(batch: _Batch, worker: int) -> None:
                    self._run_steps(index, batch, self._pools[worker], len(wave) > 1)

                for_each(wave, run_batch, min(plan.workers, len(wave)), tidy)
        finally:
            self._loader.unload(step for step in steps if not step.resident)
        if any(step.arena and not step.resident for step in steps):
            memory.trim(int(2 * plan.heap_bytes[index]))  # its arena was in use until now
        logger.debug(
            "stage %d of %d: %d batches, loaded in %.1f ms, ran in %.1f ms",
            *(index + 1, len(self._stages), len(wave)),
            *((loaded - started) * 1e3, (time.perf_counter() - loaded) * 1e3),
        )

    def _run_steps(self, index: int, batch: _Batch, pool: _native.ThreadPool, parks: bool) -> None:
        values = batch.values
        if index == 0:
            self._store(values, batch.job.feeds().items())
        made: set[str] = set()
        for step in self._stages[index]:
            self._cancellation.check()
            runner = self._loader.runner(step)
            inputs = [unpark(values[name], self._memory) for name in runner.inputs]
            if isinstance(runner, OrtStep):
                results = runner.run(inputs, self._memory, self._cancellation.run_options)
                self._store(values, zip(runner.outputs, results, strict=True))
                made.update(runner.outputs)
                del results
            else:
                with self._native(runner):
                    self._store(values, [(runner.output, runner.run(inputs, pool, self._memory))])
                made.add(runner.output)
            del inputs
            self._drop_dead(values, step)
            if step.session and not step.arena:
                self._memory.check(self._plan.heap_bytes[index])
        self._leave_stage(index, batch, made if parks else set())

    def _run_tiled(self, index: int, wave: list[_Batch]) -> None:
        (step,) = self._stages[index]
        op = self._loader.runner(step)
        assert isinstance(op, WeightProduct)
        memory = self._memory
        for batch in wave:
            if index == 0:
                self._store(batch.values, batch.job.feeds().items())
            batch.values.update({name: unpark(batch.values[name], memory) for name in op.inputs})
        with self._native(op):
            outs = op.run_all(
                [[b.values[name] for name in op.inputs] for b in wave], self._pool, memory
            )
        for batch in wave:
            self._store(batch.values, [(op.output, outs.pop(0))])
            self._drop_dead(batch.values, step)
            self._leave_stage(index, batch, {op.output, *op.inputs} if len(wave) > 1 else set())

    def _store(self, values: dict[str, Any], made: Iterable[tuple[str, Any]]) -> None:
        values.update((name, self._memory.adopt(value)) for name, value in made)

    def _drop_dead(self, values: dict[str, Any], step: Step) -> None:
        last_use = self._program.last_use
        for name in [name for name in values if last_use.get(name, -1) < step.stop]:
            del values[name]

    def _leave_stage(self, index: int, batch: _Batch, to_park: set[str]) -> None:
        values, outputs = batch.values, self._program.outputs
        if index == len(self._stages) - 1:
            batch.job.finish([values[name] for name in outputs])
            values.clear()
        if storage := self._settings.activations:
            for name in to_park.intersection(values).difference(outputs, self._program.inputs):
                values[name] = park(values[name], storage, self._memory)

    @contextmanager
    def _native(self, op: NativeOp) -> Iterator[None]:
        try:
            with self._timed(op.name, "native"):
                yield
        except OnnxTransformError:
            raise
        except (IndexError, TypeError, ValueError) as error:
            raise ExecutionError(f"{g.describe_node(op.node)} failed: {error}") from None

    @contextmanager
    def _timed(self, operator: str, kind: str) -> Iterator[None]:
        if not self._profiler:
            yield
            return
        files = self._program.model.files.opened
        started, read = time.perf_counter(), sum(file.seconds_reading for file in files)
        yield
        # A matrix is read by all threads side by side, and all else by one.
        reading = sum(file.seconds_reading for file in files) - read
        elapsed = time.perf_counter() - started
        reading = min(reading / (1 if operator == "Gather" else self._settings.threads), elapsed)
        self._profiler.add(operator, kind, elapsed - reading)
        if reading:
            self._profiler.add("wait for disk", "disk", reading)
