"""Arrow tables, record batches and arrays."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from onnxtransform._core.columns import Column, Piece, single_columns
from onnxtransform._tables.conversions import as_chunked, to_arrow
from onnxtransform._tables.table import Table

_INT64 = pa.int64()


class ArrowTable(Table):
    def __init__(self, data: Any) -> None:
        if isinstance(data, pa.Array | pa.ChunkedArray):
            data, self.named = pa.table([data], ["x0"]), False
        self.data = data
        self.rows = data.num_rows
        self.names = data.schema.names if self.named else [0]

    def select(self, positions: Sequence[int]) -> list[Piece]:
        return [Column(self.names[i], self._cells(i)) for i in positions]

    def _cells(self, position: int) -> pa.ChunkedArray:
        cells = as_chunked(self.data.column(position))
        if cells.type != _INT64:
            return cells
        # Until pandas has registered its types, Arrow reads a period as its bare ordinal.
        metadata = self.data.schema.field(position).metadata or {}
        if metadata.get(b"ARROW:extension:name") == b"pandas.period":
            return pa.opaque(_INT64, "period", "pandas").wrap_array(cells)
        return cells

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        new = self.build(results, self)
        schema = pa.schema([*(self.data.schema.field(i) for i in keep), *new.schema])
        kept = [self.data.column(i) for i in keep]
        if isinstance(self.data, pa.Table):
            return pa.Table.from_arrays([*kept, *new.columns], schema=schema)
        whole = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in new.columns]
        return pa.RecordBatch.from_arrays([*kept, *whole], schema=schema)

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        columns = single_columns(pieces)
        return pa.table([to_arrow(c.values) for c in columns], [str(c.name) for c in columns])
