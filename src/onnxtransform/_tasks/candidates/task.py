"""What the ways to score candidates share: from a score for each class to the result's columns."""

from collections.abc import Callable, Iterator, Mapping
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
from onnxtransform._engine.collectors import make_collector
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
    """It is made from a fitted task, whose one output it turns into a score for each class."""

    classes: tuple[Any, ...]
    model_output: Any = None
    """The type of that output, as plain data."""
    scale: float = 1.0
    bias: float = 0.0
    """A score becomes a logit by the scale and the bias."""
    independent: bool = False
    """Whether each logit takes a sigmoid, in place of a softmax over the classes."""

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
        kind = TensorType(FLOAT64 if own.name == LOGITS else FLOAT32, (len(self.classes),))
        outputs = [replace(own, type=kind, keys=self.classes)]
        if own.name != LOGITS:
            outputs.insert(0, OutputColumn(LABEL, TensorType(STRING, ()), 0))
        schema = replace(schema, outputs=outputs, layout=layout)
        if own.name != LOGITS:
            schema.check_names()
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

    def cell_types(self) -> dict[str, str]:
        return {LABEL: "string"}

    def scoring(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Score:
        scores = self.scores(engine, self._with_model_output(schema), graphs, runtime)
        engine.usual_reserve = Reserve.total(engine.usual_reserve, self.reserve(engine))
        output, names = schema.outputs[-1], schema.result_names[-1]
        labels = pa.array([*map(str, self.classes)], pa.large_string())

        def score(call: Call) -> list[Piece]:
            count, row_major = call.table.rows, call.table.row_major
            collector = make_collector(output, names, schema.layout, count, row_major)
            missing = np.zeros(count, bool) if call.propagate else None
            best = np.full(count, -1, np.int32)
            for rows, values in scores(call, missing):
                logits = values * self.scale + self.bias
                collector.add(rows, logits if output.name == LOGITS else self._shares(logits))
                best[rows] = np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))
            pieces = collector.finish(missing)
            if output.name == LOGITS:
                return pieces
            chosen = pa.array(best, mask=(best < 0) | (False if missing is None else missing))
            return [Column(LABEL, labels.take(chosen)), *pieces]

        return score

    def scores_behind(self, logits: Array) -> Array:
        return (logits - self.bias) / self.scale

    def _shares(self, logits: Array) -> Array:
        whole: Array = (
            np.logaddexp(0, logits)
            if self.independent
            else np.logaddexp.reduce(logits, axis=1, keepdims=True)
        )
        return np.exp(logits - whole)  # type: ignore[no-any-return]
