"""Contributions for a scorer: as an entry of ``outputs``, and as a method of a fitted one.

Either way, the model is first fitted for its predictions. That settles how columns are cast, and
only then can a background be read and the result's columns be named.
"""

import contextlib
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from onnxtransform._core.columns import Block, column_text
from onnxtransform._core.errors import (
    MemoryLimitError,
    OnnxTransformError,
    SchemaError,
    counted,
    renumber,
    short,
)
from onnxtransform._core.message import InPython, Parameter, fix
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.booster_tables import as_its_library_reads
from onnxtransform._engine.call import Call
from onnxtransform._engine.fitting import Choices
from onnxtransform._engine.output import Output
from onnxtransform._engine.schema import MOST_COLUMNS, Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.shares import not_additive
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._platform.fork import PerProcess
from onnxtransform._scorer.companions import companion
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._source.configuration import Setting
from onnxtransform._tables import Table, read_lazy
from onnxtransform._tasks.contributions.background import Chunks, Summarizer
from onnxtransform._tasks.contributions.explainer import Explainer, Summary, Variant
from onnxtransform._tasks.contributions.facts import facts_of
from onnxtransform._tasks.contributions.spec import (
    NAME,
    BackgroundSummary,
    Contributions,
    named_outputs,
)
from onnxtransform._tasks.contributions.task import Explain
from onnxtransform._tasks.task import ReadyTask

_BACKGROUND = "the background"
_LINKS = (None, "sigmoid", "softmax", "log_softmax")


class Explained(NamedTuple):
    table: Table | None
    """The table that was explained, or None if it was Python's own rows, which give an array."""
    names: list[Hashable]
    values: Array
    """Under ``handle_missing="propagate"``, a row without a result is masked."""

    def as_table(self) -> Any:
        return result_table(self.table, self.names, self.values) if self.table else self.values


def result_table(like: Table, names: list[Hashable], values: Array) -> Any:
    return like.assemble([], [Block(names, values)])


class _Study(NamedTuple):
    """What a fitted scorer's contributions share, for any target and background."""

    task: Explain
    schema: Schema
    explainer: Explainer


def explain(
    scorer: Scorer,
    X: Any,
    target: Any,
    background: Any,
    classes: Sequence[Any] | None = None,
    classifies: bool | None = None,
) -> Explained:
    """``classes`` are the user's names for the model's classes, in the model's order."""
    study = _study(scorer, classifies)
    explainer, summary = study.explainer, None
    position = explainer.position_of(target, classes)
    if background is not None:
        # It is read on every call, since nothing cheaper would show that it has changed.
        summarizer = companion(
            scorer, "background", classifies, lambda own: Summarizer(explainer, study.schema, own)
        )
        summary, _ = _summarize(_twin_with(scorer, study.schema), summarizer, background)
    variant = Variant(position, summary)
    key = classifies, position, None if summary is None else variant.digest()
    task, schema, live = companion(
        scorer, "contributions", key, lambda own: _start(scorer, study, variant, own)
    )
    names = explainer.columns.names
    if live.value and (matrices := scorer._few_rows(X, ready=live.value.ready)):
        return Explained(None, [*names], matrices[0])
    twin = _twin_with(scorer, schema)
    twin._task, twin._live = task, live
    table, index, (piece,) = twin._score(X)
    if table.named and not schema.named:
        count = explainer.columns.from_table
        names = distinct_names(
            [table.names[at] for at in index.positions(names[:count])], names[count:]
        )
    return Explained(table, [*names], piece.values)


def in_model_order(scorer: Scorer, classifies: bool | None, values: Array) -> Array:
    """Put the columns of X in the order of the model's own features."""
    columns = _study(scorer, classifies).explainer.columns
    own = [at for at in dict.fromkeys(columns.of_origins.tolist()) if at < columns.from_table]
    return values[:, [*own, *range(columns.from_table, values.shape[1])]]


