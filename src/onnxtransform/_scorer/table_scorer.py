"""A scorer whose results are the columns of a table."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.columns import Column, column_text, single_columns
from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.message import InPython, Message, Parameter, fix
from onnxtransform._core.notices import Notices
from onnxtransform._engine.fitting import Choices
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.decoder_signature import has_cache, is_decoder
from onnxtransform._graph.graph import Graph
from onnxtransform._inputs.prompt.spec import Prompt
from onnxtransform._inputs.sources import sources_in
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._scorer.shipping import Shipment
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._tables import LazyTable, Table, read_lazy
from onnxtransform._tasks.candidates.wordings import CANDIDATES, Asked, read_candidates
from onnxtransform._tasks.contributions.spec import contributions_in
from onnxtransform._tasks.registry import task_by_name, task_called
from onnxtransform._tasks.task import ReadyTask, Task
from onnxtransform._tasks.task_output import task_output_in
from onnxtransform._tasks.tensors import Tensors

_GENERATION = "generation"


def _continues_text(graph: Graph, named: Task | None) -> bool:
    """A decoder by name is otherwise an embedder. A classifier gives logits too."""
    return named.name == "embed" and is_decoder(graph) if named else has_cache(graph)


def _refuse_own_columns(outputs: Any, named: Task, graph: Graph) -> None:
    """``outputs`` names tensors, and a column that the task computes from them is none."""
    for name in outputs if isinstance(outputs, list | tuple) else [outputs]:
        if isinstance(name, str) and name in named.cell_types() and name not in graph.producers:
            alone = " OnnxClassifier.predict gives only the label." if name == "label" else ""
            raise SchemaError(
                Parameter("outputs") + f" names tensors, but {name!r} is a column of the result.",
                Message(
                    "leave out " + Parameter("outputs") + ", and select that column afterwards.",
                    InPython(alone),
                ),
            )


class TableScorer(Scorer):
    """``OnnxTransformer`` without scikit-learn, which the command line can do without."""

    outputs: Any
    layout: str
    keep: Any

    def __init__(
        self,
        model: Any,
        *,
        variant: str | None = None,
        inputs: Any = None,
        outputs: Any = None,
        candidates: Any = None,
        layout: str = "flat",
        keep: Any = None,
        handle_missing: str = "error",
        batch_size: int | str = "auto",
        mix_rows: bool = False,
        backend: str = "auto",
        memory_limit: int | str | None = None,
        stream_options: dict[str, Any] | None = None,
        threads: int | None = None,
        providers: Any = None,
        fallback_to_cpu: bool = False,
        session_options: dict[str, Any] | None = None,
        embed_model: bool | str = "auto",
        verbose: bool = False,
        cache: str | os.PathLike[str] | None = None,
        cache_limit: int | str = "10GiB",
    ) -> None:
        self._store(locals())

    def _choose(self, graph: Graph, choices: Choices, named: Task | None) -> tuple[Task, Choices]:
        choices = replace(choices, outputs=self.outputs, layout=self.layout)
        read, asked = named.read if named else (), task_output_in(self.outputs)
        decodes = named is not None and named.decodes
        if self.outputs is None and self._generates() and _continues_text(graph, named):
            named = task_called(_GENERATION)(read=read)
        if named and self.outputs is None:
            if "input_ids" not in graph.inputs:
                from onnxtransform._tasks.objects import task, ultralytics

                named = task.Detect(read=read) if ultralytics.is_detector(graph) else named
            return named.with_outputs(choices, graph)
        if named:
            _refuse_own_columns(self.outputs, named, graph)
        if asked:
            kind = task_called(asked.task_name)
            is_own = isinstance(named, kind) or (decodes and asked.task_name == _GENERATION)
            own = named if named and is_own else kind(read=read)
            return own.with_outputs(choices, graph)
        if not (specs := contributions_in(self.outputs)):
            return Tensors(read=read), choices
        from onnxtransform._scorer.explaining import first_fit

        return first_fit(graph, choices, specs, read)

    def _generates(self) -> bool:
        """Tell whether the parameters ask for text, should the model be a decoder."""
        if self.outputs is None:
            has_prompt = any(isinstance(each, Prompt) for each in sources_in(self.inputs))
            return has_prompt and self.candidates is None
        return getattr(task_output_in(self.outputs), "task_name", None) == _GENERATION

    def _may_decode(self) -> bool:
        return super()._may_decode() or self._generates()

    def _asked(self) -> Asked:
        if self.outputs is not None:
            raise SchemaError(
                CANDIDATES + " decides the columns of the result, but others are asked for too.",
                "leave out " + Parameter("outputs") + ".",
            )
        return read_candidates(self.candidates)

    def _fit(self, X: Any, *, persist: bool = True) -> Table:
        specs = contributions_in(self.outputs).values()
        if hasattr(X, "__next__") and any(each.background is X for each in specs):
            raise SchemaError(
                "X is also the background, but a reader gives its rows only once.",
                "open a second reader for the background.",
            )
        return super()._fit(X, persist=persist)

    def _read_ahead(self, bundle: Bundle) -> None:
        super()._read_ahead(bundle)
        asked = task_output_in(self.outputs)
        if task := task_called(asked.task_name) if asked else task_by_name(bundle):
            task.read_ahead(bundle)
        if self._generates():
            named = task_by_name(bundle)
            (named if named and named.decodes else task_called(_GENERATION)).read_ahead(bundle)

    def _fit_key(self, X: Any) -> bytes | None:
        """No key would show that a background's files have changed."""
        specs = contributions_in(self.outputs).values()
        return None if any(each.background is not None for each in specs) else super()._fit_key(X)

    def _fit_task(
        self, bundle: Bundle, graphs: dict[str, Graph], named: Task | None, X: Any, runtime: Runtime
    ) -> tuple[ReadyTask, Table]:
        ready, table = super()._fit_task(bundle, graphs, named, X, runtime)
        if not contributions_in(self.outputs):
            return ready, table
        from onnxtransform._scorer.explaining import finish_fit

        return finish_fit(self, self.outputs, bundle, graphs[MAIN], ready), table

    def _transform_any(self, X: Any, library: type[Table] | None = None) -> Any:
        """Score a table in memory into one of this library, or of its own. A lazy one stays so."""
        fitted = self._stand_in(X)
        if lazy := read_lazy(X):
            fitted._ready()  # opened before the copy is made, so that both have it
            return fitted._twin()._transform_lazily(lazy)
        return fitted._transform(X, library=library)

    def _transform_lazily(self, lazy: LazyTable) -> Any:
        schema, columns = self._schema, lazy.names
        needed = set(schema.needed)
        # Otherwise all columns bind by position, or the error should see them all.
        if schema.named and not schema.keep_all and needed and needed <= set(columns):
            columns = [name for name in columns if name in needed]
        empty_result = self._transform(lazy.empty(columns), Notices())
        return lazy.map(Shipment(self), columns, empty_result)

    def _transform(
        self, X: Any, notices: Notices | None = None, library: type[Table] | None = None
    ) -> Any:
        table, index, results = self._score(X, notices)
        schema = self._schema
        if schema.keep_all and schema.named and table.named and len(table.names) > len(schema.keep):
            new = [name for name in table.names if name not in schema.keep]
            if new:
                raise SchemaError(
                    fix(keep="all")
                    + f" would lose {listing(new)}, which the table did not have in fit.",
                    "drop those columns, or fit again.",
                    column=new[0],
                )
        keep = index.positions(schema.keep)
        if library is None or (isinstance(table, library) and table.named):
            return table.assemble(keep, results)
        kept = zip(single_columns(table.select(keep)), schema.keep, strict=True)
        # A frame may adopt an array as it is, and a write into the result would then change X.
        own = [
            Column(column_text(name), v.copy() if isinstance(v, np.ndarray) else v)
            for (_, v), name in kept
        ]
        return library.build([*own, *results], table)
