"""A segment: a run of nodes that no rule took, as one ONNX Runtime session."""

import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxtransform._core.amounts import at
from onnxtransform._core.types import Array
from onnxtransform._execution.ort.session import OrtSettings, RunControl, Session
from onnxtransform._execution.scheduler.cuts import TYPICAL_ROWS, cheapest_cuts
from onnxtransform._execution.scheduler.lifetimes import Lifetimes
from onnxtransform._execution.scheduler.rows import RowSteps
from onnxtransform._execution.scheduler.step import Cost, FileRange, Setup, Step
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.segment_cost import SegmentCosts
from onnxtransform._execution.steps.segment_graph import SegmentGraphs, SegmentNode
from onnxtransform._execution.steps.segment_session import SegmentSession
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.node import Node
from onnxtransform._graph.rewrites.float32_boundary import PASSED_AS_FLOAT32
from onnxtransform._graph.tensors import BatchSizes


@dataclass(frozen=True)
class SegmentContext:
    """What all segments of a program share."""

    graphs: SegmentGraphs
    settings: OrtSettings
    in_place: bool
    """Whether sessions use our weight buffers in place."""
    strided: Collection[str]
    """The tensors that native steps leave as strided views."""


class UncutRun:
    """The operations between two native steps. It is one segment, unless the planner splits it."""

    def __init__(
        self,
        context: SegmentContext,
        operations: Sequence[SegmentNode],
        needed_later: Collection[str],
    ) -> None:
        self.context, self.operations = context, operations
        produced = [name for each in operations for name in each.outputs]
        outputs = [name for name in produced if name in needed_later]
        self.lifetimes = Lifetimes.of(operations, _inputs(operations), outputs)
        self.segment = functools.cache(functools.partial(Segment, self))
        """The segment from one position up to another. Plans that agree on it share its session."""
        self._costs: SegmentCosts | None = None

    def costs(self, sizes: BatchSizes) -> SegmentCosts:
        costs = self._costs
        if costs is None or costs.sizes is not sizes:
            costs = self._costs = SegmentCosts(
                self.context.graphs, self.operations, self.lifetimes, sizes
            )
        return costs

    @functools.cached_property
    def may_cut(self) -> Array:
        """Mark each operation before which a cut leaves integer kernels free to fuse."""
        graphs, allowed = self.context.graphs, np.ones(len(self.operations), bool)
        producers = {
            name: index for index, each in enumerate(self.operations) for name in each.outputs
        }
        fuses = [
            bool(each.node and (each.node.traits.integer_result or _dequantizes(each.node, graphs)))
            for each in self.operations
        ]
        for index, each in enumerate(self.operations):
            quantizes = each.node is not None and each.node.op == "QuantizeLinear"
            for source in (producers[name] for name in each.inputs if name in producers):
                if quantizes or fuses[source]:
                    allowed[source + 1 : index + 1] = False
        return allowed


