"""What the estimators and the command line share: fit a task, keep it ready, and score."""

import contextlib
import copy
import functools
import operator
import os
import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from onnxtransform._core.byte_sizes import parse_bytes
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import (
    ModelError,
    OnnxTransformError,
    SchemaError,
    check_choice,
    short,
)
from onnxtransform._core.message import InPython, Parameter
from onnxtransform._core.notices import Notices
from onnxtransform._engine.booster_tables import as_its_library_reads
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex, index_like_fitted
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.fitting import Choices, check_early_rows
from onnxtransform._engine.known_names import index_by_known_names, known_names
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.report import PlanReport
from onnxtransform._engine.reuse.options import CacheOptions
from onnxtransform._execution.opening import check_opening
from onnxtransform._execution.runtime import Runtime
from onnxtransform._execution.scheduler.profiler import Profiler
from onnxtransform._execution.settings import Settings, resolve_settings
from onnxtransform._graph.graph import Graph
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._native import MOST_FEW_ROWS, RowEnding
from onnxtransform._platform.fork import PerProcess
from onnxtransform._scorer import shared_fits
from onnxtransform._scorer.stored import Stored
from onnxtransform._source.bundle import MAIN, Bundle
from onnxtransform._tables import Table, as_row, frame_of_records, read_lazy, read_table
from onnxtransform._tasks.candidates.wordings import Asked
from onnxtransform._tasks.task import ReadyTask, Task
from onnxtransform._tasks.task_output import task_output_in

RUNTIME_PARAMETERS = (
    "backend",
    "memory_limit",
    "stream_options",
    "threads",
    "batch_size",
    "providers",
    "fallback_to_cpu",
    "session_options",
)
_read_runtime_parameters = operator.attrgetter(*RUNTIME_PARAMETERS)
_MISSING_CHOICES = ("error", "propagate")
_LAZY_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class _Live:
    """A task that is ready, and what it was made ready for."""

    ready: ReadyTask
    bundle: Bundle
    parameters: tuple[Any, ...]
    endings: dict[tuple[Any, ...], RowEnding | None] = field(default_factory=dict, init=False)


