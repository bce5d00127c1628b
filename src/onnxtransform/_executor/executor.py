"""Lower, plan and run one model. Resident and streamed runs differ only in their plans."""

import functools
import math
import threading
from collections.abc import Iterable

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import OnnxTransformError, listing
from onnxtransform._executor import messages
from onnxtransform._executor.settings import Settings
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.ensembles import check_ensembles
from onnxtransform._graph.graph import Graph
from onnxtransform._lowering.program import lower
from onnxtransform._lowering.rules import RULES
from onnxtransform._ort.session import OrtSettings
from onnxtransform._ort.session_options import thread_counts
from onnxtransform._ort.types import node_output_types
from onnxtransform._runtime.costs import CostTable
from onnxtransform._runtime.job import Job
from onnxtransform._runtime.plan import DoesNotFit, Plan, Request
from onnxtransform._runtime.planner import Planner
from onnxtransform._runtime.profiler import Profiler
from onnxtransform._runtime.resident import Residence, plan_resident
from onnxtransform._runtime.runner import Runner
from onnxtransform._runtime.step import Program

_LIBRARY_BYTES = 28 * MIB
"""What ONNX Runtime and onnx add to a process on first use: their code and operator tables."""
# A graph is held as parsed, and as nodes with their shapes. To stream it, its types are inferred on
# a copy, and the planner keeps tables for each way to cut it.
_GRAPH_FACTOR, _NODE_BYTES = {False: 1, True: 4}, {False: 2048, True: 7168}
# Using our weight buffers in place halves the time to load a session, and lowers its peak. It also
# keeps most weights in memory twice, so a larger model does it only where a limit calls for it.
_IN_PLACE_BYTES = 256 * MIB
_MOST_PLANS = 64
_NO_RESERVE = Reserve()


def analyse(graph: Graph, settings: OrtSettings) -> Analysis:
    """An analysis that asks ONNX Runtime about its own operators and about custom ones."""
    return Analysis(graph, functools.partial(node_output_types, settings))


