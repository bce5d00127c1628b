"""Join and split a stream's batches into chunks that are worth a call, and fit in memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from onnxtransform._core.byte_sizes import MIB

_MOST_ROWS = 2**16
_LEAST_BYTES, _MOST_BYTES = 12 * MIB, 128 * MIB
_LEEWAY = 4 / 3  # the tail of a split batch keeps all of it in memory beside the next
_MOST_PARTS = 64
_RAGGED_CELL_BYTES = 2**15  # a vector for each of some twenty tokens


class ChunkSize(NamedTuple):
    rows: int
    nbytes: int


SMALL_CHUNKS = ChunkSize(_MOST_ROWS, 4 * MIB)
"""For rows that are only read, and give no result."""


def chunk_size(result: pa.Schema, model_bytes: int) -> ChunkSize:
    """A larger model gets larger chunks, since streaming reads its weights at least once for each.

    The rows are limited so that a chunk's result has about that size too.
    """
    nbytes = min(max(model_bytes // 8, _LEAST_BYTES), _MOST_BYTES)
    row_bytes = max(sum(_cell_bytes(field.type) for field in result), 1)
    return ChunkSize(max(min(nbytes // row_bytes, _MOST_ROWS), 1), nbytes)


def _cell_bytes(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size * _cell_bytes(kind.value_type))
    return _RAGGED_CELL_BYTES if pa.types.is_large_list(kind) else 8


def rechunked(
    batches: Iterable[Any],
    most: ChunkSize,
    size: Callable[[Any], float],
    join: Callable[[list[Any], bool], Any],
) -> Iterator[Any]:
    """``join(parts, compact)`` makes one table, and need copy only if it must be compact."""
    joined: list[Any] = []
    parts: list[Any] = []
    rows, held = 0, 0.0
    for batch in batches:
        row_bytes, start = size(batch) / max(len(batch), 1), 0
        while start < len(batch):
            fitting = math.ceil((_LEEWAY * most.nbytes - held) / max(row_bytes, 1))
            room = min(most.rows - rows, fitting)
            parts.append(batch[start : start + room])
            start, rows = start + len(parts[-1]), rows + len(parts[-1])
            held += row_bytes * len(parts[-1])
            if len(parts) == _MOST_PARTS:  # tiny batches take more room than their values
                joined, parts = [*joined, join(parts, True)], []
            if rows == most.rows or held >= most.nbytes:
                yield join([*joined, *parts], False)
                joined, parts, rows, held = [], [], 0, 0.0
    if rows:
        yield join([*joined, *parts], False)


def compacted(table: pa.Table) -> pa.Table:
    """Join the batches as far as Arrow can. Dictionaries that it cannot join stay apart."""

    def joined(column: pa.ChunkedArray) -> Any:
        try:
            return pa.table([column], [""]).combine_chunks().column(0)
        except pa.ArrowInvalid:
            return column

    return pa.Table.from_arrays([*map(joined, table.columns)], schema=table.schema)


def arrow_chunks(batches: Iterable[pa.RecordBatch], most: ChunkSize) -> Iterator[pa.Table]:
    def join(parts: list[pa.Table], compact: bool) -> pa.Table:
        table = pa.concat_tables(parts)
        return compacted(table) if compact else table

    tables = (pa.Table.from_batches([batch]) for batch in batches)
    return rechunked(tables, most, lambda table: table.nbytes, join)
