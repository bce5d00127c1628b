"""Lower, plan and run one model. Resident and streamed runs differ only in their plans."""

import functools
import math
import threading
from collections.abc import Iterable, Iterator

from onnxtransform import _native
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import OnnxTransformError, listing
from onnxtransform._execution import messages
from onnxtransform._execution.lowering import lower
from onnxtransform._execution.ort.session import OrtSettings
from onnxtransform._execution.ort.session_options import thread_counts
from onnxtransform._execution.ort.types import node_output_types
from onnxtransform._execution.rule_list import RULES
from onnxtransform._execution.rules.rule import Rule
from onnxtransform._execution.scheduler.costs import CostTable
from onnxtransform._execution.scheduler.job import Job
from onnxtransform._execution.scheduler.plan import DoesNotFit, Plan, Request
from onnxtransform._execution.scheduler.planner import Planner
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.scheduler.resident import Residence, plan_resident
from onnxtransform._execution.scheduler.runner import Runner
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.transformer.patterns.layers import Found, find_layers
from onnxtransform._execution.transformer.step import Layers
from onnxtransform._execution.trees.category_table import building_bytes
from onnxtransform._execution.trees.elements import LOOKUPS
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.ensembles import check_ensembles
from onnxtransform._graph.graph import Graph

# What onnx, and ONNX Runtime with it, add to a process on first use: code and operator tables.
_LIBRARY_BYTES = {False: 12 * MIB, True: 28 * MIB}
LEAST_OWN_BYTES = _LIBRARY_BYTES[False]
# Resident layers were measured to take 4 to 14 MiB more than their step counts.
_RESIDENT_LAYERS_BYTES = 16 * MIB
# A graph is held as parsed, and as nodes with their shapes. To stream it, its types are inferred on
# a copy, and the planner keeps tables for each way to cut it.
_GRAPH_FACTOR, _NODE_BYTES = {False: 1, True: 4}, {False: 2048, True: 7168}
# Using our weight buffers in place halves the time to load a session, and lowers its peak. It also
# keeps most weights in memory twice, so a larger model does it only where a limit calls for it.
_IN_PLACE_BYTES = 256 * MIB
# Category tables that take more of the limit to compute are only tried for a resident plan.
_SMALL_TABLES_SHARE = 1 / 16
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
        self._analysis, self._settings, self.profiles = analysis, settings, profiler is not None
        self._runner = Runner(settings.prefetch, settings.activations, profiler)
        self._streams = settings.backend == "stream"
        self._may_lower = settings.backend != "ort" and settings.ort.cpu_only
        self._programs: dict[tuple[bool, bool], Program] = {}
        self._layers: Found | None = None
        self._plans: dict[tuple[BatchShape, int, int, bool], Plan] = {}
        self._batch_rows: dict[tuple[Plan, BatchShape], int] = {}
        self._trial_bytes = self._lowering_bytes = 0.0
        self._tables_fit = True
        self._last_run: Plan | None = None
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

    def make_room(self, shape: BatchShape, reserve: Reserve) -> None:
        """For a reserve that is taken before its rows are planned. Raises MemoryLimitError."""
        self.plan(shape, 1, reserve)
        if (plan := self._last_run) is not None:
            loaded = self.own_bytes(plan.program, not plan.resident) + plan.peak_bytes
            if loaded + reserve.nbytes > self._settings.memory_limit:
                self.release()

    def run(self, plan: Plan, jobs: Iterable[Job]) -> None:
        self._last_run = plan
        with self._analysis.graph.model.files.in_use():
            self._runner.run(plan, jobs)

    def release(self) -> None:
        """Free all sessions and weights. They are loaded again when they are needed."""
        self._runner.release()
        self._last_run = None

    def scales_rows_apart(self, shape: BatchShape) -> bool:
        """Whether all dynamic quantization is ours, which takes a scale for each row."""
        step, graph = self._found_layers(shape).step, self._analysis.graph
        whole = (
            step
            and set(step.outputs) == set(graph.outputs)
            and graph.inputs.keys() >= set(step.inputs)
        )
        return bool(step and whole and step.separates_rows)

    def own_bytes(self, program: Program, streamed: bool) -> float:
        """What the process takes, however the program is planned."""
        nodes, graph_bytes = len(self._analysis.graph.nodes), self._graph_bytes
        started = program.uses_ort or self._analysis.asked_runtime
        has_layers = not (streamed or started) and any(isinstance(s, Layers) for s in program.steps)
        return (
            _LIBRARY_BYTES[started]
            + _RESIDENT_LAYERS_BYTES * has_layers
            + _GRAPH_FACTOR[streamed] * graph_bytes
            + _NODE_BYTES[streamed] * nodes
        )

    def peak_bytes(self, plan: Plan, reserve: int = 0) -> float:
        """The most that the process adds under this plan, or did while ``fit`` tried the model."""
        return max(
            self.own_bytes(plan.program, not plan.resident) + plan.peak_bytes + reserve,
            self._trial_bytes,
            self._lowering_bytes + reserve,
        )

    @functools.cached_property
    def _graph_bytes(self) -> int:
        return int(self._analysis.graph.model.proto.ByteSize())

    def _new_plan(self, largest: BatchShape, rows: int, reserve: Reserve, trial: bool) -> Plan:
        settings, graph, resident_need = self._settings, self._analysis.graph, math.inf
        request = functools.partial(self._request, largest, rows, reserve.nbytes, trial)
        if not self._streams:
            residence, resident_need = self._residence(largest, reserve.nbytes)
            whole = residence.table.program
            if resident_need <= settings.memory_limit:
                return plan_resident(residence, request(whole, streamed=False))
        shortages = []
        for table in self._streamed_costs(largest):
            try:
                plan = Planner(table, settings.activations).plan(
                    request(table.program, streamed=True)
                )
            except DoesNotFit as shortage:
                shortages.append((shortage, self.own_bytes(table.program, True)))
                continue
            if not self._streams:
                self._streams, self._plans = True, {}
            return plan
        if shortages:
            least, own = min(shortages, key=lambda each: each[0].least_bytes + each[1])
            if own + least.least_bytes + reserve.nbytes < resident_need:
                raise messages.cannot_stream(settings, graph, largest, least, own, reserve)
        if settings.limit_given:
            raise messages.cannot_stay_resident(
                settings, graph, resident_need, residence.largest_part(), reserve
            )
        # The default limit is only a guide.
        return plan_resident(residence, request(whole, streamed=False))

    def _residence(self, shape: BatchShape, reserve: int) -> tuple[Residence, float]:
        """Also the least that it needs. Large category tables are dropped if they do not fit."""
        limit = self._settings.memory_limit
        if not self._programs:
            self._tables_fit = self._bytes_with_tables + reserve <= limit
        while True:
            residence = Residence(self._costs(shape, streamed=False), self._settings.threads)
            need = self.own_bytes(residence.table.program, False) + residence.least_bytes + reserve
            if need <= limit or not self._tables_fit or self._has_small_tables:
                return residence, need
            del residence
            self.release()
            self._tables_fit, self._programs, self._plans, self._batch_rows = False, {}, {}, {}

    @functools.cached_property
    def _table_bytes(self) -> int:
        return building_bytes(self._analysis.graph)

    @property
    def _bytes_with_tables(self) -> int:
        return _LIBRARY_BYTES[True] + self._graph_bytes + self._table_bytes

    @property
    def _has_small_tables(self) -> bool:
        return self._table_bytes <= _SMALL_TABLES_SHARE * self._settings.memory_limit

    def _rules(self, streamed: bool) -> list[Rule]:
        """Without their lookups, the rules compute no tables, and leave encoders to a session."""
        rules = [r for r in RULES if self._may_lower and (streamed or r.saves == "time")]
        if self._has_small_tables or (self._tables_fit and not streamed):
            if rules and self._table_bytes > MIB:
                self._lowering_bytes = self._bytes_with_tables
            return rules
        return [
            each._replace(forms={op: form for op, form in each.forms.items() if op not in LOOKUPS})
            for each in rules
        ]

    def _found_layers(self, shape: BatchShape) -> Found:
        if self._layers is None:
            self._layers = find_layers(self._analysis, shape) if self._may_lower else Found()
        return self._layers

    def _streamed_costs(self, shape: BatchShape) -> Iterator[CostTable]:
        """A row that is too long for one step of all layers may fit with a step for each node."""
        if self._may_lower:
            yield self._costs(shape, streamed=True)
            if (step := self._found_layers(shape).step) and not step.separates_rows:
                yield self._costs(shape, streamed=True, with_layers=False)

    def _costs(self, shape: BatchShape, streamed: bool, with_layers: bool = True) -> CostTable:
        if (key := (streamed, with_layers)) not in self._programs:
            check_ensembles(self._analysis, shape)
            layers = self._found_layers(shape)
            if layers.step and not with_layers:
                layers = Found(None, "a row is too long for all its layers to run at once")
            elif layers.step and not streamed and not layers.step.beats_ort:
                layers = Found()
            rules, size = self._rules(streamed), self._analysis.graph.model.files.size
            in_place = streamed or self._settings.limit_given or size <= _IN_PLACE_BYTES
            self._programs[key] = lower(
                self._analysis, shape, rules, self._settings.ort, in_place, layers
            )
            if self._table_bytes > MIB:
                _native.trim_heap(self._table_bytes)
        return CostTable(self._programs[key], self._analysis.sizes(shape))

    def _request(
        self,
        shape: BatchShape,
        rows: int,
        reserve: int,
        trial: bool,
        program: Program,
        streamed: bool,
    ) -> Request:
        settings, ort, fixed = self._settings, self._settings.ort, shape.fixed_rows
        own_threads = not streamed and bool(thread_counts(ort.options))
        return Request(
            budget=settings.memory_limit - self.own_bytes(program, streamed) - reserve,
            rows=1 if trial and fixed else math.ceil(rows / (fixed or 1)),
            threads=settings.threads,
            batch_size=1 if fixed else settings.batch_size,
            one_at_a_time=self.profiles or own_threads or not ort.cpu_only,
            trial=trial,
            on_device=not ort.cpu_only,
            cache=settings.cache,
            activations=settings.activations,
        )
