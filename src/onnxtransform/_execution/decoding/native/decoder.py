"""A decoder on the native layers: its plans, and the weights that it keeps between sessions."""

import contextlib
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from onnxtransform import _native
from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import as_limit, format_bytes
from onnxtransform._core.errors import MemoryLimitError, counted
from onnxtransform._execution.decoding.decoder import DecodingFacts, Demand, Session
from onnxtransform._execution.decoding.native.footprint import SessionPlan
from onnxtransform._execution.decoding.native.pages import floats
from onnxtransform._execution.decoding.native.passes import Loaded
from onnxtransform._execution.decoding.native.planning import Planner, held_bytes
from onnxtransform._execution.decoding.native.programs import Programs
from onnxtransform._execution.decoding.native.read_ahead import ranges_of
from onnxtransform._execution.decoding.native.session import NativeSession
from onnxtransform._execution.plan_facts import OperatorGroup
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.scheduler.memory import Memory
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.transformer.decoding_program import DecodingProgram
from onnxtransform._execution.transformer.layout import Layout
from onnxtransform._execution.transformer.timing import OPERATORS
from onnxtransform._graph.graph import Graph


class NativeDecoder:
    shares_prefixes = True

    def __init__(
        self,
        program: DecodingProgram,
        runtime: Runtime,
        graphs: Sequence[Graph],
        uses_ort: bool = False,
        kernels: str | None = None,
    ) -> None:
        """``uses_ort`` tells whether ONNX Runtime was started, such as to infer a type."""
        self._programs, self._tenant = Programs(program), runtime.tenant(graphs)
        self._kernel_set = kernels or _native.kernel_sets()[0]
        self._unheld = [each.kernel(self._kernel_set) for each in self._programs.linears]
        self._own_bytes = self._tenant.own_bytes(uses_ort) + program.constant_bytes
        self._loaded: Loaded | None = None
        self.vocabulary = program.logits.width

    def plan(self, demand: Demand, reserve: Reserve) -> DecodingFacts:
        plan, programs = self._plan(demand, reserve), self._programs
        streams = (
            len(plan.held) < len(programs.linears) or self._tenant.settings.backend == "stream"
        )
        kinds = Counter(OPERATORS.get(m.kind) for one in programs.layouts for m in one.computed)
        inside = tuple((name, kinds[name]) for name in ("MatMul", "Attention"))
        return DecodingFacts(
            backend="stream" if streams else "ort",
            peak_bytes=self._peak_bytes(plan, reserve),
            live_rows=plan.live_rows,
            pass_tokens=plan.pass_tokens,
            weight_bytes=sum(each.held_bytes for each in self._unheld),
            kept_bytes=sum(self._unheld[each].held_bytes for each in plan.held),
            cache_bytes=plan.cache_bytes,
            operators={OperatorGroup("Layers", inside=inside): 1},
            kernels=self._kernel_set,
        )

    @contextlib.contextmanager
    def session(self, demand: Demand, reserve: Reserve) -> Iterator[Session]:
        plan, tenant = self._plan(demand, reserve), self._tenant
        with tenant.turn(self._peak_bytes(plan, reserve), plan.held_bytes, self._vacate):
            work = Workspace(Memory(), tenant.settings.threads, None, tenant.profiler)
            if not self._loaded or self._loaded.held != plan.held:
                self._vacate()
                self._loaded = self._load(plan, work)
            session = NativeSession(self._programs, self._loaded, plan, demand, work)
            try:
                yield session
            except BaseException as error:
                _clear_frames(error)
                raise
            finally:
                # A traceback may keep the session, but must keep neither its pages nor its threads.
                vars(session).clear()
                vars(work).clear()

    def _vacate(self) -> None:
        self._loaded = None
        _native.trim_heap()

    def _peak_bytes(self, plan: SessionPlan, reserve: Reserve) -> int:
        return round(self._own_bytes + reserve.nbytes + plan.nbytes + plan.held_bytes)

    def _plan(self, demand: Demand, reserve: Reserve) -> SessionPlan:
        settings = self._tenant.settings
        planner = Planner(self._programs, self._unheld, settings, demand)
        budget = settings.memory_limit - self._own_bytes - reserve.nbytes
        plan = planner.plan(budget)
        peak = self._peak_bytes(plan, reserve)
        # The default limit is only a guide.
        if peak > settings.memory_limit and settings.limit_given:
            raise MemoryLimitError(
                f"One row of {counted(demand.shared_tokens + demand.tokens, 'token')} needs "
                f"{format_bytes(peak)}, but the memory limit is "
                f"{format_bytes(settings.memory_limit)}. The runtime itself takes "
                f"{format_bytes(self._own_bytes)}, and the row's keys and values "
                f"{format_bytes(plan.cache_bytes)}." + reserve.reason,
                "pass " + as_limit(peak / (1 - reserve.share) + 1) + " or more.",
                column=reserve.column,
            )
        return plan

    def _load(self, plan: SessionPlan, work: Workspace) -> Loaded:
        """The held weights lie in one buffer, in the order of their use."""
        programs, kernels = self._programs, list(self._unheld)
        memory = floats(plan.held_bytes // 4)
        for number in plan.held:
            kernel = kernels[number] = programs.linears[number].kernel(self._kernel_set)
            buffer, memory = np.split(memory, [held_bytes(kernel) // 4])
            kernel.hold(buffer, work.pool)
        of_linear = dict(zip(programs.linears, kernels, strict=True))

        def native(layout: Layout) -> _native.TokenProgram:
            own = [of_linear[each] for each in layout.linears]
            return _native.TokenProgram(layout.instructions(), own, layout.floats, self._kernel_set)

        held, of_pass = set(plan.held), programs.linears[: programs.pass_linears]
        streamed = (each for number, each in enumerate(of_pass) if number not in held)
        return Loaded(
            plan.held,
            native(programs.trunk),
            native(programs.head),
            native(programs.encoder.layout) if programs.encoder else None,
            of_linear[programs.head.linears[0]] if programs.is_projection else None,
            ranges_of(streamed) if self._tenant.settings.prefetch else (),
        )


def _clear_frames(error: BaseException | None) -> None:
    """A notebook keeps the last error, and the frames of a pass refer to all of its memory."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__ if error.__suppress_context__ else None
