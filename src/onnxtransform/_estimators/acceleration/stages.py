"""The stages of an accelerated estimator. Each takes the result of the one before it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxtransform._core.types import DType
from onnxtransform._estimators.acceleration.results import ResultForm
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._tables import to_matrix
from onnxtransform._tables.branches import Selection, with_results


@dataclass(frozen=True)
class PythonStage:
    """One of the source's own steps."""

    estimator: Any
    method: str

    def __call__(self, X: Any) -> Any:
        return getattr(self.estimator, self.method)(X)


class Branch(NamedTuple):
    """A branch that is not in the graph, and gives it its result as further columns."""

    selection: Selection
    stages: "list[Stage]"
    dtype: DType


@dataclass(frozen=True)
class OnnxStage:
    """A run of steps as one graph."""

    scorer: OnnxTransformer
    branches: list[Branch]
    form: ResultForm
    takes_logarithm: bool = False

    def __call__(self, X: Any) -> Any:
        table = X
        if self.branches:
            results = [(run(b.stages, b.selection.of(X)), b.dtype) for b in self.branches]
            table = with_results(X, results)
        result = self.form.result([*map(to_matrix, self.scorer._score(table)[2])], X)
        if not self.takes_logarithm:
            return result
        with np.errstate(divide="ignore"):
            return [*map(np.log, result)] if isinstance(result, list) else np.log(result)


Stage: TypeAlias = PythonStage | OnnxStage


def run(stages: list[Stage], X: Any) -> Any:
    for stage in stages:
        X = stage(X)
    return X


def estimators_in(stages: list[Stage]) -> Iterator[Any]:
    """The scorers of the graphs, and the steps that stayed."""
    for stage in stages:
        if isinstance(stage, PythonStage):
            yield stage.estimator
            continue
        yield stage.scorer
        for branch in stage.branches:
            yield from estimators_in(branch.stages)


def to_plain(stage: Stage) -> dict[str, Any]:
    """A pickle names none of the classes here, so that they are free to change."""
    plain = {each.name: getattr(stage, each.name) for each in fields(stage)}
    if isinstance(stage, OnnxStage):
        plain["form"] = dict(vars(stage.form))
        plain["branches"] = [
            (tuple(each.selection), [*map(to_plain, each.stages)], each.dtype)
            for each in stage.branches
        ]
    return plain


def from_plain(plain: dict[str, Any]) -> Stage:
    if "estimator" in plain:
        return PythonStage(**plain)
    branches = [
        Branch(Selection(*selection), [*map(from_plain, stages)], dtype)
        for selection, stages, dtype in plain["branches"]
    ]
    return OnnxStage(**plain | {"form": ResultForm(**plain["form"]), "branches": branches})
