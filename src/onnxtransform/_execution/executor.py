"""Lower, plan and run one graph. Resident and streamed runs differ only in their plans."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from onnxtransform import _native
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import OnnxTransformError, listing
from onnxtransform._core.message import Parameter, fix
from onnxtransform._execution import messages
from onnxtransform._execution.budget import Budget, Claim
from onnxtransform._execution.logits import for_fewer_logits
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
from onnxtransform._execution.scheduler.resident import Residence, plan_resident
from onnxtransform._execution.scheduler.runner import Runner
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._execution.settings import Settings
from onnxtransform._execution.transformer.search import ROWS_TOO_LONG, Found, find_layers
from onnxtransform._execution.trees.category_table import building_bytes
from onnxtransform._execution.trees.elements import LOOKUPS
from onnxtransform._graph.analysis import Analysis
from onnxtransform._graph.ensembles import check_ensembles
from onnxtransform._graph.graph import Graph

# What onnx, and ONNX Runtime with it, add to a process on first use: code and operator tables.
LIBRARY_BYTES = {False: 12 * MIB, True: 28 * MIB}
LEAST_OWN_BYTES = LIBRARY_BYTES[False]
# Resident layers were measured to take 4 to 14 MiB more than their step counts.
_RESIDENT_LAYERS_BYTES = 16 * MIB
# A graph is held as parsed, and as nodes with their shapes. To stream it, its types are inferred on
# a copy, and the planner keeps tables for each way to cut it.
_GRAPH_FACTOR, _NODE_BYTES = {False: 1, True: 4}, {False: 2048, True: 7168}
_STRING_COPIES, _STRING_BYTES = 6, 32
# Using our weight buffers in place halves the time to load a session, and lowers its peak. It also
# keeps most weights in memory twice, so a larger model does it only where a limit calls for it.
_IN_PLACE_BYTES = 256 * MIB
# Category tables that take more of the limit to compute are only tried for a resident plan.
_SMALL_TABLES_SHARE = 1 / 16
_MOST_PLANS = 64
_NO_RESERVE = Reserve()


def analyse(graph: Graph, settings: OrtSettings) -> Analysis:
    """Give an analysis that asks ONNX Runtime about its own operators and about custom ones."""
    return Analysis(graph, functools.partial(node_output_types, settings))


class GraphSize(NamedTuple):
    """The size of a graph without its weights."""

    proto_bytes: int
    nodes: int
    string_bytes: int
    """A tensor of strings is no weight. It is copied on each leg of its way into a session."""

    @classmethod
    def of(cls, graph: Graph) -> "GraphSize":
        proto = graph.model.proto
        strings = sum(
            _STRING_COPIES * each.ByteSize() + _STRING_BYTES * len(each.string_data)
            for each in proto.graph.initializer
            if each.data_type == each.STRING
        )
        return cls(proto.ByteSize(), len(graph.nodes), strings)

    def held_bytes(self, streamed: bool) -> int:
        parsed = _GRAPH_FACTOR[streamed] * self.proto_bytes + _NODE_BYTES[streamed] * self.nodes
        return parsed + self.string_bytes


class Executor:
    """Plans and runs one graph of a ``Runtime``. Any number of threads may share one.

    Under ``backend="auto"``, plans are resident until rows come that do not fit beside the whole
    model. From then on all plans are streamed, since going back and forth would reload the model.
    """

    def __init__(
        self,
        analysis: Analysis,
        settings: Settings,
        runner: Runner,
        budget: Budget,
        profiles: bool,
        program: Program | None = None,
    ) -> None:
        """Given a ``program``, it lowers none. The backend must then be "ort" or "stream"."""
        if settings.backend == "stream" and not settings.ort.cpu_only:
            names = listing(provider.name for provider in settings.ort.providers)
            raise OnnxTransformError(
                "The streaming backend runs on the CPU only, but "
                + Parameter("providers")
                + f" is {names}.",
                "pass " + fix(backend="ort") + ", or leave " + Parameter("providers") + " unset.",
            )
        self._analysis, self._settings, self.profiles = analysis, settings, profiles
        self._runner, self._budget = runner, budget
        self._streams = settings.backend == "stream"
        self._may_lower = settings.backend != "ort" and settings.ort.cpu_only
        self._programs: dict[tuple[bool, bool], Program] = {}
        self._layers: Found | None = None
        if program:
            self._programs, self._layers = {(self._streams, True): program}, Found()
        self._plans: dict[tuple[BatchShape, int, int, bool, int], Plan] = {}
        self._batch_rows: dict[tuple[Plan, BatchShape], int] = {}
        self._trial_bytes = self._lowering_bytes = 0.0
        self._tables_fit = True
        self._last_run: Plan | None = None
        self.derived, self.derive = runner.derived, runner.derive
        """These keep what was made of ``loaded`` steps, until one is unloaded."""
        self.run_inline = (
            functools.partial(_run_inline_in_turn, budget, runner)
            if budget.others
            else runner.run_inline
        )

    @property
    def backend(self) -> str:
        return "stream" if self._streams else "ort"

    @property
    def reads_in_place(self) -> bool:
        """False if it is known that no plan reads any input from the table itself."""
        program = self._programs.get((False, True))
        return self._may_lower and not self._streams and (not program or bool(program.in_place))

    def plan(
        self, largest: BatchShape, rows: int, reserve: Reserve = _NO_RESERVE, trial: bool = False
    ) -> Plan:
        """Give a plan for so many rows, none larger than ``largest``, beside the ``reserve``.

        Raises MemoryLimitError if not even one row fits.
        """
        unit = 1 << max(rows.bit_length() - 5, 0)  # tables of nearly one length share a plan
        key = largest, -(-rows // unit) * unit, reserve.nbytes, trial, self._budget.own.changes
        if plan := self._plans.get(key):
            return plan
        with self._budget.planning:
            if len(self._plans) >= _MOST_PLANS:
                self._plans, self._batch_rows = {}, {}
            plan = self._plans.get(key) or self._new_plan(largest, key[1], reserve, trial)
            self._budget.planned(plan, self._plan_bytes(plan) + reserve.nbytes)
            self._plans[key], self._batch_rows[plan, largest] = plan, plan.batch_rows
            if trial:
                self._trial_bytes = self._peak_alone(plan, reserve.nbytes)
            return plan

    def batch_rows(self, plan: Plan, shape: BatchShape) -> int:
        """How many rows of this shape, which is at most the one planned for, a batch may hold."""
        if (rows := self._batch_rows.get((plan, shape))) is None:
            analysis = self._analysis_of(plan.program)
            rows = self._batch_rows[plan, shape] = plan.rows_for(analysis.sizes(shape))
        return rows

    def make_room(self, shape: BatchShape, reserve: Reserve) -> None:
        """Make room for a reserve that is taken before rows are planned. This may raise."""
        budget, least = self._budget, self.plan(shape, 1, reserve)
        plan = self._last_run
        if plan and self._plan_bytes(plan) + reserve.nbytes > self._settings.memory_limit:
            self.release()
        if budget.others:
            own = self.own_bytes(least.program, not least.resident) - budget.others_fixed_bytes
            budget.make_room(own + budget.own.loaded_bytes + reserve.nbytes)

    def feeders_hold(self, reserve: Reserve) -> None:
        """Count memory that this graph's feeders keep between calls against the other graphs."""
        self._budget.declare(feeding_bytes=reserve.nbytes)

    def run(self, plan: Plan, jobs: Iterable[Job]) -> None:
        self._last_run = plan
        with self._analysis.graph.model.files.in_use():
            if not self._budget.others:
                return self._runner.run(plan, jobs)
            with self._budget.running(plan):
                return self._runner.run(plan, jobs)

    def loaded(self, plan: Plan) -> list[Any]:
        """Give the loaded steps of a resident plan, for a call that runs them beside any other."""
        if (loaded := self._runner.at_hand(plan)) is not None:
            return loaded
        with self._budget.running(plan) if self._budget.others else contextlib.nullcontext():
            return self._runner.load(plan)

    def release(self) -> None:
        """Free this graph's sessions and weights. They are loaded again when they are needed."""
        self._budget.unload()
        self._last_run = None

    def scales_rows_apart(self, shape: BatchShape) -> bool:
        """Whether all dynamic quantization is ours, which takes a scale for each row."""
        graph = self._analysis.graph
        return any(
            step.separates_rows
            and set(step.outputs) == set(graph.outputs)
            and graph.inputs.keys() >= set(step.inputs)
            for step in self._found_layers(shape).steps
        )

    def own_bytes(self, program: Program, streamed: bool) -> float:
        """Give what the process takes for libraries and all graphs, however they are planned."""
        started = program.uses_ort or self._analysis.asked_runtime or bool(self._budget.others)
        found = self._layers.steps if self._layers else ()
        has_layers = not (streamed or started) and any(each in program.steps for each in found)
        return (
            LIBRARY_BYTES[started]
            + _RESIDENT_LAYERS_BYTES * has_layers
            + self._size.held_bytes(streamed)
            + self._budget.others_fixed_bytes
        )

    def peak_bytes(self, plan: Plan, reserve: int = 0) -> float:
        """Give the most that the process adds under this plan, or did while ``fit`` tried it.

        That includes the runtime's other graphs, under the plans that they have so far.
        """
        peak = self._peak_alone(plan, reserve)
        if not self._budget.others:
            return peak
        return self._budget.peak_of_all(peak, shared_bytes=LIBRARY_BYTES[True])

    def _peak_alone(self, plan: Plan, reserve: int) -> float:
        return max(
            self._plan_bytes(plan) + reserve, self._trial_bytes, self._lowering_bytes + reserve
        )

    def _plan_bytes(self, plan: Plan) -> float:
        return self.own_bytes(plan.program, not plan.resident) + plan.peak_bytes

    @functools.cached_property
    def _size(self) -> GraphSize:
        return GraphSize.of(self._analysis.graph)

    def _new_plan(self, largest: BatchShape, rows: int, reserve: Reserve, trial: bool) -> Plan:
        settings, resident_need = self._settings, math.inf
        request = functools.partial(self._request, largest, rows, reserve.nbytes, trial)
        if not self._streams:
            residence, resident_need = self._residence(largest, reserve.nbytes)
            whole = residence.table.program
            self._budget.claim(Claim(residence.held + residence.batch_bytes(1), residence.loading))
            if resident_need <= settings.memory_limit:
                return plan_resident(residence, request(whole, streamed=False))
        shortages = []
        for table in self._streamed_costs(largest):
            try:
                plan = Planner(table, settings.activations).plan(
                    request(table.program, streamed=True)
                )
            except DoesNotFit as shortage:
                shortages.append((shortage, self.own_bytes(table.program, True), table.program))
                continue
            if not self._streams:
                self._streams, self._plans = True, {}
            return plan
        if shortages:
            least, own, program = min(shortages, key=lambda each: each[0].least_bytes + each[1])
            graph = self._analysis_of(program).graph
            if own + least.least_bytes + reserve.nbytes < resident_need:
                raise messages.cannot_stream(settings, graph, largest, least, own, reserve)
        if settings.limit_given:
            graph = self._analysis_of(whole).graph
            raise messages.cannot_stay_resident(
                settings, graph, resident_need, residence.largest_part(), reserve
            )
        # The default limit is only a guide.
        return plan_resident(residence, request(whole, streamed=False))

    def _residence(self, shape: BatchShape, reserve: int) -> tuple[Residence, float]:
        """Give the resident program and its least need. Category tables go if they do not fit."""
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
            self._budget.declare(table_bytes=0)
            self._tables_fit, self._programs, self._plans, self._batch_rows = False, {}, {}, {}

    @functools.cached_property
    def _table_bytes(self) -> int:
        return building_bytes(self._analysis.graph)

    @property
    def _bytes_with_tables(self) -> float:
        graphs = self._size.proto_bytes + self._budget.others_fixed_bytes
        return LIBRARY_BYTES[True] + graphs + self._table_bytes

    @property
    def _has_small_tables(self) -> bool:
        return self._table_bytes <= _SMALL_TABLES_SHARE * self._settings.memory_limit

    def _rules(self, streamed: bool) -> list[Rule]:
        """Without their lookups, the rules compute no tables, and leave encoders to a session."""
        rules = [r for r in RULES if self._may_lower and (streamed or r.saves == "time")]
        if self._has_small_tables or (self._tables_fit and not streamed):
            if rules and self._table_bytes > MIB:
                self._lowering_bytes = self._bytes_with_tables
                self._budget.declare(table_bytes=self._table_bytes)
                if self._budget.others:
                    self._budget.make_room(self._lowering_bytes - self._budget.others_fixed_bytes)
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
            steps = self._found_layers(shape).steps
            if steps and not any(step.separates_rows for step in steps):
                yield self._costs(shape, streamed=True, with_layers=False)

    def _costs(self, shape: BatchShape, streamed: bool, with_layers: bool = True) -> CostTable:
        if (key := (streamed, with_layers)) not in self._programs:
            check_ensembles(self._analysis, shape)
            layers = self._found_layers(shape)
            if layers.steps and not with_layers:
                layers = ROWS_TOO_LONG
            elif layers.steps and not streamed:
                winning = [step for step in layers.steps if step.beats_ort]
                layers = layers._replace(steps=winning) if winning else Found()
            rules, size = self._rules(streamed), self._analysis.graph.model.files.size
            in_place = streamed or self._settings.limit_given or size <= _IN_PLACE_BYTES
            native = [name for step in layers.steps for name in step.outputs]
            analysis = for_fewer_logits(self._analysis, shape, native, streamed)
            if layers.steps and analysis is not self._analysis:
                layers = find_layers(analysis, shape)
            program = lower(analysis, shape, rules, self._settings.ort, in_place, layers)
            self._programs[key] = dataclasses.replace(program, rewritten=analysis)
            if self._table_bytes > MIB:
                _native.trim_heap(self._table_bytes)
        program = self._programs[key]
        return CostTable(program, self._analysis_of(program).sizes(shape))

    def _analysis_of(self, program: Program) -> Analysis:
        return program.rewritten or self._analysis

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
        budget = settings.memory_limit - self.own_bytes(program, streamed) - reserve
        return Request(
            budget=budget,
            rows=1 if trial and fixed else math.ceil(rows / (fixed or 1)),
            threads=settings.threads,
            batch_size=1 if fixed else settings.batch_size,
            one_at_a_time=self.profiles or own_threads or not ort.cpu_only,
            trial=trial,
            on_device=not ort.cpu_only,
            cache=settings.cache,
            activations=settings.activations,
            spare_share=self._budget.spare_share(budget),
        )


def _run_inline_in_turn(
    budget: Budget, runner: Runner, plan: Plan, feeds: dict[str, Any]
) -> list[Any]:
    with budget.running(plan):
        return runner.run_inline(plan, feeds)
