"""The streaming backend's face: plans for row shapes, and one call at a time."""

import itertools
import math
import threading
from collections import Counter
from collections.abc import Iterable

import numpy as np

from onnxtransform._backends import footprint as fp
from onnxtransform._backends.backend import RUNTIME_BYTES, Job, peak_text, reserve_text
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.stream import planner
from onnxtransform._backends.stream.costs import Costs, measure
from onnxtransform._backends.stream.loader import Loader
from onnxtransform._backends.stream.program import Op, Program
from onnxtransform._backends.stream.waves import WaveRunner
from onnxtransform._backends.workers import Cancellation, interruptibly
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.report import Section
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model

_MOST_SHAPES = 32
# The graph is held as parsed, as rewritten, and as the planner's tables.
_GRAPH_FACTOR, _NODE_BYTES = 4, 8192


class StreamBackend:
    name = "stream"

    def __init__(self, model: Model, settings: Settings, profiler: Profiler | None = None) -> None:
        self._model, self.settings, self._profiler = model, settings, profiler
        self._inference = fp.shape_inference(model.proto, settings)
        nodes = len(model.proto.graph.node)
        graph_bytes = _GRAPH_FACTOR * model.proto.ByteSize() + _NODE_BYTES * nodes
        self.own_bytes: float = RUNTIME_BYTES + graph_bytes
        self._costs: dict[BatchShape, Costs] = {}
        self._planning, self._running = threading.Lock(), threading.Lock()
        self._loader: Loader | None = None

    @property
    def program(self) -> Program:
        assert self._loader, "the program is made with the first costs"
        return self._loader.program

    def costs(self, shape: BatchShape) -> Costs:
        with self._planning:
            if shape not in self._costs:
                sizes = fp.TensorSizes(self._inference, shape)
                if self._loader is None:
                    self._loader = Loader(
                        Program(self._model, self._inference.sizes(self._general(shape))),
                        self.settings,
                        self._profiler,
                    )
                if len(self._costs) >= _MOST_SHAPES:
                    self._costs.clear()
                self._costs[shape] = measure(self.program, sizes, self.settings.activations)
            return self._costs[shape]

    def _general(self, shape: BatchShape) -> dict[str, tuple[int, ...]]:
        """Input shapes on which to match operators for all shapes: a size of 1 would broadcast."""
        shapes = shape.at(shape.fixed_rows or 2)
        for value in self._model.proto.graph.input:
            dims = value.type.tensor_type.shape.dim
            if len(dims) == len(sizes := shapes.get(value.name, ())) > 0:
                free = [not dimension.HasField("dim_value") for dimension in dims]
                shapes[value.name] = tuple(
                    max(n, 2) if f else n for n, f in zip(sizes, free, strict=True)
                )
        return shapes

    def least_memory(self, shape: BatchShape) -> float:
        costs = self.costs(shape)
        return (
            self.own_bytes
            + planner.tightest(costs, planner.cuttings(costs), self.settings.threads)[0]
        )

    def schedule(
        self, largest: BatchShape, rows: int, reserve: int, trial: bool
    ) -> "StreamSchedule":
        settings, costs = self.settings, self.costs(largest)
        options = planner.cuttings(costs)
        request = planner.Request(
            budget=settings.memory_limit - self.own_bytes - reserve,
            rows=1 if trial and largest.fixed_rows else math.ceil(rows / (largest.fixed_rows or 1)),
            threads=settings.threads,
            most_workers=1 if self._profiler else settings.threads,
            batch_size=1 if largest.fixed_rows else settings.batch_size,
            cache=settings.cache,
        )
        make = planner.make_trial_plan if trial else planner.make_plan
        if plan := make(costs, options, request):
            return StreamSchedule(self, largest, request, plan)
        least, culprit = planner.tightest(costs, options, settings.threads)
        op = self.program.ops[culprit]
        part = g.describe_node(op.nodes[-1]) if op.nodes else f"tensor {op.outputs[0]!r}"
        shapes = ", ".join(f"{each.name!r} of shape {each.row}" for each in largest.inputs)
        least += self.own_bytes + reserve
        raise MemoryLimitError(
            f"One row ({shapes}) needs {format_bytes(least)}, but the memory limit is "
            f"{format_bytes(settings.memory_limit)}. The runtime itself takes "
            f"{format_bytes(self.own_bytes)}, and the largest part that cannot be cut is the "
            f"{part}.{reserve_text(reserve)}",
            f"pass {as_limit(least + 1)} or more.",
        )

    def run(self, plan: planner.Plan, jobs: Iterable[Job]) -> None:
        def run_waves(cancellation: Cancellation) -> None:
            assert self._loader
            WaveRunner(self._loader, plan, self.settings, cancellation, self._profiler).run(jobs)

        with self._running:
            try:
                interruptibly(run_waves)
            finally:
                if self._loader and not self.settings.cache:
                    self._loader.memory.allow(0)

    def release(self) -> None:
        with self._running:
            if self._loader:
                self._loader.keep_only([])
                self._loader.memory.allow(0)


class StreamSchedule:
    def __init__(
        self,
        backend: StreamBackend,
        largest: BatchShape,
        request: planner.Request,
        plan: planner.Plan,
    ) -> None:
        self._backend, self._largest, self._request, self._plan = backend, largest, request, plan

    def batch_rows(self, shape: BatchShape) -> int:
        if shape == self._largest:
            return self._plan.batch_rows
        return planner.rows_that_fit(self._plan, self._backend.costs(shape), self._request)

    def run(self, jobs: Iterable[Job]) -> None:
        self._backend.run(self._plan, jobs)

    def sections(self) -> list[Section]:
        backend, plan, cutting = self._backend, self._plan, self._plan.cutting
        costs = backend.costs(self._largest)
        facts = [
            ("wave", f"{plan.wave_batches} batches, {plan.workers} at a time"),
            ("kept loaded", format_bytes(cutting.held[plan.resident].sum())),
            ("predicted peak", peak_text(backend.own_bytes + plan.stage_bytes.max(), costs.exact)),
        ]
        kept = cutting.per_stage(plan.resident | (cutting.held == 0), np.logical_and)
        stages = [
            (
                index + 1,
                _summary(backend.program.ops[start:stop]),
                format_bytes(costs.stored[start:stop].sum()),
                "kept" if kept[index] else "in tiles" if cutting.tiled[index] else "each wave",
                format_bytes(backend.own_bytes + plan.stage_bytes[index]),
            )
            for index, (start, stop) in enumerate(itertools.pairwise(cutting.stage_ops))
        ]
        header = ("stage", "operators", "weights", "loaded", "peak")
        return [Section("Streaming", (), facts), Section("Stages", header, stages)]


def _summary(ops: list[Op]) -> str:
    counts = Counter(f"native {op.native.name}" if op.native else "in ORT" for op in ops)
    return ", ".join(f"{count} {kind}" for kind, count in counts.items())
