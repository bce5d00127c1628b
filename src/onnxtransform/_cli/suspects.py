"""After one row has failed, find the others of its kind at once, and not by a search for each.

This only saves time. A suspect counts once the real cast or the model has refused it, and a bad
row that is no suspect fails when it is scored.
"""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._cells.cells import Refusal
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import (
    CastError,
    ExecutionError,
    OnnxTransformError,
    moved_to,
    short,
)
from onnxtransform._core.message import Words
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.failures import failed_on_row
from onnxtransform._engine.feeder import Feeder
from onnxtransform._engine.feeds import Batch, Feeds
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._inputs.tabular.casters.csv_numbers import parse_numbers
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._tables import read_table

_MOST_MISSES = 3  # then the faults of a column are taken to look like none of the kinds below
_ROWS_PER_CATEGORY = 20
_ANY_DIGIT = str.maketrans("123456789", "0" * 9)
_WHOLE_NUMBER = r"^ *[+-]?[0-9]{1,9} *$"
_NUMBER = r"^ *[+-]?([0-9]+{mark}?[0-9]*|{mark}[0-9]+)([eE][+-]?[0-9]+)? *$"


def as_stored_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow computes on the text of a CSV column only as plain strings."""
    if not isinstance(cells.type, CsvText):
        return cells
    return pa.chunked_array([chunk.storage for chunk in cells.chunks], pa.string())


def rows_like(table: pa.Table, error: OnnxTransformError) -> Array:
    """The rows whose cell may have the same kind of fault as the cell that ``error`` names."""
    if error.row is None or table.column_names.count(error.column) != 1:
        return np.zeros(0, np.intp)
    try:
        like = _cells_like(table[error.column], error.row)
    except pa.ArrowNotImplementedError:
        return np.zeros(0, np.intp)
    return np.flatnonzero(like.fill_null(False).to_numpy())


def _cells_like(cells: pa.ChunkedArray, row: int) -> Any:
    kind = cells.type
    cells = as_stored_cells(cells)
    if (null := cells.is_null(nan_is_null=True))[row].as_py():
        return null
    if isinstance(kind, CsvText):
        for form in (_NUMBER.format(mark=f"[{kind.decimal}]"), _WHOLE_NUMBER):
            if not pc.match_substring_regex(cells[row], form).as_py():
                return pc.invert(pc.match_substring_regex(cells, form))
    elif pa.types.is_floating(kind) and cells[row].as_py() % 1 > 0:
        return pc.not_equal(cells, pc.floor(cells))
    elif pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return (pc.less_equal if cells[row].as_py() < 0 else pc.greater_equal)(cells, cells[row])
    return pc.equal(cells, cells[row])


class Suspects:
    """Finds the rows of one chunk that fail as a known row does."""

    def __init__(self, estimator: TableScorer, chunk: pa.Table) -> None:
        self._estimator, self._chunk = estimator, chunk
        self._propagates = estimator._propagates
        fed = {name for binding in estimator._schema.bindings for name in binding.columns}
        columns = zip(chunk.column_names, chunk.columns, strict=True)
        self._fed = [as_stored_cells(cells) for name, cells in columns if name in fed]
        self._with_nulls = [cells for cells in self._fed if cells.null_count]
        self._misses: dict[Hashable, int] = {}

    @functools.cached_property
    def _feeds(self) -> Feeds:
        table, estimator = read_table(self._chunk), self._estimator
        index = ColumnIndex(table.names)
        return estimator._engine().feeds(Call(table, index, self._propagates, Notices()))

    def failing_like(
        self, error: OnnxTransformError, sound: Array, rows: Array
    ) -> dict[int, OnnxTransformError]:
        """The errors of those ``rows`` that fail as that of ``error`` did, unlike the ``sound``."""
        if (misses := self._misses.get(error.column, 0)) == _MOST_MISSES:
            return {}
        if isinstance(error, CastError):
            found = self._refused_nulls(rows) | self._refused_like(error, rows)
        # A decoder's graph cannot run a row on its own.
        elif isinstance(error, ExecutionError) and not self._estimator._task.decodes:
            found = self._with_unseen_categories(error, sound, rows)
        else:
            found = {}
        self._misses[error.column] = 0 if found else misses + 1
        return found

    def _refused_nulls(self, rows: Array) -> dict[int, OnnxTransformError]:
        """Nulls are known in all columns without a look at the cells. One row tries each column."""
        found: dict[int, OnnxTransformError] = {}
        while self._with_nulls:
            nulls = rows[self._with_nulls.pop().is_null().to_numpy()[rows]]
            if len(nulls) and (error := self._refusal(int(nulls[0]))):
                found |= self._refused_like(error, rows)
        return found

    def _refused_like(self, error: CastError, rows: Array) -> dict[int, OnnxTransformError]:
        suspects = np.intersect1d(rows_like(self._chunk, error), rows, assume_unique=True)
        if not len(suspects):
            return {}
        assert error.row is not None
        cells, found = self._chunk[error.column], dict[int, OnnxTransformError]()
        # Where the text of a number was at fault, its column alone gives the others' errors.
        feeders = (f for f in self._feeds.from_columns if error.column in f.binding.columns)
        parser = next((f for f in feeders if self._parses(f, error)), None)
        by_value: dict[str, CastError | None] = {}
        for row in suspects.tolist():
            if (value := repr(cells[row].as_py())) in by_value:
                refusal = by_value[value]
            else:
                refusal = _unparsed(parser, error.column, cells[row], row) if parser else None
                refusal = refusal or self._refusal(row)
                # Under 'propagate', a null in another column may spare a row with the same value.
                is_general = refusal and refusal.column == error.column and not self._propagates
                if is_general or not refusal:
                    by_value[value] = refusal
            if refusal:
                found[row] = refusal if refusal.row == row else moved_to(refusal, row)
        return found

    def _parses(self, feeder: Feeder[Any], error: CastError) -> bool:
        cells = self._chunk[error.column]
        if not isinstance(cells.type, CsvText) or self._propagates or error.row is None:
            return False
        own = _unparsed(feeder, error.column, cells[error.row], error.row)
        return own is not None and own.message == error.message

    def _refusal(self, row: int) -> CastError | None:
        only = slice(row, row + 1)
        try:
            if not (self._propagates and self._feeds.missing(only).any()):
                list(self._feeds.contents(only))
        except CastError as error:
            return moved_to(error, row) if error.row == row else None
        return None

    def _with_unseen_categories(
        self, error: OnnxTransformError, sound: Array, rows: Array
    ) -> dict[int, OnnxTransformError]:
        """A model most often fails on a category that no sound row has. Each suspect runs alone."""
        engine, found = self._estimator._engine(), dict[int, OnnxTransformError]()
        if self._feeds.blank_shape or self._feeds.reads_files:
            return found
        plan = engine.executor.plan(self._feeds.batch_shape((), alone=True), 1)
        for codes in self._categories if plan.inline else ():
            harmless = set(codes[sound].tolist())
            if codes[error.row] in harmless:
                continue
            for row in rows[~np.isin(codes[rows], list(harmless))].tolist():
                if row not in found and codes[row] not in harmless:
                    if failure := self._failure(plan, row):
                        found[row] = failure
                    else:
                        harmless.add(codes[row])
        return found

    @functools.cached_property
    def _categories(self) -> list[Array]:
        """For each fed column with few distinct values, a code for each row."""
        found = []
        for cells in self._fed:
            with contextlib.suppress(pa.ArrowException):
                if not pa.types.is_floating(cells.type):
                    coded = cells.combine_chunks().dictionary_encode("encode")
                    if len(coded.dictionary) * _ROWS_PER_CATEGORY <= len(cells):
                        found.append(coded.indices.to_numpy())
        return found

    def _failure(self, plan: Plan, row: int) -> OnnxTransformError | None:
        only = slice(row, row + 1)
        try:
            if not (self._propagates and self._feeds.missing(only).any()):
                feeds = self._feeds.make(Batch(only), plan.program.feed_forms)
                self._estimator._engine().executor.run_inline(plan, feeds)
        except CastError as error:
            return moved_to(error, row) if error.row == row else None
        except ExecutionError as error:
            prepared = self._estimator._engine().prepared
            return failed_on_row(error, row, prepared, self._feeds)
        return None


def _unparsed(feeder: Feeder[Any], name: Hashable, cell: Any, row: int) -> CastError | None:
    """The error for a cell of ``CsvText`` that is no number."""
    if not cell.is_valid:
        return None
    text = cell.as_py()
    if not (refusal := _refusal_of_form(text.translate(_ANY_DIGIT), cell.type.decimal)):
        return None
    return feeder.error(Refusal(0, short(text), *refusal), name, row)


@functools.lru_cache(256)
def _refusal_of_form(text: str, decimal: str) -> tuple[Words, Words] | None:
    """Why a text is no number, and the hint. Neither depends on which digits it has."""
    try:
        parse_numbers(CsvText(decimal).wrap_array(pa.array([text])), exact=False)
    except Refusal as refusal:
        return refusal.because, refusal.hint
    return None
