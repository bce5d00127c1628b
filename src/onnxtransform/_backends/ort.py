"""The resident backend: the whole model in an ONNX Runtime session."""

import functools
import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxtransform import _native
from onnxtransform._backends import footprint as fp
from onnxtransform._backends.backend import RUNTIME_BYTES, Job, peak_text, reserve_text
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.session import Session
from onnxtransform._backends.settings import Settings
from onnxtransform._backends.workers import Cancellation, for_each, interruptibly
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.byte_sizes import MIB, as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.report import Section
from onnxtransform._core.types import Array
from onnxtransform._model import graph as g
from onnxtransform._model.model import Model
from onnxtransform._model.shapes import ShapeInference

# A batch's tensors should stay in cache, but a large model must spread its weights over more rows.
_SMALLEST_BATCH_BYTES, _LARGEST_BATCH_BYTES = 2 * MIB, 32 * MIB
_DEVICE_BATCH_BYTES = 256 * MIB
# ONNX Runtime's arena rounds up and fragments, and operators take scratch memory.
_ARENA_FACTOR = 3
# Below this much memory traffic, starting a thread takes longer than the work.
_THREADED_BYTES = 2 * MIB
# A larger model is not loaded twice just to have both ways of using threads.
_TWO_SESSIONS_BYTES = 256 * MIB


@dataclass(frozen=True)
class _Needs:
    """What rows of one shape need."""

    weights: float
    loading: float
    live: Array
    traffic: Array
    exact: bool


class _Limits(NamedTuple):
    """On the size of a batch."""

    share: int
    room: float
    asked: int | None


class OrtBackend:
    name = "ort"

    def __init__(self, model: Model, settings: Settings, profiler: Profiler | None = None) -> None:
        self._model, self.settings, self._profiler = model, settings, profiler
        self._sessions: dict[int, Session] = {}
        self._loading = threading.Lock()
        # One call at a time has the threads and the memory. Tiny ones need neither.
        self._running = threading.Lock()
        self._loops = any(
            n.op_type in ("Loop", "Scan") for n in g.all_nodes(model.proto.graph.node)
        )
        inference = fp.shape_inference(model.proto, settings)
        self.needs = functools.lru_cache(256)(
            functools.partial(_needs, model, inference, settings.limit_given)
        )

    def least_memory(self, shape: BatchShape) -> float:
        needs = self.needs(shape)
        one_row = _ARENA_FACTOR * fp.at(needs.live, 1).max(initial=0)
        return float(RUNTIME_BYTES + max(needs.loading, needs.weights + one_row))

    def schedule(self, largest: BatchShape, rows: int, reserve: int, trial: bool) -> "OrtSchedule":
        settings, needs = self.settings, self.needs(largest)
        least = self.least_memory(largest) + reserve
        if settings.limit_given and least > settings.memory_limit:
            other = ", or backend='auto' to stream it" if settings.backend == "ort" else ""
            other = other if settings.cpu_only else ", or stream it on the CPU"
            raise MemoryLimitError(
                f"With ONNX Runtime the model needs about {format_bytes(least)}, but memory_limit "
                f"is {format_bytes(settings.memory_limit)}.{reserve_text(reserve)}",
                f"pass {as_limit(least)}{other}.",
            )
        room = max(settings.memory_limit, least) - RUNTIME_BYTES - needs.weights - reserve
        # Either workers share a single-threaded session, or one session has all the threads.
        one_row = _ARENA_FACTOR * fp.at(needs.live, 1).max(initial=1)
        may_share = settings.cpu_only and not settings.own_thread_counts and not self._profiler
        spare = room - needs.loading - (settings.threads + 1) * one_row
        if not may_share or needs.weights > _TWO_SESSIONS_BYTES or spare < 0:
            workers, threads = 1, settings.threads
        else:
            room = (room - needs.weights) / 2  # the other session may be loaded too
            runs = math.ceil(rows / (largest.fixed_rows or 1))
            tiny = fp.at(needs.traffic, 1) * runs < _THREADED_BYTES and not self._loops
            if tiny or trial or runs >= settings.threads:
                workers, threads = 0 if tiny else 1 if trial else settings.threads, 1
            else:
                workers, threads = 1, settings.threads
        sharing = max(workers, 1)
        limits = _Limits(
            math.ceil(rows / sharing),
            room / sharing / _ARENA_FACTOR,
            rows if trial else settings.batch_size,
        )
        return OrtSchedule(self, largest, workers, threads, limits)

    def run(self, jobs: Iterable[Job], workers: int, threads: int) -> None:
        if workers == 0:
            session = self._session(threads)
            for job in jobs:
                job.finish(session.run(job.feeds()))
            return

        def run_all(cancellation: Cancellation) -> None:
            def run_one(job: Job, _: int) -> None:
                cancellation.check()
                job.finish(session.run(job.feeds(), cancellation.run_options))

            for_each(jobs, run_one, workers)

        with self._running:
            session = self._session(threads)
            interruptibly(run_all)

    def _session(self, threads: int) -> Session:
        with self._loading:
            if threads not in self._sessions:
                model = self._model
                self._sessions[threads] = Session(
                    model.proto,
                    model.weights,
                    self.settings,
                    options={"intra_op_num_threads": threads},
                    borrow=self.settings.limit_given,
                    profiler=self._profiler,
                )
                if model.weights:
                    _native.trim_heap(sum(weight.nbytes for weight in model.weights.values()))
            return self._sessions[threads]

    def release(self) -> None:
        with self._running, self._loading:
            if self._profiler:
                for session in self._sessions.values():
                    session.close()
            self._sessions.clear()
        _native.trim_heap()


