"""A scorer's state: what it holds once it is fitted, and what its copies and pickles get."""

from dataclasses import replace
from typing import Any, Self

from onnxtransform._core.errors import ModelError
from onnxtransform._engine.schema import Schema
from onnxtransform._inputs.registry import binding_from_plain
from onnxtransform._inputs.sources import read_ahead
from onnxtransform._platform.fork import PerProcess
from onnxtransform._platform.paths import paths_as_text, with_paths
from onnxtransform._scorer.migrations import FORMAT_VERSION, migrate
from onnxtransform._source.bundle import Bundle
from onnxtransform._source.configuration import Configuration
from onnxtransform._tasks.registry import task_by_name, task_from_plain
from onnxtransform._tasks.task import Task

_FITTED = {"_bundle", "_task", "_schema", "_live", "_last_stand_in"}
# These are held apart from the rest of a pickle's attributes, or are worked out in each process.
_OWN_ATTRIBUTES = {"model", *_FITTED, "backend_", "plan_"}


class Stored:
    model: Any
    variant: str | None = None
    inputs: Any
    candidates: Any = None
    cache: Any
    embed_model: bool | str
    _task: Task
    _schema: Schema
    _live: PerProcess[Any]

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep the arguments of ``__init__``, each under its own name."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if value is not self}
        )

    def _parameters(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if "_" not in (name[0], name[-1])}

    def _is_fitted(self) -> bool:
        return "_schema" in vars(self)

    def _current_bundle(self) -> Bundle:
        """A new ``model`` parameter must turn out to be the fitted model, somewhere else."""
        bundle: Bundle | None = vars(self).get("_bundle")
        if bundle and bundle.stands_for(self.model, self.variant):
            return bundle
        if bundle is None or not bundle.fingerprint:
            return Bundle(self.model, variant=self.variant)
        elsewhere = replace(bundle, source=self.model, variant=self.variant)
        return replace(elsewhere, path=None, embedded=None, files=None)

    def _unfit(self) -> None:
        bundle = self._current_bundle()
        for name in [name for name in vars(self) if name.endswith("_") or name in _FITTED]:
            del self.__dict__[name]
        if bundle.embedded:
            self._bundle = bundle.unfitted(self.model)  # a failed fit must not lose the model

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _named_task(self, bundle: Bundle) -> Task | None:
        """Give the task of a model by name, and tell the bundle which further graphs to open."""
        task = task_by_name(bundle)
        bundle.other_graphs = task.other_graphs if task else {}
        if task and not task.other_graphs and self._may_decode():
            bundle.other_graphs = bundle.reading(
                "decoder graphs",
                lambda: Configuration.of(bundle).decoder_graphs if bundle.is_named else {},
            )
        return task

    def _may_decode(self) -> bool:
        """Tell whether the parameters ask a decoder for more than one run of its graph."""
        return self.candidates is not None

    def _read_ahead(self, bundle: Bundle) -> None:
        """Read all the configuration that a fit would."""
        read_ahead(bundle, self.inputs, by_name=self._named_task(bundle) is not None)
        if self.candidates is not None:
            from onnxtransform._tasks.candidates.fitting import read_configuration

            read_configuration(bundle)

    def __getstate__(self) -> dict[str, Any]:
        bundle, embed, fitted = self._current_bundle(), self.embed_model, self._is_fitted()
        if not fitted:
            bundle = bundle.unfitted(self.model)
            embed = self._embeds_unfitted(bundle)
        model = paths_as_text(bundle.to_plain(embed))
        attributes = {key: v for key, v in vars(self).items() if key not in _OWN_ATTRIBUTES}
        if fitted:
            attributes = self._task.for_pickles(attributes, bundle.fingerprint)
        return {
            "format": FORMAT_VERSION,
            "attributes": paths_as_text(attributes),
            "model": model,
            "task": self._task.to_plain() if fitted else None,
            "schema": self._schema.to_plain() if fitted else None,
        }

    def _embeds_unfitted(self, bundle: Bundle) -> bool | str:
        """An embedded model has no folder for a later fit to read, so this reads it first."""
        if self.embed_model == "auto" and self.cache is not None and bundle.is_found_again():
            return False  # a search pickles a clone for each fit, and the cache stays behind anyway
        try:
            self._read_ahead(bundle)
        except ModelError:
            if self.embed_model is True:
                raise
            return False  # so that a later fit reads those files itself, and fails as well
        return self.embed_model

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate(state)
        self.__dict__.update(with_paths(state["attributes"]))
        self._bundle = Bundle.from_plain(with_paths(state["model"]))
        self.model, self._bundle.variant = self._bundle.source, self.variant
        if state["schema"]:
            self._task, self._live = task_from_plain(state["task"]), PerProcess()
            self._schema = Schema.from_plain(state["schema"], binding_from_plain)
