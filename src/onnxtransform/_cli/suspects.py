"""After one cell was refused, find the others of its kind at once, and not by a run for each.

This only saves time. A suspect counts once the real cast has refused it, and a bad row that is no
suspect fails when it is scored.
"""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import CastError, OnnxTransformError, moved_to
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.feeds import Feeds
from onnxtransform._tables import read_table

_MOST_MISSES = 3  # then the faults of a column are taken to look like none of the kinds below
_WHOLE_NUMBER = r"^ *[+-]?[0-9]{1,9} *$"
_NUMBER = r"^ *[+-]?([0-9]+{mark}?[0-9]*|{mark}[0-9]+)([eE][+-]?[0-9]+)? *$"


def rows_like(table: pa.Table, error: OnnxTransformError) -> Array:
    """The rows whose cell may have the same kind of fault as that which ``error`` is about."""
    if error.row is None or table.column_names.count(error.column) != 1:
        return np.zeros(0, np.intp)
    try:
        like = _cells_like(table[error.column], error.row)
    except pa.ArrowNotImplementedError:
        return np.zeros(0, np.intp)
    return np.flatnonzero(like.fill_null(False).to_numpy())


def _cells_like(cells: pa.ChunkedArray, row: int) -> Any:
    kind = cells.type
    if isinstance(kind, CsvText):
        cells = pa.chunked_array([chunk.storage for chunk in cells.chunks], pa.string())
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
    """For one chunk."""

    def __init__(self, estimator: OnnxTransformer, chunk: pa.Table) -> None:
        self._estimator, self._chunk = estimator, chunk
        self._misses: dict[Hashable, int] = {}

    @functools.cached_property
    def _feeds(self) -> Feeds:
        table, estimator = read_table(self._chunk), self._estimator
        index = ColumnIndex(table.names)
        return estimator._engine().feeds(table, index, estimator._propagates, Notices())

    def failing_like(self, error: OnnxTransformError, rows: Array) -> dict[int, CastError]:
        """The errors of other ``rows`` that are refused as the row of ``error`` was."""
        if not isinstance(error, CastError) or self._misses.get(error.column, 0) == _MOST_MISSES:
            return {}
        suspects = np.intersect1d(rows_like(self._chunk, error), rows, assume_unique=True)
        found: dict[int, CastError] = {}
        by_value: dict[str, CastError | None] = {}
        for row in suspects.tolist():
            value = repr(self._chunk[error.column][row].as_py())
            refusal = by_value[value] if value in by_value else self._refusal(row)
            # Under 'propagate', a null in another column may spare a row with the same value.
            if not refusal or (refusal.column == error.column and not self._estimator._propagates):
                by_value[value] = refusal
            if refusal:
                found[row] = moved_to(refusal, row)
        self._misses[error.column] = 0 if found else self._misses.get(error.column, 0) + 1
        return found

    def _refusal(self, row: int) -> CastError | None:
        only = slice(row, row + 1)
        try:
            if not (self._estimator._propagates and self._feeds.missing(only).any()):
                list(self._feeds.contents(only))
        except CastError as error:
            return error if error.row == row else None
        return None
