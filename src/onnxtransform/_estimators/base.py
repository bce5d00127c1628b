"""What all our estimators share: the model, the fitted schema, the engine, and pickling."""

import contextlib
import copy
import tempfile
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import resolve_settings
from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import ModelError, SchemaError, check_choice
from onnxtransform._core.fork import PerProcess
from onnxtransform._core.notices import Notices
from onnxtransform._estimators.origin import Origin
from onnxtransform._estimators.skl2onnx_hooks import Skl2OnnxHooks
from onnxtransform._model.builder import Builder
from onnxtransform._model.model import Model
from onnxtransform._scoring.columns import ColumnIndex, index_like_fitted
from onnxtransform._scoring.engine import Engine
from onnxtransform._scoring.export.fields import Field
from onnxtransform._scoring.export.step import append_step
from onnxtransform._scoring.fitting import Choices, fit_schema
from onnxtransform._scoring.plan import Plan
from onnxtransform._scoring.prepared import Prepared, add_heads, prepare
from onnxtransform._scoring.requests import tokenizers_named
from onnxtransform._scoring.schema import Schema
from onnxtransform._tables import Table, frame_of_records, read_lazy, read_table

FORMAT_VERSION = 2
"""Of the pickled state. Every version that was ever written must still load."""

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
_FITTED = {"_origin", "_schema", "_live"}
# Held apart from the rest of a pickle's attributes, or worked out afresh in each process.
_OWN_ATTRIBUTES = {"model", *_FITTED, "backend_", "plan_"}


@dataclass(frozen=True)
class _Live:
    """An engine, and what it was built for."""

    engine: Engine
    origin: Origin
    parameters: dict[str, Any]


class OnnxEstimator(Skl2OnnxHooks, BaseEstimator):  # type: ignore[misc]
    model: Any
    inputs: Any
    handle_missing: str
    mix_rows: bool
    embed_model: bool | str
    verbose: bool
    _schema: Schema
    _live: PerProcess[_Live]

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of ``__init__``, each under its own name."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if value is not self}
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet.\nHint: call fit first."
            )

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

    def _current_origin(self) -> Origin:
        """A new ``model`` parameter must turn out to be the fitted model, somewhere else."""
        origin: Origin | None = vars(self).get("_origin")
        if origin and origin.stands_for(self.model):
            return origin
        if origin is None or not origin.fingerprint:
            return Origin(self.model)
        return Origin(self.model, fingerprint=origin.fingerprint, tokenizers=origin.tokenizers)

    def _unfit(self) -> None:
        origin = self._current_origin()
        for name in [name for name in vars(self) if name.endswith("_") or name in _FITTED]:
            del self.__dict__[name]
        if origin.embedded:
            self._origin = origin.unfitted(self.model)  # a failed fit must not lose the model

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
            with (
                contextlib.nullcontext(notices)
                if notices
                else Notices(self.verbose, table.rows) as shown
            ):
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

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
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

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if (origin := self._current_origin()).embedded or origin.path:
            twin._origin = origin.unfitted(twin.model)
        return twin  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        origin = self._current_origin()
        if not self.__sklearn_is_fitted__():
            # An embedded model has no folder any more in which a later fit could find these.
            origin = origin.unfitted(self.model)
            for name in tokenizers_named(self.inputs):
                with contextlib.suppress(ModelError):
                    origin.tokenizer(name)
        return {
            "format": FORMAT_VERSION,
            "attributes": {
                key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES
            },
            "model": origin.to_plain(self.embed_model),
            "schema": self._schema.to_plain() if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT_VERSION:
            raise ModelError(
                f"This estimator was saved in format {state['format']}, and this release reads "
                f"up to {FORMAT_VERSION}.",
                "upgrade onnxtransform.",
            )
        self.__dict__.update(state["attributes"])
        self._origin = Origin.from_plain(state["model"])
        self.model = self._origin.source
        if state["schema"]:
            self._schema, self._live = Schema.from_plain(state["schema"]), PerProcess()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        twin = self._twin()
        if isinstance(self.model, bytes | onnx.ModelProto):
            twin.model = _Abridged(self.model)
        return BaseEstimator.__repr__(twin, N_CHAR_MAX)  # type: ignore[no-any-return]


class _Abridged:
    """Shown in place of a model's bytes, whose repr takes seconds."""

    def __init__(self, model: bytes | onnx.ModelProto) -> None:
        self._model = model

    def __repr__(self) -> str:
        if isinstance(self._model, bytes):
            return f"<{format_bytes(len(self._model))} of bytes>"
        return f"<ModelProto {self._model.graph.name!r}>"
