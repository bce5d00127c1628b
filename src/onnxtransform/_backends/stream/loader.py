"""Load and unload the steps of a plan, and keep the resident ones from call to call."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream.matmul import WeightProduct
from onnxtransform._backends.stream.memory import HEAP_SLACK_BYTES, WorkingMemory
from onnxtransform._backends.stream.native_op import NativeOp, Range
from onnxtransform._backends.stream.ort_step import OrtStep, StepBuilder
from onnxtransform._backends.stream.planner import Plan
from onnxtransform._backends.stream.program import Program
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._model import graph as g

_READ_AHEAD_BYTES = 256 * MIB
_Key = tuple[int, int, int, bool]


class Step(NamedTuple):
    start: int
    stop: int
    threads: int
    resident: bool
    tiled: bool
    session: bool
    arena: bool
    """Whether the session keeps its working memory between runs."""

    @property
    def key(self) -> _Key:
        return self.start, self.stop, self.threads, self.arena


class Loader:
    def __init__(self, program: Program, settings: Settings, profiler: Profiler | None) -> None:
        self.program, self._threads = program, settings.threads
        self._builder = StepBuilder(program, settings, profiler)
        self._loaded: dict[_Key, OrtStep | WeightProduct] = {}
        self._sizes: dict[_Key, int] = {}
        self.memory = WorkingMemory()
        self.product_bytes = 0
        weights = {
            t.name: program.model.weight_of(t) for t in program.model.proto.graph.initializer
        }
        self._ranges: list[list[Range]] = []
        for op in program.ops:
            used = filter(None, (weights.get(name) for node in op.nodes for name in g.reads(node)))
            ranges = [] if op.native else [(each.file, each.offset, each.length) for each in used]
            self._ranges.append(
                [op.native.range] if isinstance(op.native, WeightProduct) else ranges
            )

    def stages(self, plan: Plan) -> list[list[Step]]:
        cutting = plan.cutting
        spans = list(itertools.pairwise(cutting.step_starts.tolist()))
        resident = plan.resident.tolist()

        stages = []
        for stage, bounds in enumerate(itertools.pairwise(cutting.stage_starts.tolist())):
            sessions = [i for i in range(*bounds) if self.program.ops[spans[i][0]].native is None]
            steps = []
            for index in range(*bounds):
                start, stop = spans[index]
                heavy = bool(cutting.heavy[index])
                # The plan counts one session's working memory at a time.
                alone = sessions == [index] and (not resident[index] or len(cutting.tiled) == 1)
                threads = self._threads if heavy and plan.workers == 1 else 1
                tiled = bool(cutting.tiled[stage])
                session, arena = index in sessions, heavy and alone
                steps.append(Step(start, stop, threads, resident[index], tiled, session, arena))
            stages.append(steps)
        return stages

    def runner(self, step: Step) -> OrtStep | NativeOp:
        return self.program.ops[step.start].native or self._loaded[step.key]

    def stored_bytes(self, step: Step) -> int:
        return sum(each[2] for op in self._ranges[step.start : step.stop] for each in op)

    def held_bytes(self, step: Step) -> int:
        """What loading it takes from the buffers."""
        native = self.program.ops[step.start].native
        return native.kernel.held_bytes if isinstance(native, WeightProduct) else 0

    def must_load(self, step: Step) -> bool:
        holds = isinstance(self.program.ops[step.start].native, WeightProduct) and (
            step.resident or not step.tiled
        )
        return (step.session or holds) and step.key not in self._loaded

    def load(self, step: Step, pool: _native.ThreadPool) -> None:
        native = self.program.ops[step.start].native
        if isinstance(native, WeightProduct):
            native.kernel.hold(self.memory.take(native.kernel.held_bytes).view(np.float32), pool)
            self._loaded[step.key] = native
            self.product_bytes += native.kernel.held_bytes
        else:
            self._loaded[step.key] = self._builder.build(*step.key)
            self._sizes[step.key] = 2 * self.stored_bytes(step)
            self.memory.session_bytes += self._sizes[step.key]
            _trim_after(self.stored_bytes(step))

    def unload(self, steps: Iterable[Step]) -> None:
        self._unload([step.key for step in steps if step.key in self._loaded])

    def keep_only(self, stages: list[list[Step]]) -> None:
        wanted = {step.key for steps in stages for step in steps if step.resident}
        self._unload([key for key in self._loaded if key not in wanted])

    def _unload(self, keys: list[_Key]) -> None:
        freed = 0
        for key in keys:
            runner = self._loaded.pop(key)
            if isinstance(runner, WeightProduct):
                runner.kernel.release()
                self.product_bytes -= runner.kernel.held_bytes
            else:
                runner.session.close()
                freed += self._sizes.pop(key)
        self.memory.session_bytes -= freed
        _trim_after(freed // 2)

    @contextmanager
    def reading_ahead(self, stages: list[list[Step]]) -> Iterator[None]:
        steps = [step for steps in stages for step in steps if step.key not in self._loaded]
        ranges = tuple(
            each for step in steps for op in self._ranges[step.start : step.stop] for each in op
        )
        thread = _native.ReadAhead(ranges, _READ_AHEAD_BYTES)
        try:
            yield
        finally:
            thread.stop()


def _trim_after(weight_bytes: int) -> None:
    """Building or freeing a session leaves a few copies of its weights behind in the heap."""
    if weight_bytes > HEAP_SLACK_BYTES / 4:
        _native.trim_heap(3 * weight_bytes)