class Scorer(Stored):
    """Its methods are private, since the estimators inherit them."""

    handle_missing: str
    mix_rows: bool
    verbose: bool
    cache_limit: Any
    _live: PerProcess[_Live]

    def _choose(self, graph: Graph, choices: Choices, named: Task | None) -> tuple[Task, Choices]:
        """Choose the task and its outputs. ``named`` is the task of a model by name."""
        raise NotImplementedError

    def _asked(self) -> Asked:
        """Read ``candidates``, and check the parameters that go with it."""
        raise NotImplementedError

    @property
    def _propagates(self) -> bool:
        choice = self.handle_missing
        if not isinstance(choice, str) or choice not in _MISSING_CHOICES:
            check_choice(Parameter("handle_missing"), choice, _MISSING_CHOICES)
        return choice == "propagate"

    def _settings(self) -> Settings:
        return resolve_settings(**{name: getattr(self, name) for name in RUNTIME_PARAMETERS})

    def _fit(self, X: Any, *, persist: bool = True) -> Table:
        """Without ``persist``, this is a stand-in that scores one table and is dropped."""
        check_choice(Parameter("embed_model"), self.embed_model, ("auto", True, False))
        bundle = self._current_bundle().unfitted(self.model)
        self._unfit()
        if lazy := read_lazy(X):
            X = lazy.head(_LAZY_SAMPLE_ROWS)
        settings, key = self._settings(), self._fit_key(X) if self._cache_place() else None
        if key and (recalled := shared_fits.recall(self, key, bundle, self._read_ahead)):
            (bundle, ready), table = recalled, read_table(X)
            check_early_rows(ready.engine, table, self._propagates)
            self._become_fitted(bundle, ready)
            return table
        named = self._named_task(bundle)
        graphs = _open(bundle, settings)
        with bundle.pinning() if persist else contextlib.nullcontext():
            ready, table = self._fit_task(
                bundle, graphs, named, X, Runtime(settings, graphs.values())
            )
            if persist and table.rows == 0:
                raise SchemaError(
                    "X has no rows.", "fit tries the model on a few, so pass at least one."
                )
            report = self._report(ready) if persist else None
        graphs[MAIN].model.files.check_reads(bundle.fingerprint)
        if report:
            self.plan_, self.backend_ = report, report.backend
        self._become_fitted(bundle, ready)
        if key and (named is None or named.free_of_cells):
            bundle.pin()
            shared_fits.remember(self, key, bundle, ready)
        return table

    def _fit_task(
        self, bundle: Bundle, graphs: dict[str, Graph], named: Task | None, X: Any, runtime: Runtime
    ) -> tuple[ReadyTask, Table]:
        graph, inputs, keep = graphs[MAIN], self.inputs, getattr(self, "keep", None)
        recorded = read_metadata(graph.model.proto) or Metadata()
        X = as_row(X, recorded.columns or [n for n in graph.inputs if n not in graph.stored])
        if named:
            named, inputs = named.with_inputs(inputs, keep, read_table(X), graph, bundle)
            is_plain = self.candidates is None and getattr(self, "outputs", None) is None
            if is_plain and inputs is not self.inputs:
                named.check_bare_column(inputs)
        choices = Choices(
            inputs=inputs,
            keep=keep,
            propagate=self._propagates,
            mix_rows=self.mix_rows,
            cached=self.cache is not None,
            by_name=named is not None,
        )
        if self.candidates is not None:
            from onnxtransform._tasks.candidates.fitting import CandidateFit

            return CandidateFit(bundle, graphs, X, choices, runtime, self._asked()).fit(named)
        own = named.graph if named else MAIN
        task, choices = self._choose(graphs[own], choices, named)
        return replace(task, graph=own).fit(bundle, graphs, X, choices, runtime)

    def _fit_key(self, X: Any) -> bytes | None:
        """The key is equal for two fits of one model that differ at most in their tables' rows."""
        if not isinstance(self.model, str | os.PathLike):
            return None
        parameters = {**self._parameters(), "cache": None, "verbose": None}
        try:
            if spec := task_output_in(parameters.get("outputs")):
                # A notebook may define a class anew under its old name.
                parameters["outputs"] = spec._without_classes(), parameters["outputs"]
            table = read_table(X)
            key = pickle.dumps((type(self), sorted(parameters.items()), table.named, table.names))
        except (OnnxTransformError, pickle.PicklingError, TypeError, AttributeError):
            return None
        return key if table.rows else None

    def _cache_place(self) -> tuple[Path, int] | None:
        """Give the folder of the cache, and its limit."""
        if self.cache is None:
            return None
        if not isinstance(self.cache, str | os.PathLike) or not os.fspath(self.cache):
            raise SchemaError(
                Parameter("cache") + f"={short(self.cache)} is not valid.",
                "pass a folder" + InPython(", or None") + ".",
            )
        return Path(self.cache).expanduser(), parse_bytes(self.cache_limit, "cache_limit")

    def _become_fitted(self, bundle: Bundle, ready: ReadyTask) -> None:
        schema = ready.schema
        self._bundle, self._task, self._schema = bundle, ready.task, schema
        self._live = PerProcess()
        self._live.value = self._live_with(ready)
        self.n_features_in_ = len(schema.columns_in)
        if schema.named and all(isinstance(name, str) for name in schema.columns_in):
            self.feature_names_in_ = np.array(schema.columns_in, object)

    def _live_with(self, ready: ReadyTask) -> _Live:
        return _Live(ready, self._bundle, copy.deepcopy(_read_runtime_parameters(self)))

    def _report(self, ready: ReadyTask) -> PlanReport:
        task, cached = ready.task, self.cache is not None
        if ready.report:
            return ready.report(cached)
        return PlanReport(ready.engine, ready.schema, task.read, task.cell_types(), cached)

    def __getattr__(self, name: str) -> Any:
        # As properties, scikit-learn's HTML repr would evaluate these, and open the model.
        if name in ("backend_", "plan_") and self._is_fitted():
            report = self._report(self._ready())
            self.plan_, self.backend_ = report, report.backend
            return vars(self)[name]
        return object.__getattribute__(self, name)

    def _forget_plan(self) -> None:
        self.__dict__.pop("backend_", None)
        self.__dict__.pop("plan_", None)

    def _reopen(self, settings: Settings | None = None) -> tuple[Prepared, dict[str, Graph]]:
        """Open the fitted model's graphs, and rewrite the main one as ``fit`` did."""
        bundle, settings = self._current_bundle(), settings or resolve_settings()
        graphs = _open(bundle, settings)
        self._bundle = bundle
        return self._task.prepare(graphs[self._task.graph], self._schema, settings), graphs

    def _ready(self) -> ReadyTask:
        live = self._live.value
        if live is None or not self._is_current(live):
            live = self._live.get(self._start, self._is_current)
        return live.ready

    def _engine(self) -> Engine:
        return self._ready().engine

    def _is_current(self, live: _Live) -> bool:
        return live.parameters == _read_runtime_parameters(self) and live.bundle.stands_for(
            self.model, self.variant
        )

    def _start(self) -> _Live:
        prepared, graphs = self._reopen(settings := self._settings())
        runtime = Runtime(settings, graphs.values())
        return self._live_with(self._task.start(prepared, self._schema, graphs, runtime))

    def _score(
        self, X: Any, notices: Notices | None = None, ready: ReadyTask | None = None
    ) -> tuple[Table, ColumnIndex, list[Piece]]:
        """Whoever passes ``notices`` also shows them."""
        table, index = self._read(X)
        try:
            return table, index, self._run(ready or self._ready(), table, index, notices)
        except ModelError:
            if self._live.value is None or not self._bundle.changed():
                raise
        # The files were written to. If they hold the same bytes as before, that does no harm.
        self._live.value = None
        return table, index, self._run(ready or self._ready(), table, index, notices)

    def _few_rows(
        self,
        X: Any,
        ending: Callable[..., RowEnding | None] | None = None,
        *arguments: Any,
        ready: ReadyTask | None = None,
    ) -> Any:
        """Score a dict, a short list of rows or a small array in one native call, or give None.

        The result is a new matrix for each output, or what ``ending(self, *arguments)`` makes of
        them. None leaves the rows to ``_score``, which also words any error.
        """
        kind, own = type(X), self.__dict__
        if kind is not dict:
            rows = len(X) if kind is list or (kind is np.ndarray and X.ndim == 2) else 0
            if not 0 < rows <= MOST_FEW_ROWS:
                return None
        if "_live" not in own or (live := own["_live"].value) is None or not self._is_current(live):
            return None
        choice, engine = own["handle_missing"], (ready := ready or live.ready).engine
        if own["verbose"] or own["cache"] is not None or ready.score != engine.score:
            return None
        if type(choice) is not str or choice not in _MISSING_CHOICES:
            return None
        finish = None
        if ending and (finish := live.endings.get(key := (ending, arguments))) is None:
            if key not in live.endings:
                live.endings[key] = ending(self, *arguments)
            if (finish := live.endings[key]) is None:
                return None
        result = engine.score_rows(X, finish)
        try:
            engine.prepared.graph.model.files.check_reads(live.bundle.fingerprint)
        except ModelError:
            return None
        return result

    def _read(self, X: Any) -> tuple[Table, ColumnIndex]:
        """Wrap the table, and find the fitted columns in it."""
        schema = self._schema
        if schema.named:
            X = as_row(X, schema.needed, schema.columns_in)
        elif type(X) is not np.ndarray or X.dtype.names:
            prepared = self._engine().prepared
            if (known := prepared.shared.get(known_names)) is None:
                known = prepared.shared[known_names] = known_names(prepared, schema)
            X = as_row(X, [name for _, name in known])
            table = read_table(X, one_column=schema.one_column)
            if table.named and (
                index := index_by_known_names(
                    table.names, known, schema, prepared, table.keyed_rows
                )
            ):
                return table, index
        table = read_table(X, one_column=schema.one_column)
        owner = type(self).__name__
        return table, index_like_fitted(
            table, schema.columns_in, schema.named, schema.needed, owner
        )

    def _run(
        self, ready: ReadyTask, table: Table, index: ColumnIndex, notices: Notices | None
    ) -> list[Piece]:
        cache, engine = None, ready.engine
        table = as_its_library_reads(table, index, ready.schema, engine.prepared.metadata)
        if self.cache is not None and not engine.executor.profiles:
            self._bundle.pin()
            place, fingerprint = self._cache_place(), self._bundle.fingerprint
            assert place and fingerprint
            cache = CacheOptions(*place, fingerprint)
        if notices:
            pieces = ready.score(Call(table, index, self._propagates, notices, cache))
        else:
            with Notices(self.verbose, table.rows) as own:
                pieces = ready.score(Call(table, index, self._propagates, own, cache))
        engine.prepared.graph.model.files.check_reads(self._bundle.fingerprint)
        if self.__dict__.get("backend_") == "ort" != engine.executor.backend:
            self._forget_plan()  # these rows did not fit beside the whole model
        return pieces

    def _stand_in(self, X: Any) -> Self:
        """Give this scorer if it is fitted, or else a fitted copy, to leave this one as it is."""
        if self._is_fitted():
            return self
        twin = self._twin()
        twin._fit(X, persist=False)
        return twin

    def _profile(self, X: Any) -> Any:
        fitted = self._stand_in(X)
        engine = fitted._engine()
        fitted._ready().runtime.release()  # both at once would break the memory limit
        prepared, graphs = fitted._reopen(engine.settings)
        prepared = replace(prepared, shared=engine.prepared.shared)
        with tempfile.TemporaryDirectory() as folder:
            profiler = Profiler(folder, prepared.graph.model.files)
            runtime = Runtime(engine.settings, graphs.values(), profiler)
            ready = fitted._task.start(prepared, fitted._schema, graphs, runtime)
            try:
                fitted._score(X, ready=ready)
            finally:
                runtime.release()
        return frame_of_records(profiler.records(), Profiler.COLUMNS)


def _open(bundle: Bundle, settings: Settings) -> dict[str, Graph]:
    models = bundle.open(functools.partial(check_opening, settings))
    return {name: Graph.of(model) for name, model in models.items()}
