"""What all our estimators do: fit a schema, keep an engine in each process, and score."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import resolve_settings
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import ModelError, SchemaError, check_choice
from onnxtransform._core.fork import PerProcess
from onnxtransform._core.notices import Notices
from onnxtransform._estimators.export.skl2onnx_hooks import Skl2OnnxHooks
from onnxtransform._estimators.origin import Origin
from onnxtransform._estimators.stored import StoredEstimator
from onnxtransform._model.builder import Builder
from onnxtransform._model.model import Model
from onnxtransform._scoring.columns import ColumnIndex, index_like_fitted
from onnxtransform._scoring.engine import Engine
from onnxtransform._scoring.export.fields import Field
from onnxtransform._scoring.export.step import append_step
from onnxtransform._scoring.fitting import Choices, fit_schema
from onnxtransform._scoring.plan import Plan
from onnxtransform._scoring.prepared import Prepared, add_heads, prepare
from onnxtransform._scoring.schema import Schema
from onnxtransform._tables import Table, frame_of_records, read_lazy, read_table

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
_LAZY_SAMPLE_ROWS = 64


@dataclass(frozen=True)
class _Live:
    """An engine, and what it was built for."""

    engine: Engine
    origin: Origin
    parameters: dict[str, Any]


class OnnxEstimator(StoredEstimator, Skl2OnnxHooks):
    handle_missing: str
    mix_rows: bool
    verbose: bool
    _live: PerProcess[_Live]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _choices(self, model: Model) -> Choices:
        raise NotImplementedError

    @property
    def _propagates(self) -> bool:
        check_choice("handle_missing", self.handle_missing, ("error", "propagate"))
        return self.handle_missing == "propagate"

    def _runtime_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _RUNTIME_PARAMETERS}

    def _fit(self, X: Any, *, for_keeps: bool = True) -> Table:
        """Without ``for_keeps``, this is a stand-in that scores one table and is dropped."""
        check_choice("embed_model", self.embed_model, ("auto", True, False))
        origin = self._current_origin().unfitted(self.model)
        self._unfit()
        if lazy := read_lazy(X):
            X = lazy.head(_LAZY_SAMPLE_ROWS)
        parameters = self._runtime_parameters()
        settings = resolve_settings(**parameters)
        model = origin.open()
        schema, engine, table = fit_schema(
            model, X, self._choices(model), settings, origin.tokenizer
        )
        if for_keeps:
            if table.rows == 0:
                raise SchemaError(
                    "X has no rows.", "fit tries the model on a few, so pass at least one."
                )
            origin.pin()
            self._set_plan(schema, engine)
        self._origin, self._schema, self._live = origin, schema, PerProcess()
        self._live.value = _Live(engine, origin, copy.deepcopy(parameters))
        self.n_features_in_ = len(schema.columns_in)
        if schema.named and all(isinstance(name, str) for name in schema.columns_in):
            self.feature_names_in_ = np.array(schema.columns_in, object)
        return table

    def _set_plan(self, schema: Schema, engine: Engine) -> None:
        self.plan_ = Plan(schema, engine)
        self.backend_ = engine.backend.name

    def __getattr__(self, name: str) -> Any:
        # Not properties: scikit-learn's HTML repr would evaluate those, and open the model.
        if name in ("backend_", "plan_") and self.__sklearn_is_fitted__():
            self._set_plan(self._schema, self._engine())
            return vars(self)[name]
        return object.__getattribute__(self, name)

    def set_params(self, **params: Any) -> Self:
        if params.keys() & {"model", *_RUNTIME_PARAMETERS}:
            self._forget_plan()
        return super().set_params(**params)  # type: ignore[no-any-return]

    def _forget_plan(self) -> None:
        self.__dict__.pop("backend_", None)
        self.__dict__.pop("plan_", None)

    def _prepare(self) -> Prepared:
        origin = self._current_origin()
        model, schema = origin.open(), self._schema
        self._origin = origin
        prepared = prepare(model, schema.requests, [binding.input for binding in schema.bindings])
        return add_heads(prepared, schema.heads)

    def _export_model(self, add: Builder, fields: list[Field]) -> list[list[Field]]:
        """Append the model to a graph that has the fitted columns. Returns each output's."""
        return append_step(add, self._prepare(), self._schema, fields)

    def _engine(self) -> Engine:
        parameters = self._runtime_parameters()

        def build() -> _Live:
            engine = Engine(self._prepare(), resolve_settings(**parameters))
            return _Live(engine, self._origin, copy.deepcopy(parameters))

        def usable(live: _Live) -> bool:
            return live.parameters == parameters and live.origin.stands_for(self.model)

        return self._live.get(build, usable).engine

    def _score(
        self, X: Any, notices: Notices | None = None, engine: Engine | None = None
    ) -> tuple[Table, ColumnIndex, list[Piece]]:
        """Whoever passes ``notices`` also shows them."""
        schema = self._schema
        table = read_table(X, one_column=schema.one_column)
        index = index_like_fitted(
            table, schema.columns_in, schema.named, schema.needed, type(self).__name__
        )

        def score() -> list[Piece]:
            used = engine or self._engine()
            scope = (
                contextlib.nullcontext(notices) if notices else Notices(self.verbose, table.rows)
            )
            with scope as shown:
                pieces = used.score(schema, table, index, self._propagates, shown)
            if vars(self).get("backend_", used.backend.name) != used.backend.name:
                self._forget_plan()  # these rows did not fit beside the whole model
            return pieces

        try:
            return table, index, score()
        except ModelError:
            if self._live.value is None or not self._origin.changed():
                raise
        # The files were written to. If they hold the same bytes as before, that does no harm.
        self._live.value = None
        return table, index, score()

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
        settings = fitted._engine().settings
        fitted._engine().backend.release()  # both at once would break the memory limit
        with tempfile.TemporaryDirectory() as folder:
            profiler = Profiler(folder)
            engine = Engine(fitted._prepare(), settings, profiler)
            try:
                fitted._score(X, engine=engine)
            finally:
                engine.backend.release()
        return frame_of_records(profiler.records(), Profiler.COLUMNS)
