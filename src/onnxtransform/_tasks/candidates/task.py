"""What the ways to score candidates share: from a score for each class to the result's columns."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Column, Piece, Rows
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import (
    FLOAT32,
    FLOAT64,
    STRING,
    Array,
    TensorType,
    type_from_plain,
    type_to_plain,
)
from onnxtransform._engine.call import Call
from onnxtransform._engine.collectors import column_names, make_collector
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._tasks.classify import LABEL
from onnxtransform._tasks.task import ReadyTask, Score, Task

LOGITS, PROBABILITY = "logits", "probability"
"""The output's name says what is wanted: logits for a classifier, or else labelled columns."""
Scores = Callable[[Call, Array | None], Iterator[tuple[Rows, Array]]]
"""This yields some rows at a time with a score for each class, and marks the missing rows."""


@dataclass(frozen=True, kw_only=True)
class Candidates(Task):
    classes: tuple[Any, ...]
    scale: float = 1.0
    bias: float = 0.0
    """A score becomes a logit by the scale and the bias."""
    independent: bool = False
    """Whether each logit takes a sigmoid, in place of a softmax over the classes."""

    def cell_types(self) -> dict[str, str]:
        return {LABEL: "string"}

    def with_columns(self, schema: Schema, name: str, layout: str) -> Schema:
        """``name`` is ``LOGITS`` or ``PROBABILITY``."""
        if name == LOGITS:
            return replace(schema, outputs=[self._column(name)], layout=layout)
        outputs = [OutputColumn(LABEL, TensorType(STRING, ()), 0), self._column(name)]
        (schema := replace(schema, outputs=outputs, layout=layout)).check_names()
        return schema

    def pieces(
        self,
        scores: Iterable[tuple[Rows, Array]],
        count: int,
        missing: Array | None,
        name: str,
        layout: str,
        row_major: bool,
    ) -> list[Piece]:
        """Make those columns for ``count`` rows. ``missing`` is read once the scores are."""
        output = self._column(name)
        collector = make_collector(output, column_names(output, layout), layout, count, row_major)
        best = np.full(count, -1, np.int32)
        for rows, values in scores:
            logits = values * self.scale + self.bias
            collector.add(rows, logits if name == LOGITS else self._shares(logits))
            best[rows] = np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))
        pieces = collector.finish(missing)
        if name == LOGITS:
            return pieces
        chosen = pa.array(best, mask=(best < 0) | (False if missing is None else missing))
        return [Column(LABEL, self._labels.take(chosen)), *pieces]

    def scores_behind(self, logits: Array) -> Array:
        return (logits - self.bias) / self.scale

    @functools.cached_property
    def _labels(self) -> Any:
        return pa.array([*map(str, self.classes)], pa.large_string())

    def _column(self, name: str) -> OutputColumn:
        kind = TensorType(FLOAT64 if name == LOGITS else FLOAT32, (len(self.classes),))
        return OutputColumn(name, kind, 0, keys=self.classes)

    def _shares(self, logits: Array) -> Array:
        with np.errstate(invalid="ignore"):  # a row with NaN gets no label
            whole: Array = (
                np.logaddexp(0, logits)
                if self.independent
                else np.logaddexp.reduce(logits, axis=1, keepdims=True)
            )
            return np.exp(logits - whole)  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class AfterModel(Candidates):
    """It is made from a fitted task, whose one output it turns into a score for each class."""

    model_output: Any = None
    """The type of that output, as plain data."""

    def scores(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Scores:
        """The schema has the model's output."""
        raise NotImplementedError

    def reserve(self, engine: Engine) -> Reserve:
        """Give the memory that is held while the model runs."""
        return Reserve()

    def after(
        self, fitted: ReadyTask, schema: Schema, layout: str, graphs: Mapping[str, Graph]
    ) -> ReadyTask:
        """Take over from the fitted task, and from what it has loaded."""
        (own,), before, engine = schema.outputs, fitted.task, fitted.engine
        task = replace(
            self,
            read=[*before.read, *self.read],
            graph=before.graph,
            heads=before.heads,
            chunks=before.chunks,
            model_output=type_to_plain(own.type),
        )
        schema = self.with_columns(schema, own.name, layout)
        # The model's own output is made again from this one.
        last = replace(own, type=schema.outputs[-1].type, keys=self.classes)
        schema = replace(schema, outputs=[*schema.outputs[:-1], last])
        runs = task._schema_of_runs(schema)
        own_engine = Engine(engine.prepared, runs, engine.executor, engine.settings)
        own_engine.usual_reserve = engine.usual_reserve
        return task._with_engine(own_engine, schema, graphs, fitted.runtime)

    def _with_model_output(self, schema: Schema) -> Schema:
        output = replace(schema.outputs[-1], type=type_from_plain(self.model_output), keys=None)
        return replace(schema, outputs=[output], layout="flat")

    def _schema_of_runs(self, schema: Schema) -> Schema:
        """The cache is keyed by this, so it serves other candidates too."""
        return super()._schema_of_runs(self._with_model_output(schema))

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        scores = self.scores(engine, self._with_model_output(schema), graphs, runtime)
        engine.usual_reserve = Reserve.total(engine.usual_reserve, self.reserve(engine))
        name = schema.outputs[-1].name

        def score(call: Call) -> list[Piece]:
            count, row_major = call.table.rows, call.table.row_major
            missing = np.zeros(count, bool) if call.propagate else None
            return self.pieces(
                scores(call, missing), count, missing, name, schema.layout, row_major
            )

        return score
