"""The stages of an accelerated estimator. Each takes the result of the one before it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxtransform._core.errors import CastError, ExecutionError, SchemaError
from onnxtransform._core.message import Fix, Parameter, parts_of
from onnxtransform._core.types import Array, DType
from onnxtransform._estimators.acceleration.results import ResultForm
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._tables import read_table, to_matrix
from onnxtransform._tables.branches import JoinedTable, Selection, as_matrix, require_columns


@dataclass(frozen=True)
class PythonStage:
    """One of the source's own steps."""

    estimator: Any
    method: str

    def __call__(self, X: Any) -> Any:
        return getattr(self.estimator, self.method)(X)


class Branch(NamedTuple):
    """A branch that is not in the graph, and gives it its result as further columns."""

    path: str
    selection: Selection
    stages: "list[Stage]"
    dtype: DType
    columns: list[Hashable] | int | None
    by_index: bool
    """Whether the source joins its result to the others by pandas' index."""

    def result(self, X: Any, rows: int) -> Array:
        result, what = run(self.stages, self.selection.of(X)), f"The result of {self.path}"
        require_columns(result, self.columns, what)
        has_index = self.by_index and hasattr(X, "iloc") and hasattr(result, "iloc")
        if has_index and not result.index.equals(X.index):
            raise SchemaError(
                f"{what} has another index than the table.", "make it keep the rows in their order."
            )
        return as_matrix(result, self.dtype, rows, what)


@dataclass(frozen=True)
class OnnxStage:
    """A run of steps as one graph."""

    scorer: OnnxTransformer
    branches: list[Branch]
    form: ResultForm
    columns: list[Hashable] | int | None = None
    """The columns of its input, if it must have just those and in that order."""
    what: str = "The table"
    """How an error names its input."""
    takes_logarithm: bool = False

    def __call__(self, X: Any) -> Any:
        if self.columns is not None:
            require_columns(X, self.columns, self.what)
        table = X
        if self.branches:
            rows = read_table(X).rows
            table = JoinedTable(X, [branch.result(X, rows) for branch in self.branches])
        try:
            pieces = self.scorer._score(table)[2]
        except (CastError, ExecutionError) as error:
            if not any(isinstance(part, Fix | Parameter) for part in parts_of(error.hint)):
                raise
            hint = "correct or fill that value in the table."  # this has no such parameters
            raise type(error)(error.cause, hint, row=error.row, column=error.column) from None
        result = self.form.result([*map(to_matrix, pieces)], X)
        if not self.takes_logarithm:
            return result
        with np.errstate(divide="ignore"):
            return [*map(np.log, result)] if isinstance(result, list) else np.log(result)


Stage: TypeAlias = PythonStage | OnnxStage


def run(stages: list[Stage], X: Any) -> Any:
    for stage in stages:
        X = stage(X)
    return X


def starts_in_python(stages: list[Stage]) -> bool:
    """Whether a step in Python gets the user's table, or columns of it."""
    return not stages or isinstance(stages[0], PythonStage) or bool(stages[0].branches)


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
            each._asdict()
            | {"selection": tuple(each.selection), "stages": [*map(to_plain, each.stages)]}
            for each in stage.branches
        ]
    return plain


def from_plain(plain: dict[str, Any]) -> Stage:
    if "estimator" in plain:
        return PythonStage(**plain)
    branches = [
        Branch(
            **each
            | {
                "selection": Selection(*each["selection"]),
                "stages": [*map(from_plain, each["stages"])],
            }
        )
        for each in plain["branches"]
    ]
    return OnnxStage(**plain | {"form": ResultForm(**plain["form"]), "branches": branches})
