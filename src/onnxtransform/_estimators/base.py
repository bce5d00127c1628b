"""What all our estimators do: fit a schema, keep an engine in each process, and score."""

import contextlib
import copy
import functools
import operator
import os
import pickle
import tempfile
from dataclasses import dataclass, replace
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
from onnxtransform._core.notices import Notices
from onnxtransform._estimators import recent_fit
from onnxtransform._estimators.by_name import with_configured_inputs
from onnxtransform._estimators.export.skl2onnx_hooks import Skl2OnnxHooks
from onnxtransform._estimators.image_options import with_image_options
from onnxtransform._estimators.origin import Origin
from onnxtransform._estimators.stored import StoredEstimator
from onnxtransform._executor.executor import Executor, analyse
from onnxtransform._executor.opening import check_opening
from onnxtransform._executor.settings import Settings, resolve_settings
from onnxtransform._graph.graph import Graph
from onnxtransform._model.builder import Builder
from onnxtransform._model.fields import Field
from onnxtransform._model.metadata import Metadata, read_metadata
from onnxtransform._platform.fork import PerProcess
from onnxtransform._runtime.profiler import Profiler
from onnxtransform._scoring.binding.requests import tokenizers_named
from onnxtransform._scoring.columns import ColumnIndex, index_like_fitted
from onnxtransform._scoring.engine import Engine
from onnxtransform._scoring.export.step import append_step
from onnxtransform._scoring.fitting import Choices, check_early_rows, fit_schema
from onnxtransform._scoring.known_names import index_by_known_names, known_names
from onnxtransform._scoring.prepared import (
    Prepared,
    add_heads,
    prepare,
    with_constants,
    with_padding,
)
from onnxtransform._scoring.report import PlanReport
from onnxtransform._scoring.reuse.cache import CacheOptions
from onnxtransform._tables import Table, as_row, frame_of_records, read_lazy, read_table

_RUNTIME_PARAMETERS = (
    "backend",
    "memory_limit",
    "stream_options",
    "threads",
    "batch_size",
    "providers",
    "fallback_to_cpu",
    "session_options",
)
_read_runtime_parameters = operator.attrgetter(*_RUNTIME_PARAMETERS)
_MISSING_CHOICES = ("error", "propagate")
_LAZY_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class _Live:
    """An engine, and what it was built for."""

    engine: Engine
    origin: Origin
    parameters: tuple[Any, ...]


