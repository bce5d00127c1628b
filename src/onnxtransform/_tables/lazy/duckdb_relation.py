"""DuckDB relations, which can be run again and can leave columns out. A reader comes back."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.lazy.arrow_stream import scored_reader
from onnxtransform._tables.lazy.table import LazyTable, Scorer

_BATCH_ROWS = 2**15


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

    def map(self, scorer: Scorer, columns: list[Any], empty_result: Any) -> Any:
        def batches() -> Iterator[pa.RecordBatch]:
            yield from self._select(columns).to_arrow_reader(_BATCH_ROWS)

        return scored_reader(scorer, batches(), empty_result.schema, None)
