"""Audit any table with a scorer. A lazy table is counted where its partitions are."""

import base64
import pickle
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Column, object_array
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._engine.booster_tables import as_its_library_reads
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._scorer.audit.auditor import Auditor, Tallies, count_nulls
from onnxtransform._scorer.audit.tally import Tally
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._scorer.shipping import Shipment
from onnxtransform._tables import LazyTable, Table, Worker, first_rows, read_lazy, read_table
from onnxtransform._tables.records import frame_of_counts

_COUNTS = "counts"


def audit(scorer: Scorer, X: Any) -> Tallies:
    fitted = _bound_to(scorer, X)
    if fitted._engine().settings.limit_given:
        fitted._ready().runtime.release()  # a plan may have taken all that the limit allows
    if lazy := read_lazy(X):
        return _audit_lazily(fitted, lazy)
    counter = TableCounter(fitted)
    counter.add(X)
    return counter.tallies


def unjudged(X: Any, columns: Iterable[Hashable]) -> Tallies:
    """Count only the nulls of these columns of a table in memory."""
    table, tallies = read_table(X), {column: Tally(unknown=None) for column in columns}
    count_nulls(table, ColumnIndex(table.names), tallies)
    return tallies


def audit_frame(tallies: Tallies) -> Any:
    each = tallies.values()
    return frame_of_counts(
        [*tallies],
        nulls=[tally.nulls for tally in each],
        unknown=[tally.unknown for tally in each],
        commonest=[None if tally.unknown is None else tally.commonest() for tally in each],
    )


class TableCounter:
    """Adds up the counts for any number of tables in memory."""

    def __init__(self, fitted: Scorer, auditor: Auditor | None = None, nulls: bool = True) -> None:
        self._fitted, self._nulls, self._prepared = fitted, nulls, fitted._engine().prepared
        self._auditor = auditor or Auditor(self._prepared, fitted._schema)
        self.tallies = self._auditor.no_rows()

    def add(self, X: Any) -> None:
        table, index = self._fitted._read(X)
        table = as_its_library_reads(table, index, self._fitted._schema, self._prepared.metadata)
        if self._nulls:
            count_nulls(table, index, self.tallies)
        self._auditor.count_unknown(table, index, self.tallies)


def _bound_to(scorer: Scorer, X: Any) -> Scorer:
    """Fitting tries the model on a few rows, which may hold the very values that it refuses."""
    if scorer._is_fitted():
        return scorer
    twin = scorer._twin()
    try:
        twin._fit(X, persist=False)
    except (CastError, ExecutionError):
        lazy = read_lazy(X)
        twin._fit(lazy.empty(lazy.names) if lazy else _without_rows(X), persist=False)
    return twin


def _without_rows(X: Any) -> Any:
    """Dicts and lists would have no columns without a row."""
    table = read_table(X)
    if not isinstance(X, Mapping | list | tuple):
        return first_rows(X, 0)
    if not table.named:
        return np.empty((0, len(table.names)), object)
    return pa.table([pa.nulls(0)] * len(table.names), [*map(str, table.names)])


def _audit_lazily(fitted: Scorer, lazy: LazyTable) -> Tallies:
    counter, columns = TableCounter(fitted), lazy.names
    # Otherwise all columns bind by position, or the error should see them all.
    if fitted._schema.named and (needed := set(fitted._schema.needed)) <= set(columns) and needed:
        columns = [name for name in columns if name in needed]
    counter.add(no_rows := lazy.empty(columns))
    empty_result = first_rows(_one_cell(read_table(no_rows), ""), 0)
    for text in lazy.cells_of(lazy.map(_PartitionCounter(fitted), columns, empty_result)):
        counted: list[Tally] = pickle.loads(base64.b64decode(text))
        for tally, other in zip(counter.tallies.values(), counted, strict=True):
            tally.merge(other)
    return counter.tallies


def _one_cell(like: Table, text: str) -> Any:
    return like.build([Column(_COUNTS, object_array([text]))], read_table([[0]]))


class _PartitionCounter:
    """A ``ChunkScorer`` that gives one row for all its chunks, with their pickled tallies."""

    shows_progress, model_bytes = False, 0

    def __init__(self, fitted: Scorer) -> None:
        self._fitted = fitted

    @property
    def token(self) -> str:
        return f"audit-{Shipment(self._fitted).token}"

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        counter, like = TableCounter(self._fitted), None
        for chunk in chunks:
            counter.add(chunk)
            like = first_rows(chunk, 0)
            del chunk  # or it would stay while the next one is read
        if like is not None:
            text = base64.b64encode(pickle.dumps([*counter.tallies.values()])).decode()
            yield _one_cell(read_table(like), text)
