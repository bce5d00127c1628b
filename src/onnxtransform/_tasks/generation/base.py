"""What all tasks that run a decoder share. They plan for themselves, and ``fit`` runs nothing."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.errors import SchemaError, check_choice, short
from onnxtransform._core.message import COLUMN, Parameter, fix, spec_call
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.spec import Source
from onnxtransform._core.types import STRING, TensorType, type_from_proto
from onnxtransform._core.value_bytes import value_bytes
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine, reuse_reserve
from onnxtransform._engine.feeds import Feeds, InputLayout
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.requests import checked_options, column_list
from onnxtransform._engine.room import has_room
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.decoding.decoder import Decoder, Demand
from onnxtransform._execution.decoding.opening import open_decoder
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.decoder_signature import IDS, ROW_INPUTS
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.kind import Context
from onnxtransform._inputs.registry import kind_of
from onnxtransform._source.bundle import Bundle
from onnxtransform._tables import Table, read_table
from onnxtransform._tasks.generation.job import Job
from onnxtransform._tasks.generation.report import DecodingReport
from onnxtransform._tasks.generation.tables import Decoding, Room
from onnxtransform._tasks.task import ReadyTask, Task


@dataclass(frozen=True, kw_only=True)
class DecodingTask(Task):
    """One source feeds the main graph, which is the encoder if the model has one."""

    decodes = True

    files: Mapping[str, str] | None = None
    """These are the ``other_graphs``."""
    usual: tuple[int, ...] = (1, 1)
    """``fit`` settles the fields of the ``Demand`` of its table, for ``plan_``."""

    @property
    def other_graphs(self) -> Mapping[str, str]:
        return self.files or {}

    def job(self, decoder: Decoder, binding: Any, shared: dict[Any, Any]) -> Job:
        """``shared`` is where feeders keep what they build once, such as the tokenizer."""
        raise NotImplementedError

    def result_types(self) -> dict[str, str]:
        """Name the result's columns, and describe the type of each."""
        raise NotImplementedError

    def bound(self, source: Source, name: str, context: Context) -> tuple[Self, Binding]:
        """Bind the source to the input of this name, and settle whatever else needs the model."""
        context.sources[name] = source
        (binding,) = kind_of(source).bind({name: source}, context)
        return self, binding

    def identity(self) -> dict[str, Any]:
        """Give all that decides a row's result beside the model and the binding, as plain data."""
        return {k: v for k, v in self.to_plain().items() if k not in ("read", "usual", "files")}

    def cell_types(self) -> dict[str, str]:
        return self.result_types()

    def prepare(self, graph: Graph, schema: Schema, settings: Settings) -> Prepared:
        return _as_it_is(graph, settings)

    def fit(
        self,
        bundle: Bundle,
        graphs: Mapping[str, Graph],
        data: Any,
        choices: Choices,
        runtime: Runtime,
    ) -> tuple[ReadyTask, Table]:
        check_choice(Parameter("layout"), choices.layout, ("flat", "nested"))
        check_choice(Parameter("mix_rows"), choices.mix_rows, (True, False))
        settings, table = runtime.settings, read_table(data)
        decoder, prepared = open_decoder(graphs, runtime), _as_it_is(graphs[self.graph], settings)
        index, name = ColumnIndex(table.names), _row_input(prepared.graph)
        given = table, index, bundle, choices.by_name, settings
        context = Context(prepared, *given, {}, read=list(self.read))
        source = _only_source(choices.inputs, name)
        _refuse_bare_template(source, index)
        task, binding = self.bound(source, name, context)
        task = replace(task, read=context.read, files=dict(bundle.other_graphs))
        schema = task._schema(table, index, binding, choices)
        job = task.job(decoder, binding, prepared.shared)
        call = Call(table, index, choices.propagate, Notices())
        _check_room(prepared, binding, decoder, job, call, settings, choices.cached)

        engine, decoding = task._decoding(prepared, schema, decoder, job, runtime)
        work = decoding.early_work(call)
        decoding.check_limit(work, table.rows, choices.cached)
        job.check()
        decoding.usual = work.demand
        return replace(task, usual=tuple(work.demand))._ready(engine, decoding, runtime), table

    def start(
        self, prepared: Prepared, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> ReadyTask:
        decoder = open_decoder(graphs, runtime)
        job = self.job(decoder, schema.bindings[0], prepared.shared)
        return self._ready(*self._decoding(prepared, schema, decoder, job, runtime), runtime)

    def _schema(
        self, table: Table, index: ColumnIndex, binding: Binding, choices: Choices
    ) -> Schema:
        keep_all = isinstance(choices.keep, str) and choices.keep == "all"
        kept: list[Hashable] = list(table.names) if keep_all else []
        if choices.keep is not None and not keep_all:
            kept = index.resolve(column_list(choices.keep), "to keep")
        schema = Schema(
            columns_in=list(table.names),
            named=table.named,
            keep=kept,
            keep_all=keep_all,
            bindings=[binding],
            requests={},
            outputs=[OutputColumn(name, TensorType(STRING, ()), 0) for name in self.result_types()],
            layout=choices.layout,
            batching=Batching(),
            sample=(BatchShape(()).to_plain(), max(table.rows, 1)),
            mix_rows=False,
        )
        if clashes := [name for name in self.result_types() if name in kept]:
            raise SchemaError(
                f"The result would have two columns named {clashes[0]!r}, one kept and one new.",
                "rename that column of the table, or leave it out of " + Parameter("keep") + ".",
                column=clashes[0],
            )
        return schema

    def _decoding(
        self, prepared: Prepared, schema: Schema, decoder: Decoder, job: Job, runtime: Runtime
    ) -> tuple[Engine, Decoding]:
        usual = Demand(*self.usual)
        room = Room(decoder, usual._replace(rows=1), job.reserve, runtime)
        executor = runtime.executor(prepared.analysis)
        engine = Engine(prepared, schema, executor, runtime.settings, room.make)
        return engine, Decoding(engine, room, job, value_bytes(self.identity()), usual)

    def _ready(self, engine: Engine, decoding: Decoding, runtime: Runtime) -> ReadyTask:
        def report(cached: bool) -> DecodingReport:
            facts, demand = decoding.predicted_plan(cached), decoding.capped(decoding.usual)
            return DecodingReport(engine, facts, demand, self.read, self.cell_types())

        return ReadyTask(self, engine.schema, engine, runtime, decoding.score, report)


def _as_it_is(graph: Graph, settings: Settings) -> Prepared:
    """The decoder reads the graph for itself, so this only tells the source about its input."""
    name = _row_input(graph)
    types = {name: type_from_proto(graph.inputs[name], name)} if name in graph.inputs else {}
    return Prepared(analyse(graph, settings.ort), types, {}, [], None)


def _row_input(graph: Graph) -> str:
    return next((name for name in ROW_INPUTS if name in graph.inputs), IDS)


def _only_source(inputs: Any, name: str) -> Source:
    source = inputs[name] if isinstance(inputs, Mapping) and list(inputs) == [name] else inputs
    if not isinstance(source, Source):
        wanted = (
            spec_call("Prompt", "... {column} ...") if name == IDS else spec_call("Audio", COLUMN)
        )
        found = " is not given" if inputs is None else f"={short(inputs)} is not one source"
        raise SchemaError(
            "The model writes from one source, but " + Parameter("inputs") + found + ".",
            "pass " + fix(inputs=wanted) + ".",
        )
    return checked_options(source)


def _refuse_bare_template(source: Source, index: ColumnIndex) -> None:
    column = getattr(source, "column", None)
    if isinstance(column, str) and column not in index and re.search(r"\{[^{}]+\}", column):
        raise SchemaError(
            f"The table has no column {short(column)}.",
            "if that is a template, pass " + fix(inputs=spec_call("Prompt", column)) + ".",
        )


def _check_room(
    prepared: Prepared,
    binding: Binding,
    decoder: Decoder,
    job: Job,
    call: Call,
    settings: Settings,
    cached: bool,
) -> None:
    """If the tokenizer alone breaks the limit, name a limit that will do without loading it."""
    layout = InputLayout(prepared, [binding], settings, lambda _: None)
    if not has_room(settings, layout.standing.nbytes + job.reserve.nbytes):
        (feeder,) = Feeds(layout, call.table, call.columns, False, call.notices).from_columns
        reuse = reuse_reserve(settings, call.table.rows, feeder.row_elements(), cached)
        reserve = Reserve.total(layout.standing, job.reserve, reuse)
        decoder.plan(job.bound(feeder, call.table.rows), reserve)