class OrtSchedule:
    def __init__(
        self, backend: OrtBackend, largest: BatchShape, workers: int, threads: int, limits: _Limits
    ) -> None:
        """No ``workers`` means that the calling thread does the little there is to do."""
        self._backend, self._largest = backend, largest
        self._workers, self._threads = workers, threads
        self.batch_rows = functools.cache(functools.partial(_batch_rows, backend, limits))

    def run(self, jobs: Iterable[Job]) -> None:
        self._backend.run(jobs, self._workers, self._threads)

    def sections(self) -> list[Section]:
        settings, needs = self._backend.settings, self._backend.needs(self._largest)
        batch = fp.at(needs.live, self.batch_rows(self._largest)).max(initial=0)
        running = needs.weights + _ARENA_FACTOR * batch * max(self._workers, 1)
        facts = [
            ("providers", ", ".join(provider.name for provider in settings.providers)),
            ("predicted peak", peak_text(RUNTIME_BYTES + max(needs.loading, running), needs.exact)),
        ]
        return [Section("ONNX Runtime", (), facts)]


def _batch_rows(backend: OrtBackend, limits: _Limits, shape: BatchShape) -> int:
    settings, needs = backend.settings, backend.needs(shape)
    ideal = min(max(needs.weights / 8, _SMALLEST_BATCH_BYTES), _LARGEST_BATCH_BYTES)
    wanted = fp.rows_within(needs.live, ideal if settings.cpu_only else _DEVICE_BATCH_BYTES)
    return max(
        min(limits.asked or wanted, limits.share, fp.rows_within(needs.live, limits.room)), 1
    )


def _needs(model: Model, inference: ShapeInference, borrow: bool, shape: BatchShape) -> _Needs:
    graph = model.proto.graph
    sizes, constants = fp.TensorSizes(inference, shape), fp.constant_values(graph)
    nodes = [node for node in graph.node if not constants.issuperset(g.writes(node))]
    inputs, outputs = [value.name for value in graph.input], {value.name for value in graph.output}
    lives = fp.lifetimes([(g.reads(n), g.writes(n)) for n in nodes], inputs, outputs)
    live = lives.during(sizes.amounts(lives.names))
    computed = [*inputs, *(name for node in nodes for name in g.writes(node))]
    held, loading, largest = fp.session_bytes(graph.node, constants, sizes)
    stored = sizes.total(g.constant_names(graph))[0] + model.proto.ByteSize()
    return _Needs(
        weights=held,
        loading=held + loading + 2 * largest + (0 if borrow else stored),
        live=np.vstack([live, sizes.total(inputs)]),
        traffic=sizes.total(computed) + np.array([0, stored / 16]),
        exact=sizes.known(computed),
    )
