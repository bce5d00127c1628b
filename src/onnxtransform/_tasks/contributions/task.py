"""Give contributions, alone or beside tensors of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from onnxtransform._engine.output import Output
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.graph import Graph
from onnxtransform._tasks.contributions.explainer import Explainer, Variant
from onnxtransform._tasks.contributions.spec import (
    BackgroundSummary,
    Contributions,
    with_each_replaced,
)
from onnxtransform._tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class Explain(Task):
    """``_scorer/explaining.py`` fits it: first as the model's predictions, and then as itself."""

    name = "contributions"

    predictions: Sequence[str] = ()
    """The tensors that hold the model's labels and scores."""
    classifies: bool | None = None
    """Whether the model is a classifier, or None if its graph has to tell."""
    variants: Mapping[str, Variant] = field(default_factory=dict)
    """The outputs that are contributions."""
    specs: dict[str, Contributions] = field(default_factory=dict, compare=False)
    """The entries of ``outputs`` that these were fitted for. No pickle has this field."""

    @property
    def prediction_requests(self) -> dict[str, Output]:
        return {f"{tensor} (for contributions)": Output(tensor) for tensor in self.predictions}

    def explainer(self, graph: Graph, schema: Schema, settings: Settings) -> Explainer:
        tensors = {
            name: each for name, each in schema.requests.items() if name not in self.variants
        }
        requests = tensors | self.prediction_requests
        prepared = super().prepare(graph, replace(schema, requests=requests), settings)
        return Explainer(prepared, schema, [*self.prediction_requests], self.classifies, settings)

    def prepare(self, graph: Graph, schema: Schema, settings: Settings) -> Prepared:
        explainer = self.explainer(graph, schema, settings)
        return explainer.with_contributions(self.variants, list(schema.requests))

    def for_pickles(self, parameters: dict[str, Any], fingerprint: str | None) -> dict[str, Any]:
        def summarized(name: str, spec: Contributions) -> Contributions:
            summary = self.variants[name].summary if self.specs.get(name) is spec else None
            if summary is None or fingerprint is None:
                return spec
            return replace(spec, background=BackgroundSummary(fingerprint, summary))

        return {**parameters, "outputs": with_each_replaced(parameters["outputs"], summarized)}

    def to_plain(self) -> dict[str, Any]:
        variants = {name: tuple(variant) for name, variant in self.variants.items()}
        plain = {**super().to_plain(), "variants": variants}
        del plain["specs"]
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        variants = {name: Variant(*each) for name, each in plain["variants"].items()}
        return super().from_plain({**plain, "variants": variants})


TASK = Explain