class OnnxEstimator(StoredEstimator, Skl2OnnxHooks):
    handle_missing: str
    mix_rows: bool
    verbose: bool
    cache: Any
    cache_limit: Any
    _live: PerProcess[_Live]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _choices(self, graph: Graph, config: dict[str, Any] | None) -> Choices:
        """``config`` is that of a model by name."""
        raise NotImplementedError

    @property
    def _propagates(self) -> bool:
        choice = self.handle_missing
        if not isinstance(choice, str) or choice not in _MISSING_CHOICES:
            check_choice("handle_missing", choice, _MISSING_CHOICES)
        return choice == "propagate"

    def _settings(self) -> Settings:
        return resolve_settings(**{name: getattr(self, name) for name in _RUNTIME_PARAMETERS})

    def _live_with(self, engine: Engine) -> _Live:
        return _Live(engine, self._origin, copy.deepcopy(_read_runtime_parameters(self)))

    def _fit(self, X: Any, *, for_keeps: bool = True) -> Table:
        """Without ``for_keeps``, this is a stand-in that scores one table and is dropped."""
        check_choice("embed_model", self.embed_model, ("auto", True, False))
        origin = self._current_origin().unfitted(self.model)
        self._unfit()
        if lazy := read_lazy(X):
            X = lazy.head(_LAZY_SAMPLE_ROWS)
        settings, key = self._settings(), self._fit_key(X) if self._cache_place() else None
        if key and (
            recalled := recent_fit.recall(self, key, origin, tokenizers_named(self.inputs))
        ):
            (origin, engine), table = recalled, read_table(X)
            check_early_rows(engine, table, self._propagates)
            self._become_fitted(origin, engine)
            return table
        graph = Graph.of(origin.open(functools.partial(check_opening, settings)))
        recorded = read_metadata(graph.model.proto) or Metadata()
        X = as_row(X, recorded.columns or [n for n in graph.inputs if n not in graph.stored])
        with origin.pinning() if for_keeps else contextlib.nullcontext():
            config = origin.configured()
            choices = self._choices(graph, config)
            if config:
                choices = with_configured_inputs(choices, config, graph, read_table(X).names)
            choices = replace(
                with_image_options(choices, origin, graph), cached=self.cache is not None
            )
            _, engine, table = fit_schema(graph, X, choices, settings, origin.tokenizer)
            if for_keeps and table.rows == 0:
                raise SchemaError(
                    "X has no rows.", "fit tries the model on a few, so pass at least one."
                )
            report = PlanReport(engine, cached=self.cache is not None) if for_keeps else None
        graph.model.files.check_reads(origin.fingerprint)
        if report:
            self.plan_, self.backend_ = report, engine.executor.backend
        self._become_fitted(origin, engine)
        if key:
            origin.pin()
            recent_fit.remember(self, key, origin, engine)
        return table

    def _fit_key(self, X: Any) -> bytes | None:
        """Equal for two fits of one model that differ at most in the rows of their tables."""
        if not isinstance(self.model, str | os.PathLike):
            return None
        parameters = {**self.get_params(deep=False), "cache": None, "verbose": None}
        try:
            table = read_table(X)
            key = pickle.dumps((type(self), parameters, table.named, table.names))
        except (OnnxTransformError, pickle.PicklingError, TypeError, AttributeError):
            return None
        return key if table.rows else None

    def _cache_place(self) -> tuple[Path, int] | None:
        """The folder of the cache, and its limit."""
        if self.cache is None:
            return None
        if not isinstance(self.cache, str | os.PathLike) or not os.fspath(self.cache):
            raise SchemaError(f"cache={short(self.cache)} is not valid.", "pass a folder, or None.")
        return Path(self.cache).expanduser(), parse_bytes(self.cache_limit, "cache_limit")

    def _become_fitted(self, origin: Origin, engine: Engine) -> None:
        schema = engine.schema
        self._origin, self._schema, self._live = origin, schema, PerProcess()
        self._live.value = self._live_with(engine)
        self.n_features_in_ = len(schema.columns_in)
        if schema.named and all(isinstance(name, str) for name in schema.columns_in):
            self.feature_names_in_ = np.array(schema.columns_in, object)

    def __getattr__(self, name: str) -> Any:
        # Not properties: scikit-learn's HTML repr would evaluate those, and open the model.
        if name in ("backend_", "plan_") and self.__sklearn_is_fitted__():
            engine = self._engine()
            self.plan_, self.backend_ = (
                PlanReport(engine, cached=self.cache is not None),
                engine.executor.backend,
            )
            return vars(self)[name]
        return object.__getattribute__(self, name)

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        recent_fit.cloned(self, twin)
        return twin

    def set_params(self, **params: Any) -> Self:
        if params.keys() & {"model", *_RUNTIME_PARAMETERS}:
            self._forget_plan()
        return super().set_params(**params)  # type: ignore[no-any-return]

    def _forget_plan(self) -> None:
        self.__dict__.pop("backend_", None)
        self.__dict__.pop("plan_", None)

    def _prepare(self, settings: Settings | None = None) -> Prepared:
        origin, schema, settings = (
            self._current_origin(),
            self._schema,
            settings or resolve_settings(),
        )
        model = origin.open(functools.partial(check_opening, settings))
        opened = analyse(Graph.of(model), settings.ort)
        self._origin = origin
        prepared = prepare(opened, schema.requests, [binding.input for binding in schema.bindings])
        prepared = add_heads(with_constants(prepared, schema.bindings), schema.heads)
        return with_padding(prepared, schema.bindings)

    def _export_model(self, add: Builder, fields: list[Field]) -> list[list[Field]]:
        """Append the model to a graph that has the fitted columns. Returns each output's."""
        return append_step(add, self._prepare(), self._schema, fields)

    def _engine(self) -> Engine:
        live = self._live.value
        if live is None or not self._is_current(live):
            live = self._live.get(self._build, self._is_current)
        return live.engine

    def _is_current(self, live: _Live) -> bool:
        return live.parameters == _read_runtime_parameters(self) and live.origin.stands_for(
            self.model
        )

    def _build(self) -> _Live:
        settings = self._settings()
        prepared = self._prepare(settings)
        executor = Executor(prepared.analysis, settings)
        return self._live_with(Engine(prepared, self._schema, executor, settings))

    def _score(
        self, X: Any, notices: Notices | None = None, engine: Engine | None = None
    ) -> tuple[Table, ColumnIndex, list[Piece]]:
        """Whoever passes ``notices`` also shows them."""
        table, index = self._read(X)
        try:
            return table, index, self._run(engine or self._engine(), table, index, notices)
        except ModelError:
            if self._live.value is None or not self._origin.changed():
                raise
        # The files were written to. If they hold the same bytes as before, that does no harm.
        self._live.value = None
        return table, index, self._run(engine or self._engine(), table, index, notices)

    def _read(self, X: Any) -> tuple[Table, ColumnIndex]:
        """The table, and where the fitted columns are in it."""
        schema = self._schema
        if schema.named:
            X = as_row(X, schema.needed, schema.columns_in)
        elif type(X) is not np.ndarray or X.dtype.names:
            prepared = self._engine().prepared
            if (known := prepared.shared.get(known_names)) is None:
                known = prepared.shared[known_names] = known_names(prepared, schema)
            X = as_row(X, [name for _, name in known])
            table = read_table(X, one_column=schema.one_column)
            if table.named and (index := index_by_known_names(table.names, known, schema)):
                return table, index
        table = read_table(X, one_column=schema.one_column)
        owner = type(self).__name__
        return table, index_like_fitted(
            table, schema.columns_in, schema.named, schema.needed, owner
        )

    def _run(
        self, engine: Engine, table: Table, index: ColumnIndex, notices: Notices | None
    ) -> list[Piece]:
        cache = None
        if self.cache is not None and not engine.executor.profiles:
            self._origin.pin()
            place, fingerprint = self._cache_place(), self._origin.fingerprint
            assert place and fingerprint
            cache = CacheOptions(*place, fingerprint)
        if notices:
            pieces = engine.score(table, index, self._propagates, notices, cache)
        else:
            with Notices(self.verbose, table.rows) as own:
                pieces = engine.score(table, index, self._propagates, own, cache)
        engine.prepared.graph.model.files.check_reads(self._origin.fingerprint)
        if self.__dict__.get("backend_") == "ort" != engine.executor.backend:
            self._forget_plan()  # these rows did not fit beside the whole model
        return pieces

    def _stand_in(self, X: Any) -> Self:
        """This estimator if it is fitted, else a copy that is, to leave this one as it is."""
        if self.__sklearn_is_fitted__():
            return self
        twin = self._twin()
        twin._fit(X, for_keeps=False)
        return twin

    def profile(self, X: Any) -> Any:
        """Score ``X``, one batch at a time, and report where the time went.

        Returns
        -------
        pandas.DataFrame
            Columns ``operator``, ``kind``, ``calls``, ``seconds`` and ``share``, slowest first.
            ``kind`` is ``"ort"``, ``"native"``, ``"load"`` (preparing weights) or ``"disk"``.
        """
        fitted = self._stand_in(X)
        engine = fitted._engine()
        engine.executor.release()  # both at once would break the memory limit
        settings = engine.settings
        prepared = replace(fitted._prepare(settings), shared=engine.prepared.shared)
        with tempfile.TemporaryDirectory() as folder:
            profiler = Profiler(folder, prepared.graph.model.files)
            executor = Executor(prepared.analysis, settings, profiler)
            try:
                fitted._score(X, engine=Engine(prepared, engine.schema, executor, settings))
            finally:
                executor.release()
        return frame_of_records(profiler.records(), Profiler.COLUMNS)