class Executor:
    """Any number of threads may share one.

    Under ``backend="auto"``, plans are resident until rows come that do not fit beside the whole
    model. From then on all plans are streamed, since going back and forth would reload the model.
    """

    def __init__(
        self, analysis: Analysis, settings: Settings, profiler: Profiler | None = None
    ) -> None:
        if settings.backend == "stream" and not settings.ort.cpu_only:
            names = listing(provider.name for provider in settings.ort.providers)
            raise OnnxTransformError(
                f"The streaming backend runs on the CPU only, but providers is {names}.",
                "pass backend='ort', or leave providers unset.",
            )
        self._analysis, self._settings, self._profiling = analysis, settings, profiler is not None
        self._runner = Runner(settings.prefetch, settings.activations, profiler)
        self._streams = settings.backend == "stream"
        self._may_lower = settings.backend != "ort" and settings.ort.cpu_only
        self._programs: dict[bool, Program] = {}
        self._plans: dict[tuple[BatchShape, int, int, bool], Plan] = {}
        self._batch_rows: dict[tuple[Plan, BatchShape], int] = {}
        self._trial_bytes = 0.0
        self._planning = threading.Lock()
        self.run_inline = self._runner.run_inline

    @property
    def backend(self) -> str:
        return "stream" if self._streams else "ort"

    def plan(
        self, largest: BatchShape, rows: int, reserve: Reserve = _NO_RESERVE, trial: bool = False
    ) -> Plan:
        """A plan for so many rows, none larger than ``largest``, beside the ``reserve``.

        Raises MemoryLimitError if not even one row fits.
        """
        unit = 1 << max(rows.bit_length() - 5, 0)  # tables of nearly one length share a plan
        key = largest, -(-rows // unit) * unit, reserve.nbytes, trial
        if plan := self._plans.get(key):
            return plan
        with self._planning:
            if len(self._plans) >= _MOST_PLANS:
                self._plans, self._batch_rows = {}, {}
            plan = self._plans.get(key) or self._new_plan(largest, key[1], reserve, trial)
            self._plans[key], self._batch_rows[plan, largest] = plan, plan.batch_rows
            if trial:
                self._trial_bytes = self.peak_bytes(plan, reserve.nbytes)
            return plan

    def batch_rows(self, plan: Plan, shape: BatchShape) -> int:
        """How many rows of this shape, which is at most the one planned for, a batch may hold."""
        if (rows := self._batch_rows.get((plan, shape))) is None:
            rows = self._batch_rows[plan, shape] = plan.rows_for(self._analysis.sizes(shape))
        return rows

    def run(self, plan: Plan, jobs: Iterable[Job]) -> None:
        self._runner.run(plan, jobs)

    def release(self) -> None:
        """Free all sessions and weights. They are loaded again when they are needed."""
        self._runner.release()

    def own_bytes(self, streamed: bool) -> float:
        """What the process takes whatever the plan."""
        nodes, graph_bytes = len(self._analysis.graph.nodes), self._graph_bytes
        return (
            _LIBRARY_BYTES + _GRAPH_FACTOR[streamed] * graph_bytes + _NODE_BYTES[streamed] * nodes
        )

    def peak_bytes(self, plan: Plan, reserve: int = 0) -> float:
        """The most that the process adds under this plan, or did while ``fit`` tried the model."""
        return max(self.own_bytes(not plan.resident) + plan.peak_bytes + reserve, self._trial_bytes)

    @functools.cached_property
    def _graph_bytes(self) -> int:
        return int(self._analysis.graph.model.proto.ByteSize())

    def _new_plan(self, largest: BatchShape, rows: int, reserve: Reserve, trial: bool) -> Plan:
        settings, resident_need = self._settings, math.inf
        request = functools.partial(self._request, largest, rows, reserve.nbytes, trial)
        if not self._streams:
            residence = Residence(self._costs(largest, streamed=False), settings.threads)
            resident_need = self.own_bytes(False) + residence.least_bytes + reserve.nbytes
            if resident_need <= settings.memory_limit:
                return plan_resident(residence, request(streamed=False))
        if self._may_lower:
            planner = Planner(self._costs(largest, streamed=True), settings.activations)
            try:
                plan = planner.plan(request(streamed=True))
            except DoesNotFit as shortage:
                own = self.own_bytes(True)
                if own + shortage.least_bytes + reserve.nbytes < resident_need:
                    raise messages.cannot_stream(
                        settings, largest, shortage, own, reserve
                    ) from None
            else:
                if not self._streams:
                    self._streams, self._plans = True, {}
                return plan
        if settings.limit_given:
            raise messages.cannot_stay_resident(
                settings, resident_need, residence.largest_part(), reserve
            )
        return plan_resident(
            residence, request(streamed=False)
        )  # the default limit is only a guide

    def _costs(self, shape: BatchShape, streamed: bool) -> CostTable:
        if streamed not in self._programs:
            check_ensembles(self._analysis, shape)
            rules = [r for r in RULES if self._may_lower and (streamed or r.saves == "time")]
            size = self._analysis.graph.model.files.size
            in_place = streamed or self._settings.limit_given or size <= _IN_PLACE_BYTES
            self._programs[streamed] = lower(
                self._analysis, shape, rules, self._settings.ort, in_place
            )
        return CostTable(self._programs[streamed], self._analysis.sizes(shape))

    def _request(
        self, shape: BatchShape, rows: int, reserve: int, trial: bool, streamed: bool
    ) -> Request:
        settings, ort, fixed = self._settings, self._settings.ort, shape.fixed_rows
        own_threads = not streamed and bool(thread_counts(ort.options))
        return Request(
            budget=settings.memory_limit - self.own_bytes(streamed) - reserve,
            rows=1 if trial and fixed else math.ceil(rows / (fixed or 1)),
            threads=settings.threads,
            batch_size=1 if fixed else settings.batch_size,
            one_at_a_time=self._profiling or own_threads or not ort.cpu_only,
            trial=trial,
            on_device=not ort.cpu_only,
            cache=settings.cache,
            activations=settings.activations,
        )
