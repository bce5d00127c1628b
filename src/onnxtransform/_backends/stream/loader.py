"""Load and unload the steps of a plan, and keep the resident ones from call to call."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from onnxtransform import _native
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream.matmul import MatMul
from onnxtransform._backends.stream.native_op import NativeOp, Range
from onnxtransform._backends.stream.ort_step import OrtStep, StepBuilder
from onnxtransform._backends.stream.planner import Plan
from onnxtransform._backends.stream.program import Program
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._model import graph as g

_READ_AHEAD_BYTES = 256 * MIB
# A session's own threads are worth having only where it does real arithmetic.
_THREADED_OPERATORS = (
    "Conv",
    "MatMul",
    "Gemm",
    "LSTM",
    "GRU",
    "RNN",
    "Attention",
    "Einsum",
    "Tree",
)


class Step(NamedTuple):
    start: int
    stop: int
    threads: int
    resident: bool
    tiled: bool

    @property
    def key(self) -> tuple[int, int, int]:
        return self.start, self.stop, self.threads


class Loader:
    def __init__(self, program: Program, settings: Settings, profiler: Profiler | None) -> None:
        self.program, self._threads = program, settings.threads
        self._builder = StepBuilder(program, settings, profiler)
        self._loaded: dict[tuple[int, int, int], OrtStep | MatMul] = {}
        weights = {
            t.name: program.model.weight_of(t) for t in program.model.proto.graph.initializer
        }
        self._ranges: list[list[Range]] = []
        self._threaded = []
        for op in program.ops:
            used = filter(None, (weights.get(name) for node in op.nodes for name in g.reads(node)))
            ranges = [] if op.native else [(each.file, each.offset, each.length) for each in used]
            self._ranges.append([op.native.range] if isinstance(op.native, MatMul) else ranges)
            kinds = "" if op.native else " ".join(node.op_type for node in g.all_nodes(op.nodes))
            self._threaded.append(any(name in kinds for name in _THREADED_OPERATORS))

    def stages(self, plan: Plan) -> list[list[Step]]:
        cutting = plan.cutting
        spans = list(itertools.pairwise(cutting.step_starts.tolist()))
        resident = plan.resident.tolist()

        def step(index: int, tiled: bool) -> Step:
            start, stop = spans[index]
            threaded = plan.workers == 1 and any(self._threaded[start:stop])
            return Step(start, stop, self._threads if threaded else 1, resident[index], tiled)

        bounds = itertools.pairwise(cutting.stage_starts.tolist())
        return [
            [step(index, tiled) for index in range(*bound)]
            for bound, tiled in zip(bounds, cutting.tiled.tolist(), strict=True)
        ]

    def runner(self, step: Step) -> OrtStep | NativeOp:
        return self.program.ops[step.start].native or self._loaded[step.key]

    def load(self, step: Step, pool: _native.ThreadPool) -> None:
        native = self.program.ops[step.start].native
        if step.key in self._loaded:
            return
        if native is None:
            self._loaded[step.key] = self._builder.build(*step.key)
            if any(self._ranges[step.start : step.stop]):
                _native.trim_heap()
        elif isinstance(native, MatMul) and (step.resident or not step.tiled):
            native.kernel.hold(pool)
            self._loaded[step.key] = native

    def unload(self, steps: Iterable[Step]) -> None:
        self._unload([step.key for step in steps if step.key in self._loaded])

    def keep_only(self, stages: list[list[Step]]) -> None:
        wanted = {step.key for steps in stages for step in steps if step.resident}
        self._unload([key for key in self._loaded if key not in wanted])

    def _unload(self, keys: list[tuple[int, int, int]]) -> None:
        sessions = False
        for key in keys:
            runner = self._loaded.pop(key)
            if isinstance(runner, MatMul):
                runner.kernel.release()
            else:
                runner.session.close()
                sessions = True
        if sessions:
            _native.trim_heap()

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
