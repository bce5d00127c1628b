"""Count the values that the model has no category for, as the chunks pass on their way to it."""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from onnxtransform._cli.csv_faults import FAULT
from onnxtransform._core.errors import counted, listing, short
from onnxtransform._scorer.audit.tables import TableCounter
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import LazyTable, Worker
from onnxtransform._tables.lazy.table import ChunkScorer

_MOST_COLUMNS, _MOST_VALUES, _LONGEST = 20, 3, 60


class AuditedTable(LazyTable):
    """The same table, whose chunks are counted before they are scored."""

    def __init__(self, lazy: LazyTable, fitted: Scorer) -> None:
        self._lazy, self.data, self.names = lazy, lazy.data, lazy.names
        self._counter = TableCounter(fitted, nulls=False)
        self._unlisted = self._uncounted()

    def head(self, rows: int) -> Any:
        return self._lazy.head(rows)

    def empty(self, columns: list[Any]) -> Any:
        return self._lazy.empty(columns)

    def chunks(self, columns: list[Any]) -> Iterator[Any]:
        return self._lazy.chunks(columns)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        return self._lazy.map(_CountingScorer(scorer, self._counter), columns, empty_result)

    def report(self) -> str | None:
        """Give the count, and a line for each column that has such values, with the most first.

        Columns that have no count are named, lest the count pass for that of the whole table. Those
        that never have one, such as free text, are no reason for a report on their own.
        """
        found = [
            (t.unknown, n, t.commonest()) for n, t in self._counter.tallies.items() if t.unknown
        ]
        uncounted = self._uncounted()
        if not found and uncounted == self._unlisted:
            return None
        found.sort(key=lambda each: -each[0])
        lines = [_line(*each) for each in found[:_MOST_COLUMNS]]
        if others := found[_MOST_COLUMNS:]:
            count = sum(each[0] for each in others)
            lines.append(f"  {count} in {counted(len(others), 'other column')}")
        if uncounted:
            lines.append(f"  not counted in {listing(uncounted)}: the model has no full list")
        total = "at least " * bool(uncounted) + counted(sum(each[0] for each in found), "value")
        total = total if found else "there may be values"
        return "\n".join([f"{total} that the model has no category for.", *lines])

    def _uncounted(self) -> list[Hashable]:
        return [name for name, tally in self._counter.tallies.items() if tally.unknown is None]


def _line(count: int, column: Hashable, commonest: list[Hashable]) -> str:
    """Quotes show a trailing space, and ``repr`` escapes all that a terminal would act on."""
    return f"  {count} in {column!r}, most often {', '.join(map(_shown, commonest[:_MOST_VALUES]))}"


def _shown(value: Hashable) -> str:
    """An accent that is a character of its own is escaped, or the value would look correct."""
    text = repr(value) if isinstance(value, str) and len(value) <= _LONGEST else short(value)
    is_composed = unicodedata.is_normalized("NFC", text)
    return text if is_composed else text.encode("ascii", "backslashreplace").decode()


class _CountingScorer:
    def __init__(self, scorer: ChunkScorer, counter: TableCounter) -> None:
        self._scorer, self._counter = scorer, counter
        self.shows_progress, self.model_bytes = scorer.shows_progress, scorer.model_bytes

    @property
    def token(self) -> str:
        return self._scorer.token

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        return self._scorer(map(self._counted, chunks), worker, total)

    def _counted(self, chunk: Any) -> Any:
        """A line that could not be read has no cells to judge."""
        rows = chunk
        if FAULT in chunk.column_names:
            rows = (
                chunk.filter(chunk[FAULT].is_null())
                if chunk[FAULT].null_count < len(chunk)
                else chunk
            )
            rows = rows.drop_columns(FAULT)
        self._counter.add(rows)
        return chunk
