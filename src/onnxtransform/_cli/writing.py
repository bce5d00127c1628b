"""Write the result of ``run``, under a temporary name until it is complete."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from onnxtransform._cli.csv_writing import CsvWriter
from onnxtransform._cli.formats import format_of
from onnxtransform._core.atomic import replacing
from onnxtransform._core.csv_text import CsvText


def write_output(result: pa.RecordBatchReader, path: Path, escape_formulas: bool) -> None:
    """One batch is written while the next is scored."""
    schema = pa.schema(
        [f.with_type(pa.string()) if isinstance(f.type, CsvText) else f for f in result.schema]
    )
    batches = (
        pa.record_batch(
            [c.storage if isinstance(c.type, CsvText) else c for c in b.columns], schema
        )
        for b in result
    )
    with replacing(path) as file:
        batch = next(batches, None)
        writer = _writer(file, schema, batch, path, escape_formulas)
        try:
            with ThreadPoolExecutor(1) as thread:
                while batch is not None:
                    written = thread.submit(writer.write_batch, batch)
                    batch = next(batches, None)
                    written.result()
        except BaseException:
            with contextlib.suppress(Exception):  # or it would close itself later, on a closed file
                writer.close()
            raise
        writer.close()


def _writer(
    file: BinaryIO,
    schema: pa.Schema,
    first: pa.RecordBatch | None,
    path: Path,
    escape_formulas: bool,
) -> Any:
    match format_of(path):
        case "parquet":
            repeating = [] if first is None else _repeating(first)
            return pq.ParquetWriter(file, schema, use_dictionary=repeating)
        case "ipc":
            return _IpcFile(file, schema)
        case "ipc stream":
            return pa.ipc.new_stream(file, schema)
    return CsvWriter(file, schema, "\t" if path.suffix.lower() == ".tsv" else ",", escape_formulas)


def _repeating(batch: pa.RecordBatch) -> list[str]:
    """Parquet's dictionaries cost time, memory and room on ids and scores, which do not repeat."""

    def repeats(values: Any) -> bool:
        if pa.types.is_dictionary(values.type):  # or the categories would lose their order
            return True
        try:
            return 2 * len(values.unique()) <= len(values)
        except pa.ArrowNotImplementedError:  # nested columns, among others
            return False

    return [
        field.name
        for field, values in zip(batch.schema, batch.columns, strict=True)
        if repeats(values)
    ]


class _IpcFile:
    """This format has room for one dictionary a column, but each batch may bring its own."""

    def __init__(self, file: BinaryIO, schema: pa.Schema) -> None:
        self._schema = pa.schema(
            [
                f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f
                for f in schema
            ]
        )
        self._writer = pa.ipc.new_file(file, self._schema)
        self.close = self._writer.close

    def write_batch(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch.cast(self._schema))
