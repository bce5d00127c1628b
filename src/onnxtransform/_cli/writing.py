"""Write a result in the format that its file's name tells."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from onnxtransform._cli.formats import format_of
from onnxtransform._core.columns import joined_chunks
from onnxtransform._core.csv_text import CsvText


def write_batches(
    result: pa.RecordBatchReader, file: BinaryIO, name: Path, escape_formulas: bool
) -> None:
    """One batch is written while the next is scored."""
    writer = _writer(file, as_stored(result.schema), name, escape_formulas)
    try:
        with ThreadPoolExecutor(1) as thread:
            written = thread.submit(lambda: None)
            for batch in result:
                written.result()
                written = thread.submit(writer.write_batch, as_stored(batch))
            written.result()
    except BaseException:
        with contextlib.suppress(Exception):  # or it would close itself later, on a closed file
            writer.close()
        raise
    writer.close()


def as_stored(data: Any) -> Any:
    """A schema or a batch, with plain strings in place of a CSV file's text."""
    if isinstance(data, pa.Schema):
        return pa.schema(
            [f.with_type(pa.string()) if isinstance(f.type, CsvText) else f for f in data]
        )
    columns = [c.storage if isinstance(c.type, CsvText) else c for c in data.columns]
    return pa.record_batch(columns, as_stored(data.schema))


def _writer(file: BinaryIO, schema: pa.Schema, path: Path, escape_formulas: bool) -> Any:
    match format_of(path):
        case "parquet":
            return _ParquetFile(file, schema)
        case "ipc":
            return _IpcFile(file, schema)
        case "ipc stream":
            return pa.ipc.new_stream(file, schema)
    from onnxtransform._cli.csv_writing import CsvWriter

    return CsvWriter(file, schema, "\t" if path.suffix.lower() == ".tsv" else ",", escape_formulas)


class _ParquetFile:
    """Dictionaries cost time, memory and room on ids and scores. The first batch decides."""

    def __init__(self, file: BinaryIO, schema: pa.Schema) -> None:
        self._open = functools.partial(pq.ParquetWriter, file, schema)
        self._writer: Any = None

    def write_batch(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            columns = zip(batch.schema.names, batch.columns, strict=True)
            self._writer = self._open(use_dictionary=[n for n, c in columns if _repeats(c)])
        self._writer.write_batch(pa.record_batch([*map(_writable, batch.columns)], batch.schema))

    def close(self) -> None:
        (self._writer or self._open(use_dictionary=[])).close()


def _writable(values: Any) -> Any:
    """Parquet takes no dictionary that has a null among its entries."""
    if pa.types.is_dictionary(values.type) and values.dictionary.null_count:
        return joined_chunks(pa.chunked_array([values])).cast(values.type)
    return values


def _repeats(values: Any) -> bool:
    if pa.types.is_dictionary(values.type):  # or the categories would lose their order
        return True
    try:
        return 2 * len(values.unique()) <= len(values)
    except pa.ArrowNotImplementedError:  # nested columns, among others
        return False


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
