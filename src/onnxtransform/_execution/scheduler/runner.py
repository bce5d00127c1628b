"""Run jobs by a plan."""

import contextlib
import threading
from collections.abc import Iterable
from typing import Any

from onnxtransform import _native
from onnxtransform._execution.scheduler.job import Job
from onnxtransform._execution.scheduler.loader import Loader
from onnxtransform._execution.scheduler.memory import Memory
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.scheduler.waves import Waves
from onnxtransform._execution.scheduler.workers import Cancellation, for_each, interruptibly
from onnxtransform._execution.scheduler.workspace import Workspace

_NUMPY = Memory()


class Runner:
    """Holds what one graph keeps loaded between calls. Any number of threads may share one."""

    def __init__(
        self, prefetch: bool, activations: str | None, profiler: Profiler | None, loader: Loader
    ) -> None:
        self._prefetch, self._activations, self._profiler = prefetch, activations, profiler
        self._loader = loader
        self.derived, self.derive = loader.derived, loader.derive
        # One call at a time has the threads and the memory. An inline one needs neither.
        self._turn = threading.Lock()

    def run(self, plan: Plan, jobs: Iterable[Job]) -> None:
        if plan.inline:
            for job in jobs:
                job.finish(self.run_inline(plan, job.feeds()))
            return
        with self._turn:
            if plan.resident:
                loaded = self._load_whole(plan)
                interruptibly(lambda stop: self._run_resident(plan, loaded, jobs, stop))
            else:
                interruptibly(lambda stop: self._run_streamed(plan, jobs, stop))

    def run_inline(self, plan: Plan, feeds: dict[str, Any]) -> list[Any]:
        """Give the outputs for one batch of an inline plan."""
        return _run_batch(plan, self.load(plan), feeds, Workspace(_NUMPY, 1, None, self._profiler))

    def load(self, plan: Plan) -> list[Any]:
        """Give the loaded steps of a plan with one stage. Only loading waits for other calls."""
        try:
            return self._loader.loaded(plan.stages[0].steps)
        except KeyError:
            with self._turn:
                return self._load_whole(plan)

    def at_hand(self, plan: Plan) -> list[Any] | None:
        """Give a resident plan's steps if they are loaded, or as a running call has loaded them."""
        with contextlib.suppress(KeyError):
            return self._loader.loaded(plan.stages[0].steps)
        with contextlib.suppress(KeyError):
            if self._turn.locked():
                return self._loader.loaded_anyhow(plan.stages[0].steps)
        return None

    def release(self) -> None:
        """Unload every step. They are loaded again when they are needed."""
        with self._turn:
            self._loader.keep_only(None, Workspace(_NUMPY, 1, None, self._profiler))
            self._loader.pool.set_limit(0)
        _native.trim_heap()

    def _load_whole(self, plan: Plan) -> list[Any]:
        (stage,), loader = plan.stages, self._loader
        work = Workspace(loader.pool, plan.threads, None, self._profiler)
        loader.keep_only(plan, work)
        loader.load(stage.steps, work)
        return loader.loaded(stage.steps)

    def _run_resident(
        self, plan: Plan, loaded: list[Any], jobs: Iterable[Job], cancellation: Cancellation
    ) -> None:
        threads = plan.threads // plan.workers
        spaces = [
            Workspace(_NUMPY, threads, cancellation, self._profiler) for _ in range(plan.workers)
        ]

        def run_job(job: Job, worker: int) -> None:
            cancellation.check()
            job.finish(_run_batch(plan, loaded, job.feeds(), spaces[worker]))

        for_each(jobs, run_job, plan.workers)

    def _run_streamed(self, plan: Plan, jobs: Iterable[Job], cancellation: Cancellation) -> None:
        waves = Waves(self._loader, plan, self._activations, cancellation, self._profiler)
        try:
            waves.run(jobs, self._prefetch)
        finally:
            if not plan.keeps_pages:
                self._loader.pool.set_limit(0)


def _run_batch(plan: Plan, loaded: list[Any], values: dict[str, Any], work: Workspace) -> list[Any]:
    """Take one batch through a plan that has only one stage."""
    for planned, state in zip(plan.stages[0].steps, loaded, strict=True):
        step = planned.step
        results = step.run(state, [values[name] for name in step.inputs], work)
        values.update(zip(step.outputs, results, strict=True))
        for name in planned.last_uses:
            del values[name]
    return [values[name] for name in plan.program.outputs]
