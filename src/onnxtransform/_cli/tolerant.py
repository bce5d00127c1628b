"""Score all rows that can be scored, and hand the others to the rejects."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cli.csv_faults import FAULT, fault_from_cell
from onnxtransform._cli.rejects import Rejects
from onnxtransform._cli.suspects import Suspects, rows_like
from onnxtransform._cli.whole_file import WholeFile
from onnxtransform._core.errors import (
    CastError,
    ExecutionError,
    MemoryLimitError,
    OnnxTransformError,
    map_rows,
    moved_to,
    renumber,
)
from onnxtransform._core.message import Row, parts_of
from onnxtransform._core.notices import Attempt, Notices
from onnxtransform._core.types import Array
from onnxtransform._scorer.shipping import Shipment
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._tables import LazyTable, Worker
from onnxtransform._tables.lazy.chunks import compacted

_FIT_ROWS = 64
_LEAST_PART_ROWS, _PART_ROWS_AFTER_MANY = 64, 4096


def fitted_on_sound_rows(step: TableScorer, lazy: LazyTable) -> TableScorer:
    head, faults = _without_faults(lazy.head(_FIT_ROWS))
    head = _rows_of(head, np.setdiff1d(np.arange(len(head)), list(faults)))
    too_large: MemoryLimitError | None = None
    while True:
        try:
            return step._stand_in(head)
        except MemoryLimitError as error:
            too_large = too_large or error
            if error.row is None or len(head) < 2:  # the limit is at fault, and not some rows
                raise too_large from None
            head = _smaller_half(head, _failing_row(error))
        except (CastError, ExecutionError) as error:
            doubtful = [_failing_row(error), *rows_like(head, error)]
            head = _rows_of(head, np.setdiff1d(np.arange(len(head)), doubtful))


def _smaller_half(head: pa.Table, without: int) -> pa.Table:
    """Dropping only the largest row would take a fit for each row to refuse a small limit."""
    others = np.delete(np.arange(len(head)), without)
    order = np.argsort([head[row : row + 1].nbytes for row in others.tolist()], kind="stable")
    return _rows_of(head, np.sort(others[order[: len(head) // 2]]))


def score_tolerantly(fitted: TableScorer, lazy: LazyTable, rejects: Rejects) -> Any:
    """Score as ``fitted.transform`` does, but without the rows that it would fail on."""
    no_rows, _ = _without_faults(lazy.empty(lazy.names))
    rejects.start(no_rows)
    return lazy.map(_Tolerant(fitted, rejects), lazy.names, fitted._transform(no_rows, Notices()))


def _without_faults(chunk: pa.Table) -> tuple[pa.Table, dict[int, OnnxTransformError]]:
    """Give the chunk's own columns, and an error for each row that could not even be read."""
    if FAULT not in chunk.column_names:
        return chunk, {}
    rows = np.flatnonzero(chunk[FAULT].is_valid().to_numpy()).tolist()
    errors = map(fault_from_cell, chunk[FAULT].drop_null().to_pylist())
    return chunk.drop_columns(FAULT), dict(zip(rows, errors, strict=True))


def _failing_row(error: OnnxTransformError) -> int:
    """A row of another table, such as a background, cannot be set aside."""
    if error.row is None or any(isinstance(p, Row) and p.within for p in parts_of(error.cause)):
        raise error
    return error.row


def _rows_of(table: pa.Table, rows: Array) -> pa.Table:
    """Select these sorted rows. Arrow can slice a column of any type, but cannot take from all."""
    if not len(rows):
        return table[:0]
    first, last = int(rows[0]), int(rows[-1])
    if last - first + 1 == len(rows):
        return table[first : last + 1]
    try:
        chosen = np.zeros(last - first + 1, bool)
        chosen[rows - first] = True
        return table[first : last + 1].filter(chosen)
    except pa.ArrowNotImplementedError:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        return compacted(pa.concat_tables(_rows_of(table, run) for run in runs))


class _Tolerant(Shipment):
    def __init__(self, estimator: TableScorer, rejects: Rejects) -> None:
        super().__init__(estimator)
        self._rejects = rejects

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        done, whole_file = 0, WholeFile(self._estimator._schema)
        with Notices(self.shows_progress, total) as notices:
            for chunk, unread in map(_without_faults, chunks):
                results, failures = self._score_around(chunk, done, list(unread), notices)
                errors = dict(sorted(failures.items()))
                for error in errors.values():
                    renumber(error, done)
                whole_file.add(chunk, errors, len(unread))
                if rows := sorted([*errors, *unread]):
                    reasons = [unread.get(row) or errors[row] for row in rows]
                    cells = _rows_of(chunk, np.array(rows))
                    self._rejects.add(cells, [done + row for row in rows], reasons)
                    notices.advance(len(rows))
                done += len(chunk)
                if results:
                    yield compacted(pa.concat_tables(results)) if rows else results[0]
            whole_file.check()

    def _score_around(
        self, chunk: pa.Table, first_row: int, unread: list[int], notices: Notices
    ) -> tuple[list[pa.Table], dict[int, OnnxTransformError]]:
        """Give the results in order, and an error for each other row.

        After a failure, parts start small and grow, so that little work is done twice.
        """
        results: list[pa.Table] = []
        failures: dict[int, OnnxTransformError] = {}
        suspects = Suspects(self._estimator, chunk)
        left = np.setdiff1d(np.arange(len(chunk)), unread, assume_unique=True)
        size, sound = len(left), 0
        while len(left):
            part, own = left[: sound or size], Attempt(notices)
            try:
                result = self._estimator._transform(_rows_of(chunk, part), own)
            except (CastError, ExecutionError, MemoryLimitError) as error:
                own.take_back()
                if (place := error.row) is None:
                    map_rows(error, (first_row + part).item)
                    raise
                if isinstance(error, MemoryLimitError) and len(part) > 1:
                    # It names the largest row, which may well fit on its own.
                    size, sound = _LEAST_PART_ROWS, place or 1
                    continue
                error = moved_to(error, int(part[place]))
                alike = suspects.failing_like(error, part[:place], left[place + 1 :])
                failures |= {int(part[place]): error, **alike}
                left = np.delete(left, np.searchsorted(left, [part[place], *alike]))
                size = _PART_ROWS_AFTER_MANY if alike else _LEAST_PART_ROWS
                sound = 0 if alike else place
                continue
            if own.failures:
                rows = part.tolist()
                failures |= {rows[at]: moved_to(e, rows[at]) for at, e in own.failures.items()}
                result = _rows_of(result, np.delete(np.arange(len(part)), [*own.failures]))
            results.append(result)
            own.keep(len(result))
            left, size, sound = left[len(part) :], size if sound else 2 * size, 0
        return results, failures