def distinct_names(columns: list[Hashable], others: list[Hashable]) -> list[Hashable]:
    """Append the other names, each with as many underscores as make it new."""
    taken = set(columns)
    for name in map(str, others):
        while name in taken:
            name += "_"
        taken.add(name)
        columns.append(name)
    return columns


def _study(scorer: Scorer, classifies: bool | None) -> _Study:
    engine = scorer._engine()
    shared, schema = engine.prepared.shared, scorer._schema
    if (found := shared.get((_Study, classifies))) is None:
        for output in schema.requests.values():
            if output.pool or output.take is not None or output.apply not in _LINKS:
                raise not_additive(f"its prediction is {output!r}", "name a plain tensor")
        graph = Graph.of(engine.prepared.graph.model)
        tensors = [output.tensor for output in schema.requests.values()]
        task = Explain(predictions=predictions_of(graph, tensors), classifies=classifies)
        schema = replace(schema, requests={}, outputs=[], layout="flat", keep=[], keep_all=False)
        found = _Study(task, schema, task.explainer(graph, schema, engine.settings))
        shared[_Study, classifies] = found
    return found


def predictions_of(graph: Graph, tensors: Sequence[str]) -> list[str]:
    """Add the tensor in which an export has the position of each row's class."""
    positions = (read_metadata(graph.model.proto) or Metadata()).class_positions
    return [*dict.fromkeys([*tensors, *[str(positions)] * (positions in graph.producers)])]


def _start(
    scorer: Scorer, study: _Study, variant: Variant, runtime: Runtime
) -> tuple[Explain, Schema, PerProcess[Any]]:
    task, schema, explainer = study
    task = replace(task, variants={NAME: variant})
    output = explainer.output(NAME, variant, [*map(column_text, explainer.columns.names)])
    schema = replace(schema, requests={NAME: Output(task.predictions[0])}, outputs=[output])
    prepared = explainer.with_contributions(task.variants, [NAME])
    live: PerProcess[Any] = PerProcess()
    live.value = scorer._live_with(task.start(prepared, schema, {MAIN: prepared.graph}, runtime))
    return task, schema, live


def _twin_with(scorer: Scorer, schema: Schema) -> Scorer:
    twin = scorer._twin()
    twin._schema = schema
    return twin


def _summarize(reader: Scorer, summarizer: Summarizer, background: Any) -> tuple[Summary, int]:
    """``reader`` is fitted, and needs no columns but those that feed the model."""
    first_row = 0

    def calls(notices: Notices) -> Iterator[Call]:
        nonlocal first_row
        schema, metadata = reader._schema, reader._engine().prepared.metadata
        for chunk in _chunks_of(background, schema):
            table, index = reader._read(chunk)
            table = as_its_library_reads(table, index, schema, metadata)
            yield Call(table, index, reader._propagates, notices)
            first_row += table.rows
            del chunk, table

    try:
        with Notices(reader.verbose) as notices, contextlib.closing(calls(notices)) as each:  # type: ignore[type-var]
            return summarizer.summarize(each)
    except MemoryLimitError:
        raise
    except OnnxTransformError as error:
        if error.row is None and _BACKGROUND not in str(error.cause).lower():
            error.cause = "The background cannot be used. " + error.cause
        renumber(error, first_row, _BACKGROUND)
        raise


def _chunks_of(background: Any, schema: Schema) -> Iterator[Any]:
    if isinstance(background, Chunks):
        return iter(background.tables)
    if isinstance(background, str | os.PathLike):
        raise SchemaError(
            f"The background is {short(background)}, which is not a table.",
            "read that file into a table first, in memory or lazy.",
        )
    if lazy := read_lazy(background):
        needed = set(schema.needed)
        by_name = schema.named and needed <= set(lazy.names)
        return lazy.chunks([name for name in lazy.names if name in needed or not by_name])
    return iter([background])


