"""Polars frames and series. Polars is imported only to build a frame."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from onnxtransform._core.columns import (
    Column,
    Piece,
    joined_chunks,
    object_array,
    single_columns,
    tensor_as_lists,
)
from onnxtransform._core.extras import import_extra
from onnxtransform._tables.conversions import as_chunked, to_arrow
from onnxtransform._tables.table import Table


class PolarsTable(Table):
    def __init__(self, data: Any) -> None:
        if hasattr(data, "to_frame"):
            self.named = bool(data.name)
            data = data.to_frame(data.name or "x0")
        self.data = data
        self.rows = data.height
        self.names = data.columns if self.named else [0]

    def select(self, positions: Sequence[int]) -> list[Piece]:
        return [Column(self.names[i], _values(self.data.to_series(i))) for i in positions]

    def assemble(self, keep: Sequence[int], results: list[Piece]) -> Any:
        new = self.build(results, self)
        return type(new)([*map(self.data.to_series, keep), *new]) if keep else new

    @staticmethod
    def build(pieces: list[Piece], like: Table) -> Any:
        polars = import_extra("polars", "polars")
        return polars.DataFrame(
            [_series(polars, str(name), values) for name, values in single_columns(pieces)]
        )


def _values(series: Any) -> Any:
    if series.dtype.is_object() or "Int128" in str(series.dtype):  # not in Arrow, at any depth
        return object_array(series.to_list())
    return pa.chunked_array(series)


def _series(polars: Any, name: str, values: Any) -> Any:
    try:
        values = to_arrow(values)
    except pa.ArrowException:  # a kept column of mixed objects
        return polars.Series(name, list(values), dtype=polars.Object)
    if isinstance(values.type, pa.FixedShapeTensorType):
        values = tensor_as_lists(joined_chunks(as_chunked(values)))
    elif pa.types.is_dictionary(values.type):
        values = joined_chunks(as_chunked(values))
    return polars.from_arrow(values, rechunk=False).alias(name)
