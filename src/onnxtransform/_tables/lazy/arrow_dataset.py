"""Arrow datasets. A reader comes back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._tables.lazy.arrow_stream import no_rows, scored_reader
from onnxtransform._tables.lazy.table import LazyTable, Scorer

_BATCH_ROWS, _BUFFER_BYTES = 2**15, MIB // 16


class ArrowDataset(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self.names = data, data.schema.names

    def _batches(self, columns: list[Any] | None, rows: int) -> Iterator[pa.RecordBatch]:
        """By default, a scanner reads whole row groups of several files ahead."""
        import pyarrow.dataset as ds

        options = None
        if isinstance(getattr(self.data, "format", None), ds.ParquetFileFormat):
            options = ds.ParquetFragmentScanOptions(
                pre_buffer=False, use_buffered_stream=True, buffer_size=_BUFFER_BYTES
            )
        yield from self.data.to_batches(
            columns=columns,
            batch_size=rows,
            batch_readahead=0,
            fragment_readahead=0,
            fragment_scan_options=options,
            use_threads=False,
        )

    def head(self, rows: int) -> Any:
        first = next(filter(len, self._batches(None, rows)), None)
        return no_rows(self.data.schema) if first is None else pa.Table.from_batches([first])

    def empty(self, columns: list[Any]) -> Any:
        return no_rows(self.data.schema).select(columns)

    def map(self, scorer: Scorer, columns: list[Any], empty_result: Any) -> Any:
        total = self.data.count_rows() if scorer.shows_progress else None
        return scored_reader(
            scorer, self._batches(columns, _BATCH_ROWS), empty_result.schema, total
        )