class Segment(Step[SegmentSession]):
    def __init__(self, run: UncutRun, start: int, stop: int) -> None:
        self._run, self._context, self._start, self._stop = run, run.context, start, stop
        self.operators, lifetimes = stop - start, run.lifetimes
        self.inputs = _inputs(run.operations[start:stop])
        first, end = np.searchsorted(lifetimes.first, [start, stop])
        leaving = first + np.flatnonzero(lifetimes.last[first:end] >= stop)
        self.outputs = tuple(lifetimes.names[place] for place in leaving)

    @functools.cached_property
    def _nodes(self) -> list[Node]:
        return self._context.graphs.nodes(self._run.operations[self._start : self._stop])

    @functools.cached_property
    def ranges(self) -> list[FileRange]:  # type: ignore[override]
        graph = self._context.graphs.graph
        names = dict.fromkeys(
            [*(name for node in self._nodes for name in node.reads), *self.outputs]
        )
        tensors = (graph.initializers[name] for name in names if name in graph.initializers)
        weights = filter(None, map(graph.model.weight_of, tensors))
        return [(each.file, each.offset, each.length) for each in weights]

    def cost(self, sizes: BatchSizes) -> Cost:
        copied = [name for name in self.inputs if name in self._context.strided]
        costs = self._run.costs(sizes)
        return costs.of_part(self._start, self._stop, self._nodes, copied, self._context.in_place)

    def split(self, most_bytes: float, sizes: BatchSizes) -> Sequence["Segment"]:
        if self.operators == 1 or most_bytes == np.inf:
            return (self,)
        run, part = self._run, slice(self._start, self._stop)
        held = run.costs(sizes).held_by_each[part]
        if held.sum() <= most_bytes:
            return (self,)
        prices = np.where(run.may_cut, at(run.costs(sizes).crossing, TYPICAL_ROWS), np.inf)
        cuts = [self._start + cut for cut in cheapest_cuts(held, prices[part], most_bytes)]
        return [*itertools.starmap(run.segment, itertools.pairwise(cuts))]

    def largest_part(self, sizes: BatchSizes) -> Node | str:
        largest = self._run.costs(sizes).largest_operation(self._start, self._stop)
        return largest.node or f"tensor {largest.outputs[0]!r}"

    def _graph(self) -> Graph:
        return self._context.graphs.cut_out(self._nodes, self.inputs, self.outputs)

    def load(self, setup: Setup, work: Workspace) -> SegmentSession:
        """Segments are first loaded in order, so each can tell the next the types that it gives."""
        context, graphs = self._context, self._context.graphs
        # A memory pattern takes a second block for all tensors, beside those of the first run.
        options: dict[str, Any] = {
            "enable_mem_pattern": context.settings.options.get("enable_mem_pattern", False),
            "intra_op_num_threads": setup.threads,
        }
        if not setup.resident:
            options.update(enable_cpu_mem_arena=setup.keeps_heap, enable_mem_pattern=False)
        if work.profiler:
            options.update(
                enable_profiling=True, profile_file_prefix=work.profiler.new_trace_path()
            )
        graph = self._graph()
        loaded = SegmentSession(Session(graph, context.settings, options, context.in_place))
        if any(name not in graph.declared for name in graph.outputs):
            types = zip(self.outputs, graph.outputs, loaded.session.output_types(), strict=True)
            learnt = {name: kind for name, own, kind in types if own not in graph.declared}
            graphs.learnt.update(learnt)
            if any(kind.tensor_type.elem_type in PASSED_AS_FLOAT32 for kind in learnt.values()):
                self.unload(loaded, work)
                return self.load(setup, work)
        return loaded

    def unload(self, loaded: SegmentSession, work: Workspace) -> None:
        if work.profiler:
            for operator, seconds in loaded.session.end_profiling():
                work.profiler.add(operator, "ort", seconds)

    def run(self, loaded: SegmentSession, inputs: list[Any], work: Workspace) -> list[Any]:
        feeds = dict(zip(self.inputs, inputs, strict=True))
        control = work.cancellable(RunControl) if work.cancellation else None
        if work.memory.pooled:
            return loaded.run_pooled(feeds, work.memory, control)
        return loaded.session.run(feeds, control)

    def add_to_rows(self, loaded: SegmentSession, rows: RowSteps) -> list[int]:
        run, names = loaded.session.run, self.inputs
        inputs = [*map(rows.slot, names)]
        return rows.call(lambda values: run(dict(zip(names, values))), inputs, len(self.outputs))  # noqa: B905


class WholeModel(Segment):
    """The one segment of a program without native steps, whose session gets the graph as it is."""

    def __init__(self, run: UncutRun) -> None:
        super().__init__(run, 0, len(run.operations))
        graph = run.context.graphs.graph
        self.inputs, self.outputs = tuple(graph.inputs), graph.outputs

    def _graph(self) -> Graph:
        graphs = self._context.graphs
        untyped = graphs.learnt.keys() - graphs.graph.declared.keys()
        return super()._graph() if _any_small(graphs, untyped) else graphs.graph


def _any_small(graphs: SegmentGraphs, names: Collection[str]) -> bool:
    return any(graphs.learnt[name].tensor_type.elem_type in PASSED_AS_FLOAT32 for name in names)


def _inputs(operations: Sequence[SegmentNode]) -> tuple[str, ...]:
    produced = {name for each in operations if each.node for name in each.outputs}
    return tuple(dict.fromkeys(n for each in operations for n in each.inputs if n not in produced))


def _dequantizes(node: Node, graphs: SegmentGraphs) -> bool:
    """Whether it is a DequantizeLinear, or reads from one."""
    sources = (graphs.graph.producers.get(name) for name in node.reads)
    return any(each is not None and each.op == "DequantizeLinear" for each in (node, *sources))
