"""An estimator's state: what it holds once fitted, and what its clones and pickles get."""

import contextlib
from dataclasses import replace
from typing import Any, Self

import onnx
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import NotFittedError

from onnxtransform._core.byte_sizes import format_bytes
from onnxtransform._core.errors import ModelError
from onnxtransform._estimators.image_options import has_images
from onnxtransform._estimators.migrations import FORMAT_VERSION, migrate
from onnxtransform._estimators.origin import Origin
from onnxtransform._model.model import InMemory
from onnxtransform._platform.fork import PerProcess
from onnxtransform._platform.paths import paths_as_text, with_paths
from onnxtransform._scoring.binding.requests import tokenizers_named
from onnxtransform._scoring.schema import Schema

_FITTED = {"_origin", "_schema", "_live", "_last_stand_in"}
# Held apart from the rest of a pickle's attributes, or worked out afresh in each process.
_OWN_ATTRIBUTES = {"model", *_FITTED, "backend_", "plan_"}


class StoredEstimator(BaseEstimator):  # type: ignore[misc]
    model: Any
    inputs: Any
    cache: Any
    embed_model: bool | str
    _schema: Schema
    _live: PerProcess[Any]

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

    def _current_origin(self) -> Origin:
        """A new ``model`` parameter must turn out to be the fitted model, somewhere else."""
        origin: Origin | None = vars(self).get("_origin")
        if origin and origin.stands_for(self.model):
            return origin
        if origin is None or not origin.fingerprint:
            return Origin(self.model)
        return replace(origin, source=self.model, path=None, embedded=None, files=None)

    def _unfit(self) -> None:
        origin = self._current_origin()
        for name in [name for name in vars(self) if name.endswith("_") or name in _FITTED]:
            del self.__dict__[name]
        if origin.embedded:
            self._origin = origin.unfitted(self.model)  # a failed fit must not lose the model

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()
        if (origin := self._current_origin()).embedded or origin.path:
            twin._origin = origin.unfitted(twin.model)
        return twin  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        origin, embed = self._current_origin(), self.embed_model
        if not self.__sklearn_is_fitted__():
            origin = origin.unfitted(self.model)
            embed = self._prepare_unfitted(origin)
        return {
            "format": FORMAT_VERSION,
            "attributes": paths_as_text(
                {key: value for key, value in vars(self).items() if key not in _OWN_ATTRIBUTES}
            ),
            "model": paths_as_text(origin.to_plain(embed)),
            "schema": self._schema.to_plain() if self.__sklearn_is_fitted__() else None,
        }

    def _prepare_unfitted(self, origin: Origin) -> bool | str:
        """Returns whether to embed the model, which then has no folder for a later fit to read."""
        if self.embed_model == "auto" and self.cache is not None and origin.is_found_again():
            return False  # a search pickles a clone for each fit, and the cache stays behind anyway
        try:
            by_name = origin.configured()
            for name in tokenizers_named(self.inputs) or [None] * bool(by_name):
                with contextlib.suppress(ModelError):  # a fit that needs it says that it is missing
                    origin.tokenizer(name)
            if has_images(self.inputs) and not by_name:
                origin.image_configuration()
            if is_classifier(self):
                origin.is_multi_label()
        except ModelError:
            if self.embed_model is True:
                raise
            return False  # so that a later fit reads those files itself, and fails as well
        return self.embed_model

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate(state)
        self.__dict__.update(with_paths(state["attributes"]))
        self._origin = Origin.from_plain(with_paths(state["model"]))
        self.model = self._origin.source
        if state["schema"]:
            self._schema, self._live = Schema.from_plain(state["schema"]), PerProcess()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        twin = self._twin()
        if isinstance(self.model, InMemory):
            twin.model = _Abridged(self.model)
        return BaseEstimator.__repr__(twin, N_CHAR_MAX)  # type: ignore[no-any-return]


class _Abridged:
    """Shown in place of a model's bytes, whose repr takes seconds."""

    def __init__(self, model: InMemory) -> None:
        self._model = model

    def __repr__(self) -> str:
        if isinstance(self._model, onnx.ModelProto):
            return f"<ModelProto {self._model.graph.name!r}>"
        return f"<{format_bytes(len(self._model))} of bytes>"
