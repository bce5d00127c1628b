"""Set aside the rows that cannot be scored, so that a long job goes on."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from onnxtransform._cli.csv_writing import can_always_hold
from onnxtransform._cli.formats import format_of
from onnxtransform._cli.writing import as_stored, write_output
from onnxtransform._core.errors import (
    CastError,
    ExecutionError,
    OnnxTransformError,
    listing,
    renumber,
)
from onnxtransform._core.notices import Notices, warn
from onnxtransform._estimators.shipping import Shipment
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._tables import Worker, read_lazy

_FIT_ROWS = 64


class Rejects:
    """They wait in a temporary file, each with its number in INPUT and the reason."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._file = stack.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._writer: Any = None
        self.count = 0

    def score(self, step: OnnxTransformer, data: Any) -> Any:
        """As ``step.transform``, but without the rows that it would fail on."""
        lazy = read_lazy(data)
        assert lazy is not None
        head, empty = lazy.head(_FIT_ROWS), lazy.empty(lazy.names)
        while True:
            try:
                fitted = step._stand_in(head)
                break
            except (CastError, ExecutionError) as error:
                row = _failing_row(error)
                head = pa.concat_tables([head[:row], head[row + 1 :]])
        self._writer = pa.ipc.new_stream(self._file, _described(empty, [], []).schema)
        return lazy.map(_Tolerant(fitted, self), lazy.names, fitted._transform(empty, Notices()))

    def add(self, cells: pa.Table, row: int, error: OnnxTransformError) -> None:
        self._writer.write_table(_described(cells, [row], [str(error).partition("\nHint: ")[0]]))
        self.count += 1

    def write(self, path: Path, escape_formulas: bool) -> None:
        self._writer.close()
        self._file.seek(0)
        rows = pa.ipc.open_stream(self._file)
        is_csv = format_of(path) == "csv"
        held = [i for i, field in enumerate(rows.schema) if not is_csv or can_always_hold(field)]
        if lacking := [name for i, name in enumerate(rows.schema.names) if i not in held]:
            warn(
                f"{str(path)!r} lacks {listing(lacking)}, since CSV holds no lists or bytes.\n"
                "Hint: find them in INPUT by the row's number, or write the rejects as Parquet."
            )
        schema, batches = pa.schema(map(rows.schema.field, held)), (b.select(held) for b in rows)
        write_output(pa.RecordBatchReader.from_batches(schema, batches), path, escape_formulas)


def _failing_row(error: OnnxTransformError) -> int:
    if error.row is None:
        raise error
    return error.row


def _described(cells: pa.Table, rows: list[int], reasons: list[str]) -> pa.Table:
    table = pa.Table.from_batches(map(as_stored, cells.to_batches()), as_stored(cells.schema))
    for name, values in (
        ("reason", pa.array(reasons, pa.string())),
        ("row", pa.array(rows, pa.int64())),
    ):
        while name in table.column_names:
            name = f"_{name}"
        table = table.add_column(0, name, values)
    return table


class _Tolerant(Shipment):
    def __init__(self, estimator: OnnxTransformer, rejects: Rejects) -> None:
        super().__init__(estimator)
        self._rejects = rejects

    def __call__(
        self, chunks: Iterable[Any], worker: Worker | None = None, total: int | None = None
    ) -> Iterator[Any]:
        done = 0
        with Notices(self.shows_progress, total) as notices:
            for chunk in chunks:
                yield from self._parts(chunk, done, notices)
                done += len(chunk)

    def _parts(self, chunk: pa.Table, first: int, notices: Notices) -> Iterator[Any]:
        """After a failure, parts start small and double, so that little work is done twice."""
        start, size = 0, len(chunk)
        failures: dict[int, OnnxTransformError] = {}
        while start < len(chunk):
            if start in failures:
                self._rejects.add(chunk[start : start + 1], first + start, failures.pop(start))
                notices.advance(1)
                start, size = start + 1, _FIT_ROWS
                continue
            stop, own = min([start + size, len(chunk), *failures]), Notices()
            own.counts = dict(notices.counts)
            try:
                result = self._estimator._transform(chunk[start:stop], own)
            except (CastError, ExecutionError) as error:
                failures[start + _failing_row(error)] = error
                renumber(error, first + start)
                continue
            notices.counts = own.counts
            notices.messages |= own.messages
            notices.advance(stop - start)
            yield result
            start, size = stop, 2 * size
