"""The rows that ``--rejects`` sets aside."""

import contextlib
import tempfile
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from onnxtransform._cli.csv_writing import can_always_hold
from onnxtransform._cli.formats import format_of
from onnxtransform._cli.hints import with_flags
from onnxtransform._cli.writing import as_stored, write_batches
from onnxtransform._core.errors import OnnxTransformError, listing
from onnxtransform._core.message import Words
from onnxtransform._core.notices import warn
from onnxtransform._tables.lazy.chunks import arrow_chunks, chunk_size, compacted


class Rejects:
    """Rejected rows wait in a temporary file, each with its number in INPUT and a reason."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self._path = path
        self._file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
        self.count = 0
        self.first: Words = ""
        """The reason for the first rejected row, with its hint."""

    def start(self, no_rows: pa.Table) -> None:
        self._writer = pa.ipc.new_stream(self._file, _described(no_rows, [], []).schema)

    def add(self, cells: pa.Table, rows: list[int], errors: list[OnnxTransformError]) -> None:
        reasons = [with_flags(error.cause) for error in errors]
        self._writer.write_table(_described(cells, rows, reasons))
        self.count, self.first = self.count + len(rows), self.first or errors[0].message

    def write(self, file: BinaryIO, escape_formulas: bool) -> None:
        self._writer.close()
        self._file.seek(0)
        rows = pa.ipc.open_stream(self._file)
        is_csv = format_of(self._path) == "csv"
        held = [i for i, field in enumerate(rows.schema) if not is_csv or can_always_hold(field)]
        if lacking := [name for i, name in enumerate(rows.schema.names) if i not in held]:
            warn(
                f"{str(self._path)!r} lacks {listing(lacking)}, since CSV holds no lists or bytes."
                "\nHint: find them in INPUT by the row's number, or write the rejects as Parquet."
            )
        schema = pa.schema(map(rows.schema.field, held))
        tables = arrow_chunks((batch.select(held) for batch in rows), chunk_size(schema, 0))
        batches = (batch for table in tables for batch in compacted(table).to_batches())
        result = pa.RecordBatchReader.from_batches(schema, batches)
        write_batches(result, file, self._path, escape_formulas)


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
