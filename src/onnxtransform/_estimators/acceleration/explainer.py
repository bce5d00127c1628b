"""The contributions of an accelerated estimator, by the columns of the user's own table."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from onnxtransform._core.errors import CastError, ExecutionError, ModelError, SchemaError
from onnxtransform._core.types import Array
from onnxtransform._estimators.acceleration.linear_terms import LinearTerms
from onnxtransform._estimators.acceleration.links import (
    GraphLink,
    Link,
    PythonLink,
    from_plain,
    run,
    to_plain,
    without_parameters,
)
from onnxtransform._estimators.acceleration.turns import Turns
from onnxtransform._scorer.explaining import distinct_names, explain, result_table
from onnxtransform._tables import Table, read_lazy, read_table
from onnxtransform._tables.branches import require_columns
from onnxtransform._tasks.contributions.background import Chunks


@dataclass(frozen=True)
class Explainer:
    """Without ``terms``, ``graph`` or ``refusal``, the graph of ``predict`` gives them."""

    names: list[Hashable] = field(default_factory=list)
    """The columns of the result."""
    terms: LinearTerms | None = None
    """For a linear model that stays in Python."""
    graph: GraphLink | None = None
    """For any other model that stays there only because it is faster so."""
    refusal: tuple[str, str] | None = None
    """The cause and the hint of an error."""
    positions: list[int] = field(default_factory=list)
    """If the source knows no names, the position in X of each of the result's first columns."""
    columns: list[Hashable] | int | None = None
    """The columns that X must have, if feature code in Python reads them by position."""

    def contributions(
        self,
        links: list[Link],
        X: Any,
        target: Any,
        background: Any,
        adapt: Callable[[Any], Any],
        turns: Turns,
    ) -> Any:
        """``links`` are those of ``predict``, and ``adapt`` makes a table fit for the first."""
        if self.refusal:
            raise ModelError(*self.refusal)
        *front, last = links
        last = self.graph or last

        def for_model(table: Any) -> Any:
            require_columns(table := adapt(table), self.columns, "The table")
            given = run(front, table, turns)
            if isinstance(last, PythonLink):
                return given
            table = last.table_for(given, turns)
            if background is None:
                turns.take(last.scorer, given)
            else:
                turns.take_all(last.scorer)
            return table

        table = for_model(X)
        others = None if background is None else map(for_model, _chunks(background))
        if isinstance(last, PythonLink):
            assert self.terms
            values = self.terms.values(last.estimator, table, target, others)
            return self._like(X, values)
        if others is not None:  # a graph that reads X itself reads only the columns that it needs
            background = Chunks(others) if front or last.branches else background
        try:
            explained = explain(last.scorer, table, target, background)
        except (CastError, ExecutionError) as error:
            raise without_parameters(error) from None
        if table is not X:
            return self._like(X, explained.values)
        return (
            self._named(explained.table, explained.values) if explained.table else explained.values
        )

    def _like(self, X: Any, values: Array) -> Any:
        """What only a step in Python can read gives an array."""
        try:
            table = read_table(X)
        except SchemaError:
            return values
        if table.rows != len(values):
            if len(values) == 1 and hasattr(X, "to_frame"):  # a row of a frame, as a Series
                return self._like(X.to_frame().T, values)
            raise SchemaError(
                f"The steps in Python give {len(values)} rows for a table of {table.rows}.",
                "make them keep all the rows.",
            )
        return self._named(table, values)

    def _named(self, table: Table, values: Array) -> Any:
        names = [*self.names]
        if (
            self.positions
            and table.named
            and not set(table.names).issuperset(names[: len(self.positions)])
        ):
            names = distinct_names(
                [table.names[at] for at in self.positions], names[len(self.positions) :]
            )
        return result_table(table, names, values)

    def to_plain(self) -> dict[str, Any]:
        terms, graph = self.terms and tuple(self.terms), self.graph and to_plain(self.graph)
        return vars(self) | {"terms": terms, "graph": graph}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        terms, graph = plain["terms"], plain["graph"]
        parts = dict[str, Any](
            terms=terms and LinearTerms(*terms), graph=graph and from_plain(graph)
        )
        return cls(**plain | parts)


def _chunks(background: Any) -> Iterator[Any]:
    lazy = read_lazy(background)
    yield from lazy.chunks(lazy.names) if lazy else [background]
