"""Arrow readers, and any other object with ``__arrow_c_stream__``. A reader comes back.

A reader cannot be rewound, so what ``fit`` takes from it is held for ``transform``. Another object
may be such a stream too, or it may give all its rows afresh each time, and those may have changed
since ``fit``. The protocol does not say which, so ``fit`` asks for a second stream and compares.
"""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.lazy.chunks import SMALL_CHUNKS, arrow_chunks, chunk_size
from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable

_AHEAD_ROWS, _AHEAD_BYTES = 2**16, 16 * MIB
_MOST_REPEATED_BYTES = 1024 * MIB


@dataclass
class _Begun:
    """What ``fit`` has taken from one object, and found out about it."""

    batches: list[pa.RecordBatch] = field(default_factory=list)
    streams: list[pa.RecordBatchReader] = field(default_factory=list)
    """The streams of an object that is no reader. To drop one may close the source of all."""
    restarts: bool | None = None
    owner: Any = None


_begun: dict[int, _Begun] = {}


class ArrowStream(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self._begun = data, _begun.get(id(data)) or _Begun()
        # A reader is read directly, which keeps the types of the errors that it raises.
        if isinstance(data, pa.RecordBatchReader):
            self._reader = data
        elif self._begun.streams:
            self._reader = self._begun.streams[0]
        else:
            self._reader = pa.RecordBatchReader.from_stream(data)
        self.names = self._reader.schema.names

    def head(self, rows: int) -> Any:
        begun, batches = self._begun, self._begun.batches
        if self._reader is not self.data and not begun.streams:
            begun.streams.append(self._reader)
        self._hold()
        with contextlib.suppress(StopIteration):
            while sum(map(len, batches)) < rows:
                batches.append(self._reader.read_next_batch())
        found = pa.Table.from_batches(batches, self._reader.schema)[:rows]
        is_iterator = any(hasattr(self.data, name) for name in ("__next__", "read_next_batch"))
        if not is_iterator and begun.restarts is not False:
            self._find_whether_it_restarts()
        return found

    def _hold(self) -> None:
        _begun[id(self.data)] = self._begun
        try:
            weakref.finalize(self.data, _begun.pop, id(self.data), None)
        except TypeError:
            self._begun.owner = self.data  # kept alive, so that no other object gets its id

    def _find_whether_it_restarts(self) -> None:
        """If the first stream has ended, the answer is sure. Otherwise ``map`` checks it."""
        begun = self._begun
        begun.batches[:] = filter(len, begun.batches)
        ended = _read_ahead(self._reader, begun.batches)
        again = self._first_batch_of_new_stream()
        if not begun.batches or (again is not None and ended):
            del _begun[id(self.data)]
        elif again is not None and _is_equal(again, begun.batches[0]):
            begun.restarts, begun.batches, begun.streams = True, [], []
        else:
            begun.restarts = False
            begun.batches += [] if again is None else [again]

    def _first_batch_of_new_stream(self) -> pa.RecordBatch | None:
        try:
            stream = pa.RecordBatchReader.from_stream(self.data)
            self._begun.streams.append(stream)
            return next(filter(len, stream), None)
        except Exception:  # each library refuses a second stream in its own way
            return None

    def empty(self, columns: list[Any]) -> Any:
        return no_rows(self._reader.schema).select(self.places(columns))

    def chunks(self, columns: list[Any]) -> Iterator[pa.Table]:
        _begun.pop(id(self.data), None)
        places = self.places(columns)
        return arrow_chunks((batch.select(places) for batch in self._batches()), SMALL_CHUNKS)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        _begun.pop(id(self.data), None)
        places = self.places(columns)
        batches = (batch.select(places) for batch in self._batches())
        return scored_reader(scorer, batches, empty_result.schema, None)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        begun = self._begun
        begun.batches.reverse()
        while begun.batches:
            yield begun.batches.pop()
        yield from self._reader
        if begun.restarts is None:
            return
        if begun.restarts != (self._first_batch_of_new_stream() is not None):
            raise SchemaError(
                f"X ({type(self.data).__name__}) neither goes on from the rows that fit has read "
                "nor gives them again, so the result may lack or repeat some rows.",
                "pass pyarrow.RecordBatchReader.from_stream(X), which is read only once.",
            )


def _read_ahead(reader: pa.RecordBatchReader, batches: list[pa.RecordBatch]) -> bool:
    """Add to the batches, until they would show a stream that starts again. True at its end."""
    rows = nbytes = repeated_bytes = 0
    for batch in filter(len, reader):
        if _is_equal(batch, batches[0]):
            batches.append(batches[0])
            repeated_bytes += batch.nbytes + 1024
        else:
            batches.append(batch)
            rows, nbytes = rows + len(batch), nbytes + batch.nbytes
        if rows > _AHEAD_ROWS or nbytes > _AHEAD_BYTES or repeated_bytes > _MOST_REPEATED_BYTES:
            return False
    return True


def _is_equal(batch: pa.RecordBatch, other: pa.RecordBatch) -> bool:
    """To Arrow, NaN does not equal itself."""
    if len(batch) != len(other):
        return False
    return bool(batch.equals(other) or batch.serialize().equals(other.serialize()))


def no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def scored_reader(
    scorer: ChunkScorer, batches: Iterable[pa.RecordBatch], schema: pa.Schema, total: int | None
) -> pa.RecordBatchReader:
    results = scorer(arrow_chunks(batches, chunk_size(schema, scorer.model_bytes)), total=total)
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in results for batch in table.to_batches())
    )
