"""Polars LazyFrames."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from onnxtransform._tables.lazy.chunks import chunk_size, rechunked
from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable


class PolarsFrame(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self._polars = data, sys.modules["polars"]
        self.names = data.collect_schema().names()

    def _select(self, columns: list[Any]) -> Any:
        # By position, since Polars takes a name such as '^a$' or '*' for a pattern.
        return self.data.select(self._polars.nth(self.places(columns)))

    def head(self, rows: int) -> Any:
        return self.data.head(rows).collect()

    def empty(self, columns: list[Any]) -> Any:
        return self._polars.DataFrame(schema=self._select(columns).collect_schema())

    def chunks(self, columns: list[Any]) -> Iterator[Any]:
        batches: Iterator[Any] = iter(self._select(columns).collect_batches())
        return batches

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        """Register a source, since map_batches could neither join nor count the batches."""
        polars, selected = self._polars, self._select(columns)
        most = chunk_size(empty_result.to_arrow().schema, scorer.model_bytes)

        def join(parts: list[Any], compact: bool) -> Any:
            return polars.concat(parts, rechunk=compact)

        def source(wanted: Any, predicate: Any, rows: int | None, _: Any) -> Iterator[Any]:
            batches = (selected if rows is None else selected.head(rows)).collect_batches()
            for result in scorer(rechunked(batches, most, polars.DataFrame.estimated_size, join)):
                kept = result if predicate is None else result.filter(predicate)
                yield kept if wanted is None else kept[:, wanted]

        return polars.io.plugins.register_io_source(source, schema=empty_result.schema)

    def cells_of(self, result: Any) -> Iterable[Any]:
        return list(result.collect().to_series(0))
