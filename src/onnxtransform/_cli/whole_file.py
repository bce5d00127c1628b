"""Tell a fault of the whole file from bad rows. ``--rejects`` must not hide the former."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from onnxtransform._cli.suspects import as_stored_cells
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._engine.schema import Schema

_WRONG_COLUMN_SHARE = 0.9
_SURE_AFTER_REFUSALS = 100_000
_FRACTION = r"^\s*[+-]?[0-9]*[{mark}][0-9]+([eE][+-]?[0-9]+)?\s*$"
_THOUSANDS = r"^\s*[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"
_THOUSANDS_SHARE = 0.1


class WholeFile:
    """Counts the failures, and raises the first of a kind that the file as a whole has.

    A single failure never shows that.
    """

    def __init__(self, schema: Schema) -> None:
        self._fed = {name for binding in schema.bindings for name in binding.columns}
        self._rows = self._failed = 0
        self._first: OnnxTransformError | None = None
        self._values: Counter[Hashable] = Counter()
        self._refused: Counter[Hashable] = Counter()
        self._first_refused: dict[Hashable, OnnxTransformError] = {}
        self._fractions: Counter[str] = Counter()
        """How many cells have the expected decimal mark, the other, or what may group thousands."""
        self._first_other_mark: OnnxTransformError | None = None

    def add(self, chunk: pa.Table, errors: dict[int, OnnxTransformError], unread: int) -> None:
        """``errors`` are keyed by their row in the chunk, in order."""
        self._rows, self._failed = self._rows + len(chunk) - unread, self._failed + len(errors)
        self._first = self._first or next(iter(errors.values()), None)
        columns = zip(chunk.column_names, chunk.columns, strict=True)
        fed = {name: cells for name, cells in columns if name in self._fed}
        by_column: dict[Hashable, list[int]] = {}
        for row, error in errors.items():
            by_column.setdefault(error.column, []).append(row)
        for name, cells in fed.items():
            self._values[name] += len(cells) - cells.null_count
            if name in by_column:
                self._add_refusals(name, cells, by_column[name], errors)
        if self._first_other_mark:
            self._check_decimal_mark(fed)
        if self._failed > _SURE_AFTER_REFUSALS:
            self._check_columns()

    def _add_refusals(
        self, name: Hashable, cells: Any, rows: list[int], errors: dict[int, OnnxTransformError]
    ) -> None:
        """A null is the fault of its row, however many there are."""
        null = cells.is_null(nan_is_null=True).to_numpy()
        if not (rows := [row for row in rows if not null[row]]):
            return
        self._refused[name] += len(rows)
        self._first_refused.setdefault(name, errors[rows[0]])
        if isinstance(cells.type, CsvText):
            texts = as_stored_cells(cells).take(rows)
            other = _matches(texts, _FRACTION.format(mark=".,".replace(cells.type.decimal, "")))
            if other.true_count:
                grouped = _matches(texts, _THOUSANDS)
                self._fractions["other"] += pc.and_not(other, grouped).true_count
                self._fractions["grouped"] += pc.and_(other, grouped).true_count
                first = errors[rows[other.index(True).as_py()]]
                self._first_other_mark = self._first_other_mark or first

    def _check_decimal_mark(self, fed: dict[Hashable, Any]) -> None:
        """With the wrong mark, the whole numbers pass, and so may 1.234 for a thousand and more."""
        assert self._first_other_mark
        for cells in fed.values():
            if isinstance(cells.type, CsvText):
                form = _FRACTION.format(mark=cells.type.decimal)
                self._fractions["own"] += _matches(as_stored_cells(cells), form).true_count
        own, other, grouped = (self._fractions[kind] for kind in ("own", "other", "grouped"))
        if other + grouped * (grouped > _THOUSANDS_SHARE * self._rows) > max(own, 1):
            raise self._first_other_mark

    def _check_columns(self) -> None:
        for name, refused in self._refused.items():
            if refused > max(_WRONG_COLUMN_SHARE * self._values[name], 1):
                raise self._first_refused[name]

    def check(self) -> None:
        """Make the checks that need the whole file, after its last chunk."""
        self._check_columns()
        if self._first and self._failed == self._rows > 1:
            raise self._first


def _matches(texts: pa.ChunkedArray, form: str) -> Any:
    return pc.match_substring_regex(texts, form).combine_chunks()
