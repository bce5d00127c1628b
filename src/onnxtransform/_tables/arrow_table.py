"""Arrow tables, record batches and arrays."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from onnxtransform._core.columns import Column, Piece, single_columns
from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.conversions import as_chunked, to_arrow
from onnxtransform._tables.table import Table

_INT64_ID = pa.int64().id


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
        may_hold_periods = (kind := cells.type).id == _INT64_ID or kind.num_fields
        if may_hold_periods and _holds_periods(self.data.schema.field(position)):
            raise SchemaError(
                f"Column {self.names[position]!r} holds periods, which are no numbers.",
                "save it as the numbers or the text that the model was trained on.",
                column=self.names[position],
            )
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


def _holds_periods(field: pa.Field) -> bool:
    """Until pandas has registered its types, Arrow reads a period as its bare ordinal."""
    if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        return True
    return any(_holds_periods(field.type.field(i)) for i in range(field.type.num_fields))
