"""DuckDB relations, which can be run again and can leave columns out. A reader comes back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from onnxtransform._core.errors import ExecutionError, SchemaError
from onnxtransform._tables.lazy.arrow_stream import scored_reader
from onnxtransform._tables.lazy.chunks import SMALL_CHUNKS, arrow_chunks
from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable

_BATCH_ROWS = 32_749  # a prime, so that hardly any whole result ends on a full batch


class DuckDbRelation(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self.names = data, data.columns
        if len({name.lower() for name in self.names}) < len(self.names):  # DuckDB would rename them
            raise SchemaError(
                "The relation has columns whose names differ at most in letter case.",
                "rename them with AS.",
            )

    def _select(self, columns: list[Any]) -> Any:
        return self.data.project(", ".join('"' + name.replace('"', '""') + '"' for name in columns))

    def head(self, rows: int) -> Any:
        return pa.table(self.data.limit(rows))

    def empty(self, columns: list[Any]) -> Any:
        return pa.table(self._select(columns).limit(0))

    def _batches(self, columns: list[Any]) -> Iterator[pa.RecordBatch]:
        selected, rows = self._select(columns), 0
        for batch in selected.to_arrow_reader(_BATCH_ROWS):
            rows += len(batch)
            yield batch
        # After another query on its connection, DuckDB 1.5 ends a result as if it were whole.
        if rows and not rows % _BATCH_ROWS and len(pa.table(selected.limit(1, rows))):
            raise ExecutionError(
                f"DuckDB ended the relation's result after {rows} rows, though it has more.",
                "while the result is read, run other queries on connection.cursor().",
            )

    def chunks(self, columns: list[Any]) -> Iterator[pa.Table]:
        return arrow_chunks(self._batches(columns), SMALL_CHUNKS)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        return scored_reader(scorer, self._batches(columns), empty_result.schema, None)