def first_fit(
    graph: Graph, choices: Choices, specs: dict[str, Contributions], read: Sequence[Setting]
) -> tuple[Explain, Choices]:
    """Give the task, and the choices with the model's predictions in place of contributions."""
    pairs = named_outputs(choices.outputs)
    if not all(isinstance(name, str) for name, _ in pairs) or len(dict(pairs)) < len(pairs):
        raise SchemaError(
            Parameter("outputs") + f"={short(choices.outputs)} is not valid.",
            "give each entry a name of its own, as in {column name: tensor name or Contributions}.",
        )
    task = Explain(read=read, predictions=predictions_of(graph, graph.outputs), specs=specs)
    tensors = {name: each for name, each in pairs if name not in specs}
    return task, replace(choices, outputs=tensors | task.prediction_requests)


def finish_fit(
    scorer: Scorer, given: Any, bundle: Bundle, graph: Graph, ready: ReadyTask
) -> ReadyTask:
    """Put contributions in place of those predictions. ``given`` is the ``outputs`` parameter."""
    names, bare = [name for name, _ in named_outputs(given)], not isinstance(given, Mapping)
    task, fitted, runtime = ready.task, ready.schema, ready.runtime
    assert isinstance(task, Explain)
    explainer = Explainer(
        ready.engine.prepared, fitted, [*task.prediction_requests], None, runtime.settings
    )
    reader, variants, read = scorer._twin(), {}, list(task.read)
    reader._become_fitted(bundle, ready)
    reader._schema = replace(fitted, keep=[], keep_all=False)
    for name, spec in task.specs.items():
        position, summary, rows = explainer.position_of(spec.target), None, None
        if isinstance(spec.background, BackgroundSummary):
            summary = _recalled(spec.background, bundle)
        elif spec.background is not None:
            summarizer = Summarizer(explainer, fitted, runtime)
            summary, rows = _summarize(reader, summarizer, spec.background)
            del summarizer
        variants[name] = Variant(position, summary)
        source = None if summary is None else _BACKGROUND
        source = f"a background of {counted(rows, 'row')}" if rows else source
        read += facts_of(name, explainer, position, source)
    outputs = {each.name: each for each in fitted.outputs}
    columns = [*map(column_text, explainer.columns.names)]
    taken = {*map(column_text, fitted.keep)}
    for output, own in zip(fitted.outputs, fitted.result_names, strict=True):
        taken.update(own if output.name in names else ())
    for name, variant in variants.items():
        output = explainer.output(name, variant, columns)
        outputs[name] = replace(output, bare=bare and taken.isdisjoint(columns))
    requests = {name: fitted.requests.get(name) or Output(task.predictions[0]) for name in names}
    schema = replace(fitted, requests=requests, outputs=[outputs[name] for name in names])
    _check_names(schema, variants)
    runtime.release()
    task = replace(task, variants=variants, read=read)
    new = task.start(explainer.with_contributions(variants, names), schema, {MAIN: graph}, runtime)
    new.engine.usual_reserve = ready.engine.usual_reserve
    return new


def _check_names(schema: Schema, variants: dict[str, Variant]) -> None:
    for output in schema.outputs:
        if output.name in variants and schema.layout == "flat" and output.width > MOST_COLUMNS:
            raise SchemaError(
                f"Output {output.name!r} would take {output.width:,} columns, and the most is "
                f"{MOST_COLUMNS:,}.",
                "pass " + fix(layout="nested") + ".",
            )
    schema.check_names()


def _recalled(summary: BackgroundSummary, bundle: Bundle) -> Summary:
    bundle.pin()
    if summary.fingerprint != bundle.fingerprint:
        raise SchemaError(
            "This estimator came from a pickle, which holds its background only as it applies to "
            "the model of that time.",
            "pass the table again"
            + InPython(", with set_params(outputs=Contributions(background=X_train))")
            + ".",
        )
    return summary.arrays
