"""Arrow datasets. A reader comes back.

Arrow's scanner reads on however slowly its batches are taken, until a whole file is in memory. So
Parquet and IPC files are read directly, and only other datasets are left to it. They are read on
the calling thread: any other would keep a heap of freed pages, better spent on larger batches.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._core.byte_sizes import KIB
from onnxtransform._core.errors import SchemaError, short
from onnxtransform._tables.lazy.arrow_stream import no_rows, scored_reader
from onnxtransform._tables.lazy.chunks import SMALL_CHUNKS, arrow_chunks
from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable

_BATCH_ROWS, _BATCH_BYTES = 2**15, 2**24
_BUFFER_BYTES = 4 * KIB  # for each column; a larger page is read whole
# A Parquet format with any other option that is not at its default is left to the scanner.
_PASSED_ON = {
    "coerce_int96_timestamp_unit",
    "page_checksum_verification",
    "thrift_container_size_limit",
    "thrift_string_size_limit",
}
_WITHOUT_EFFECT = {"buffer_size", "cache_options", "pre_buffer", "use_buffered_stream"}
"""These only say how the bytes are fetched."""


class ArrowDataset(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self.names = data, data.schema.names
        self._library = sys.modules["pyarrow.dataset"]

    def _fragments(self) -> Any:
        """Give the files, or None if only Arrow's scanner can read them as their format asks."""
        format = getattr(self.data, "format", None)
        is_parquet = isinstance(format, self._library.ParquetFileFormat)
        if isinstance(format, self._library.IpcFileFormat) or (is_parquet and _is_known(format)):
            with contextlib.suppress(ValueError):  # which a filtered dataset raises
                return self.data.get_fragments()
        return None

    def _batches(self, columns: list[Any], rows: int) -> Iterator[pa.RecordBatch]:
        if (fragments := self._fragments()) is None:
            yield from self.data.to_batches(columns=columns, batch_size=rows, fragment_readahead=1)
            return
        schema = self.empty(columns).schema
        for fragment in fragments:
            keys = self._library.get_partition_keys(fragment.partition_expression)
            stored = [name for name in columns if name in fragment.physical_schema.names]
            read = _parquet_batches if hasattr(fragment, "row_groups") else _ipc_batches
            with fragment.open() as file:
                for batch in read(file, fragment, self.data.format, stored, rows):
                    for name in keys.keys() & stored:
                        _check_partition(batch[name], name, keys[name], fragment.path)
                    yield batch if batch.schema == schema else _completed(batch, schema, keys)

    def head(self, rows: int) -> Any:
        first = next(filter(len, self._batches(self.names, rows)), None)
        return no_rows(self.data.schema) if first is None else pa.Table.from_batches([first[:rows]])

    def empty(self, columns: list[Any]) -> Any:
        return no_rows(self.data.schema).select(columns)

    def chunks(self, columns: list[Any]) -> Iterator[pa.Table]:
        return arrow_chunks(self._batches(columns, _BATCH_ROWS), SMALL_CHUNKS)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        total = self.data.count_rows() if scorer.shows_progress else None
        batches = self._batches(columns, _BATCH_ROWS)
        return scored_reader(scorer, batches, empty_result.schema, total)


def _options(format: Any) -> dict[str, Any]:
    """All of a Parquet format's options, by name."""
    found = {}
    for options in (format.read_options, format.default_fragment_scan_options):
        for name in dir(options):
            if not name.startswith("_"):
                with contextlib.suppress(NotImplementedError):  # in a build without encryption
                    found[name] = getattr(options, name)
    return {name: value for name, value in found.items() if not callable(value)}


def _is_known(format: Any) -> bool:
    usual = _options(type(format)())
    return all(
        name in _PASSED_ON or name in _WITHOUT_EFFECT or value == usual[name]
        for name, value in _options(format).items()
    )


def _parquet_batches(
    file: Any, fragment: Any, format: Any, columns: list[str], rows: int
) -> Iterator[Any]:
    import pyarrow.parquet as pq

    options = {name: value for name, value in _options(format).items() if name in _PASSED_ON}
    reader = pq.ParquetFile(
        file, metadata=fragment.metadata, buffer_size=_BUFFER_BYTES, pre_buffer=False, **options
    )
    for group in fragment.row_groups:
        fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        yield from reader.iter_batches(
            max(min(rows, fitting), 1), [group.id], columns, use_threads=False
        )


def _ipc_batches(file: Any, fragment: Any, _: Any, columns: list[str], rows: int) -> Iterator[Any]:
    fields = [*map(fragment.physical_schema.get_field_index, columns)]
    reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields))
    return map(reader.get_batch, range(reader.num_record_batches))


def _check_partition(values: Any, name: str, key: Any, path: str) -> None:
    """A partition key that the file has as a column too must not hide other values there."""
    for value in values.unique().to_pylist():
        with contextlib.suppress(pa.ArrowException):
            key = pa.scalar(key).cast(values.type).as_py()
        if value != key:
            raise SchemaError(
                f"Column {name!r} is {short(value)} in the file {path!r}, but {short(key)} in the "
                "name of its folder.",
                "rename the folder or the column, or drop the column from the files.",
                column=name,
            )


def _completed(batch: pa.RecordBatch, schema: pa.Schema, keys: dict[str, Any]) -> pa.RecordBatch:
    """Cast to the dataset's types, and add partition keys and columns that the file lacks."""
    own = set(batch.schema.names)
    columns = [
        batch[field.name].cast(field.type)
        if field.name in own
        else pa.array([keys.get(field.name)], field.type).take(np.zeros(len(batch), np.int8))
        for field in schema
    ]
    return pa.record_batch(columns, schema)
