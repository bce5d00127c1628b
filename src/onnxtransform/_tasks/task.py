"""What every task offers. As it stands, a task gives the tensors that ``outputs`` names."""

import functools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from onnxtransform._core.columns import Piece
from onnxtransform._core.outputs import Head, OutputColumn
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.fitting import Choices, fit_schema
from onnxtransform._engine.prepared import (
    Prepared,
    add_heads,
    prepare,
    with_constants,
    with_padding,
)
from onnxtransform._engine.report import PlanReport
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.executor import analyse
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.batch_axes import batch_axes
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.kind import Context
from onnxtransform._inputs.sources import bind, inputs_by_name
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.configuration import Configuration, Setting
from onnxtransform._tables import Table
from onnxtransform._tasks import chunks
from onnxtransform._tasks.heads import settle_heads

Score = Callable[[Call], list[Piece]]


class ReadyTask(NamedTuple):
    """A fitted task, with its graphs opened in this process. Threads may share it."""

    task: "Task"
    schema: Schema
    engine: Engine
    runtime: Runtime
    score: Score
    report: Callable[[bool], PlanReport] | None = None
    """A task that plans for itself makes ``plan_``, given whether calls use the row cache."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """Its fields are plain data. A subclass adds what it reads from the configuration."""

    name: ClassVar[str]
    """This stands for the class in pickles, so it never changes."""
    overflow: ClassVar[str | None] = None
    """This is what becomes of a row that is too long, unless the user or the outputs say."""
    pools_chunks: ClassVar[bool] = True
    """Whether a row that runs in chunks gets one pooled value of each output."""
    free_of_cells: ClassVar[bool] = True
    """Whether it binds the same inputs, whatever the table's cells are."""
    decodes: ClassVar[bool] = False
    """Whether it runs a decoder token by token. Such a task reads ``Generate`` for itself."""

    read: Sequence[Setting] = ()
    graph: str = MAIN
    """This names the graph of the bundle that the engine runs."""
    heads: dict[str, Head] = field(default_factory=dict)
    """``fit`` settles the nodes to append for each output that is pooled or activated."""
    chunks: Sequence[dict[str, Any]] = ()
    """If chunks are pooled, ``fit`` settles what each output is for a chunk, and what follows."""

    @classmethod
    def of_model(cls, configuration: Configuration) -> Self | None:
        """Give the task for a model by name, if the model is one for this task."""
        return None

    @property
    def other_graphs(self) -> Mapping[str, str]:
        """The name of each further graph that it runs leads to its file, beside the main one."""
        return {}

    def with_inputs(
        self, inputs: Any, keep: Any, table: Table, graph: Graph, bundle: Bundle
    ) -> tuple["Task", Any]:
        """Make a source of a bare column. The task may depend on what kind that is."""
        return self, inputs_by_name(inputs, keep, table.names, graph, bundle)

    def check_bare_column(self, source: Any) -> None:
        """Refuse the source that ``with_inputs`` made, if the model's own outputs need more."""
        return

    @classmethod
    def read_ahead(cls, bundle: Bundle) -> None:
        """Read the configuration that ``fit`` would, so that a pickle can do without the folder."""
        return

    def with_outputs(self, choices: Choices, graph: Graph) -> tuple["Task", Choices]:
        """Choose the outputs, which the user left out. Another task may turn out to suit them."""
        return self, choices

    def with_own_bindings(self, bindings: list[Binding]) -> list[Binding]:
        """Check how the columns feed the model, and give the bindings the task's own defaults."""
        return bindings

    def with_own_heads(self, heads: dict[str, Head]) -> dict[str, Head]:
        """Add to the heads that the outputs ask for."""
        return heads

    def columns(self, outputs: list[OutputColumn], bindings: list[Binding]) -> list[OutputColumn]:
        """Check and name the outputs as the trials found them."""
        return outputs

    def cell_types(self) -> dict[str, str]:
        """Describe each column that holds something other than the graph's output."""
        return {}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        """Give the function that scores a table. The engine runs the main graph.

        A task with ``other_graphs`` gets their executors from the runtime here. It should also plan
        them for a usual table, so that ``fit`` refuses a limit that is too small, and ``plan_``
        predicts the peak of all. It passes any memory that it holds itself as a ``Reserve``.
        """
        return chunks.Pooling(engine, schema, self.chunks).score if self.chunks else engine.score

    def fit(
        self,
        bundle: Bundle,
        graphs: Mapping[str, Graph],
        data: Any,
        choices: Choices,
        runtime: Runtime,
    ) -> tuple[ReadyTask, Table]:
        """Bind the table's columns, try the model on a few rows, and fix the result's columns."""
        graph, read = graphs[self.graph], list(self.read)
        whole_heads: dict[str, Head] = {}

        def bind_sources(prepared: Prepared, table: Table, kept: list[Hashable]) -> list[Binding]:
            # Whoever lets rows mix may well mean them as the time steps of a recurrent model.
            axes = {} if choices.mix_rows else batch_axes(prepared.analysis)
            given = table, ColumnIndex(table.names), bundle, choices.by_name, runtime.settings
            declared = sorted(graph.inputs, key=graph.stored.__contains__)
            context = Context(prepared, *given, axes, read=read)
            return self.with_own_bindings(bind(choices.inputs, declared, kept, context))

        def extend(
            prepared: Prepared, bindings: list[Binding], feeds: Feeds, usual: tuple[int, ...]
        ) -> tuple[dict[str, Head], list[Binding]]:
            heads, bindings = settle_heads(prepared, bindings, feeds, usual)
            shape = feeds.batch_shape(usual, alone=False)
            whole_heads.update(heads := self.with_own_heads(heads))
            bindings = [each.settled(prepared, shape, self.overflow) for each in bindings]
            if self._pools(bindings):
                return chunks.up_to_pooling(prepared, heads, bindings)
            return heads, bindings

        fit = fit_schema(graph, data, choices, runtime, bind_sources, extend)
        outputs, pooled = fit.schema.outputs, list[dict[str, Any]]()
        if self._pools(fit.schema.bindings):
            outputs, pooled = chunks.after_pooling(outputs, whole_heads, fit.schema.bindings)
        schema = replace(fit.schema, outputs=self.columns(outputs, fit.schema.bindings))
        schema.check_names()
        task = replace(self, read=read, heads=fit.prepared.heads, chunks=pooled)
        engine = Engine(fit.prepared, task._schema_of_runs(schema), fit.executor, runtime.settings)
        engine.usual_reserve = fit.reserve
        return task._with_engine(engine, schema, graphs, runtime), fit.table

    def prepare(self, graph: Graph, schema: Schema, settings: Settings) -> Prepared:
        """Rewrite the main graph as ``fit`` did."""
        inputs = [binding.input for binding in schema.bindings]
        prepared = prepare(analyse(graph, settings.ort), schema.requests, inputs)
        prepared = add_heads(with_constants(prepared, schema.bindings), self.heads)
        return with_padding(prepared, schema.bindings)

    def start(
        self, prepared: Prepared, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> ReadyTask:
        """Make a fitted task ready, such as in a process that loaded it from a pickle."""
        executor = runtime.executor(prepared.analysis)
        engine = Engine(prepared, self._schema_of_runs(schema), executor, runtime.settings)
        return self._with_engine(engine, schema, graphs, runtime)

    def _with_engine(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> ReadyTask:
        score = self.scoring(engine, schema, graphs, runtime)
        turn = engine.turn
        if self.other_graphs and runtime.settings.limit_given:
            # What one call holds between two graphs is in no plan of another call.
            turn = turn or threading.RLock()
        if turn is not None:
            score = functools.partial(_in_turn, turn, score)
        return ReadyTask(self, schema, engine, runtime, score)

    def _pools(self, bindings: Sequence[Binding]) -> bool:
        return self.pools_chunks and any(binding.in_chunks for binding in bindings)

    def _schema_of_runs(self, schema: Schema) -> Schema:
        return chunks.schema_of_chunks(schema, self.chunks) if self.chunks else schema

    def for_pickles(self, parameters: dict[str, Any], fingerprint: str | None) -> dict[str, Any]:
        """Give the parameters of a fitted estimator as its pickle should hold them."""
        return parameters

    def to_plain(self) -> dict[str, Any]:
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        heads = {name: dict(vars(head)) for name, head in self.heads.items()}
        return {**plain, "name": self.name, "heads": heads}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        heads = {name: Head(**head) for name, head in plain["heads"].items()}
        own: dict[str, Any] = {**plain, "heads": heads}
        return cls(**{key: value for key, value in own.items() if key != "name"})


def _in_turn(turn: Any, score: Score, call: Call) -> list[Piece]:
    with turn:
        return score(call)
