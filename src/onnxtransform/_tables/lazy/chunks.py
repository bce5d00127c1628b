"""Join and split a stream's batches into chunks that are worth a call, and fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from onnxtransform._core.byte_sizes import MIB

_MOST_ROWS, _MOST_BYTES = 2**16, 32 * MIB
_MOST_PARTS = 64
_RAGGED_CELL_BYTES = 2**15  # a vector for each of some twenty tokens


def rows_per_chunk(result: pa.Schema) -> int:
    """So that a chunk's result is bounded too."""
    return max(min(_MOST_BYTES // max(sum(_cell_bytes(f.type) for f in result), 1), _MOST_ROWS), 1)


def _cell_bytes(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size * _cell_bytes(kind.value_type))
    return _RAGGED_CELL_BYTES if pa.types.is_large_list(kind) else 8


def rechunked(
    batches: Iterable[Any],
    most_rows: int,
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
            parts.append(batch[start : start + most_rows - rows])
            start, rows = start + len(parts[-1]), rows + len(parts[-1])
            held += row_bytes * len(parts[-1])
            if len(parts) == _MOST_PARTS:  # tiny batches take more room than their values
                joined, parts = [*joined, join(parts, True)], []
            if rows == most_rows or held >= _MOST_BYTES:
                yield join([*joined, *parts], False)
                joined, parts, rows, held = [], [], 0, 0.0
    if rows:
        yield join([*joined, *parts], False)


def arrow_chunks(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.Table]:
    def join(parts: list[pa.Table], compact: bool) -> pa.Table:
        table = pa.concat_tables(parts)
        return table.combine_chunks() if compact else table

    tables = (pa.Table.from_batches([batch]) for batch in batches)
    return rechunked(tables, most_rows, lambda table: table.nbytes, join)
