"""Generate through a graph's own inputs for keys and values, on ONNX Runtime."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import format_bytes, parse_bytes
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.message import Fix, Words, fix, parts_of
from onnxtransform._core.types import FLOAT32
from onnxtransform._execution.decoding.decoder import DecodingFacts, Demand, Session
from onnxtransform._execution.decoding.ort_programs import one_row, program_of
from onnxtransform._execution.decoding.ort_session import OrtSession, cache_bytes
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.not_native import NotNative
from onnxtransform._execution.ort.session import RUNTIME_VERSION
from onnxtransform._execution.plan_facts import OperatorGroup, kept_bytes, stage_facts
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.scheduler.job import Job
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._graph.decoder_signature import Part, Signature

_ROWS_FOR_A_THREAD, _MOST_STREAMED_ROWS = 4, 32
_CACHE_SHARE = 1 / 3
"""The caches of several rows take at most this much of what the caller leaves of the limit."""
_NO_LIMIT = 2**56


class _Planned(NamedTuple):
    plans: list[Plan]
    """There is one for each part of the signature."""
    rows: int
    places: int
    """So many sequences may be open."""
    cache_bytes: int
    reserved_bytes: int


class OrtDecoder:
    """On the CPU its plans are all streamed ones, which keep loaded as much as fits."""

    shares_prefixes = False

    def __init__(
        self, signature: Signature, runtime: Runtime, not_native: NotNative | None = None
    ) -> None:
        first, step = (
            each and each.keeping_logits(1) for each in (signature.first, signature.step)
        )
        self._signature = replace(signature, first=first, step=step)
        self._runtime, self._not_native = runtime, not_native
        self.vocabulary = signature.vocabulary
        settings = runtime.settings
        self._streams = settings.backend != "ort" and settings.ort.cpu_only
        if settings.ort.cpu_only:
            # Unlike a resident plan, a streamed one runs a large model's rows side by side.
            settings = replace(settings, backend="stream", activations=None)
        elif settings.backend == "auto":
            settings = replace(settings, backend="ort")
        if not self._streams:
            limit = settings.memory_limit if settings.limit_given else _NO_LIMIT
            settings = replace(settings, memory_limit=limit, cache=True)
        self._settings, self._turn = settings, threading.RLock()

    @functools.cached_property
    def _executors(self) -> list[Executor]:
        signature, settings = self._signature, self._settings
        programs = [program_of(signature, p, settings, self._streams) for p in signature.parts]
        return self._runtime.executors_of(programs, settings)

    def plan(self, demand: Demand, reserve: Reserve) -> DecodingFacts:
        with self._turn:
            plans, rows, _, caches, reserved = self._planned(demand, reserve)
        stages = [stage for plan in plans for stage in stage_facts(plan, 0)]
        operators = sum((Counter(each.operators) for each in stages), Counter[OperatorGroup]())
        weights = self._signature.start.graph.model.files.size
        is_kept = all(each.loaded == "kept" for each in stages)
        peak = max(e.peak_bytes(p, reserved) for e, p in zip(self._executors, plans, strict=True))
        kernels = f"{'segments' if self._streams else 'whole'}, ONNX Runtime {RUNTIME_VERSION}"
        return DecodingFacts(
            backend="ort" if is_kept and self._runtime.settings.backend != "stream" else "stream",
            peak_bytes=round(peak),
            live_rows=rows,
            pass_tokens=None,
            weight_bytes=weights,
            kept_bytes=weights if is_kept else min(sum(map(kept_bytes, plans)), weights),
            cache_bytes=caches,
            operators=dict(operators),
            kernels=kernels,
            not_native=self._not_native,
        )

    @contextlib.contextmanager
    def session(self, demand: Demand, reserve: Reserve) -> Iterator[Session]:
        with self._turn:
            plans, _, places, caches, _ = self._planned(demand, reserve)
            parts = map(id, self._signature.parts)
            ready = dict(zip(parts, zip(self._executors, plans, strict=True), strict=True))

            def run(part: Part, jobs: Iterable[Job]) -> None:
                executor, plan = ready[id(part)]
                executor.run(plan, jobs)

            session = OrtSession(self._signature, run, places, caches)
            try:
                yield session
            finally:
                session.release()

    def _planned(self, demand: Demand, reserve: Reserve) -> _Planned:
        signature, settings = self._signature, self._settings
        tokens = max(demand.shared_tokens + demand.tokens + demand.branches, 2)
        states = signature.states_for(demand.source_length)
        caches = sum(cache_bytes(signature, tokens, states).values())
        place = caches + demand.logits * self.vocabulary * FLOAT32.itemsize
        shapes = [
            self._largest(each, tokens, demand.source_length, states) for each in signature.parts
        ]
        reason: Words = f" The keys and values of {tokens} tokens take {format_bytes(caches)}."
        if not self._streams and settings.ort.cpu_only:
            reason += " With " + fix(backend="auto") + " the weights could stream."
        for_a_row = 1 + bool(demand.branches)
        room = _CACHE_SHARE * (settings.memory_limit - reserve.nbytes)
        fitting = int(room // (for_a_row * place + demand.row_bytes))
        rows = max(min(demand.rows, self._most_rows, fitting), 1)
        while True:
            places = for_a_row * rows + bool(demand.shared_tokens)
            held = places * place
            total = Reserve.total(reserve, Reserve(held + rows * demand.row_bytes, reason))
            pairs = list(zip(self._executors, shapes, strict=True))
            plans, errors = [], []
            for executor, shape in pairs:
                try:
                    plans.append(executor.plan(shape, rows, total))
                except MemoryLimitError as error:
                    errors.append(error)
            if not errors:
                return _Planned(plans, rows, places, held, total.nbytes)
            if rows == 1:
                raise max(errors, key=_needed)
            rows //= 2

    @property
    def _most_rows(self) -> int:
        """More live rows only pay where they share the reading of weights."""
        settings, size = self._settings, self._signature.start.graph.model.files.size
        is_tight = self._streams and 2 * size > settings.memory_limit
        return max(_ROWS_FOR_A_THREAD * settings.threads, _MOST_STREAMED_ROWS * is_tight)

    def _largest(self, part: Part, tokens: int, source_length: int, states: int) -> BatchShape:
        """A prompt of all the tokens takes more than any step that follows a shorter one."""
        signature = self._signature
        if part is signature.encoder:
            return one_row(signature, part, source_length)
        past = tokens - 1 if signature.runs_by_token(part) else 0
        return one_row(signature, part, tokens - past, past, states)


def _needed(error: MemoryLimitError) -> int:
    """Give the limit that the error names."""
    return parse_bytes(next(each.value for each in parts_of(error.hint) if isinstance(each, Fix)))
