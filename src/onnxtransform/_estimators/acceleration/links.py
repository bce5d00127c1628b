"""An accelerated estimator is a chain of links. Each takes the result of the one before it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from onnxtransform._core.errors import CastError, ExecutionError, SchemaError
from onnxtransform._core.message import Fix, Parameter, parts_of
from onnxtransform._core.types import Array, DType
from onnxtransform._estimators.acceleration.results import ResultForm
from onnxtransform._estimators.acceleration.turns import Turns
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._tables import read_table, to_matrix
from onnxtransform._tables.branches import JoinedTable, Selection, as_matrix, require_columns


@dataclass(frozen=True)
class PythonLink:
    """One of the source's own steps."""

    estimator: Any
    method: str

    def __call__(self, X: Any, turns: Turns | None) -> Any:
        return getattr(self.estimator, self.method)(X)


class Branch(NamedTuple):
    """A branch that is not in the graph, and gives it its result as further columns."""

    path: str
    selection: Selection
    links: "list[Link]"
    dtype: DType
    columns: list[Hashable] | int | None
    by_index: bool
    """Whether the source joins its result to the others by pandas' index."""

    def result(self, X: Any, rows: int, turns: Turns | None) -> Array:
        result, what = run(self.links, self.selection.of(X), turns), f"The result of {self.path}"
        require_columns(result, self.columns, what)
        has_index = self.by_index and hasattr(X, "iloc") and hasattr(result, "iloc")
        if has_index and not result.index.equals(X.index):
            raise SchemaError(
                f"{what} has another index than the table.", "make it keep the rows in their order."
            )
        return as_matrix(result, self.dtype, rows, what)


@dataclass(frozen=True)
class GraphLink:
    """A run of steps as one graph."""

    scorer: OnnxTransformer
    branches: list[Branch]
    form: ResultForm
    columns: list[Hashable] | int | None = None
    """The columns of its input, if it must have just those and in that order."""
    what: str = "The table"
    """How an error names its input."""
    takes_logarithm: bool = False

    def __call__(self, X: Any, turns: Turns | None) -> Any:
        table = self.table_for(X, turns)
        if turns:
            turns.take(self.scorer, X)
        try:
            matrices = self.scorer._few_rows(table)
            if matrices is None:
                matrices = [*map(to_matrix, self.scorer._score(table)[2])]
        except (CastError, ExecutionError) as error:
            raise without_parameters(error) from None
        result = self.form.result(matrices, X)
        if not self.takes_logarithm:
            return result
        with np.errstate(divide="ignore"):
            return [*map(np.log, result)] if isinstance(result, list) else np.log(result)

    def table_for(self, X: Any, turns: Turns | None) -> Any:
        """What the graph reads."""
        if self.columns is not None:
            require_columns(X, self.columns, self.what)
        if not self.branches:
            return X
        rows = read_table(X).rows
        return JoinedTable(X, [branch.result(X, rows, turns) for branch in self.branches])


Link: TypeAlias = PythonLink | GraphLink


def run(links: list[Link], X: Any, turns: Turns | None) -> Any:
    for link in links:
        X = link(X, turns)
    return X


def without_parameters(error: CastError | ExecutionError) -> Exception:
    """An accelerated estimator has none of the parameters that a graph's hint may offer."""
    if not any(isinstance(part, Fix | Parameter) for part in parts_of(error.hint)):
        return error
    hint = "correct or fill that value in the table."
    return type(error)(error.cause, hint, row=error.row, column=error.column)


def starts_in_python(links: list[Link]) -> bool:
    """Whether a step in Python gets the user's table, or columns of it."""
    return not links or isinstance(links[0], PythonLink) or bool(links[0].branches)


def estimators_in(links: list[Link]) -> Iterator[Any]:
    """The scorers of the graphs, and the steps that stayed."""
    for link in links:
        if isinstance(link, PythonLink):
            yield link.estimator
            continue
        yield link.scorer
        for branch in link.branches:
            yield from estimators_in(branch.links)


def graphs_in(links: list[Link]) -> Iterator[GraphLink]:
    for link in links:
        if isinstance(link, GraphLink):
            yield link
            for branch in link.branches:
                yield from graphs_in(branch.links)


def to_plain(link: Link) -> dict[str, Any]:
    """A pickle names none of the classes here, so that they are free to change."""
    plain = {each.name: getattr(link, each.name) for each in fields(link)}
    if isinstance(link, GraphLink):
        plain["form"] = dict(vars(link.form))
        plain["branches"] = [
            each._asdict()
            | {"selection": tuple(each.selection), "links": [*map(to_plain, each.links)]}
            for each in link.branches
        ]
    return plain


def from_plain(plain: dict[str, Any]) -> Link:
    if "estimator" in plain:
        return PythonLink(**plain)
    branches = [
        Branch(
            **each
            | {
                "selection": Selection(*each["selection"]),
                "links": [*map(from_plain, each["links"])],
            }
        )
        for each in plain["branches"]
    ]
    parts: dict[str, Any] = {"form": ResultForm(**plain["form"]), "branches": branches}
    return GraphLink(**plain | parts)
