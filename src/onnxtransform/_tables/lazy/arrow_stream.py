"""Arrow readers, and any other object with ``__arrow_c_stream__``. A reader comes back."""

import contextlib
import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from onnxtransform._tables.lazy.chunks import arrow_chunks, chunk_size
from onnxtransform._tables.lazy.table import LazyTable, Scorer


class _Begun(NamedTuple):
    reader: pa.RecordBatchReader
    batches: list[pa.RecordBatch]
    owner: Any


# A stream cannot be rewound, so what fit took from it waits here for the transform of that object.
_begun: dict[int, _Begun] = {}


class ArrowStream(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data = data
        if id(data) not in _begun:
            owner = None
            try:
                weakref.finalize(data, _begun.pop, id(data), None)
            except TypeError:
                owner = data  # kept alive, so that no other object gets its id
            _begun[id(data)] = _Begun(pa.RecordBatchReader.from_stream(data), [], owner)
        self._begun = _begun[id(data)]
        # A reader is read directly, which keeps the types of the errors that it raises.
        self._reader = data if isinstance(data, pa.RecordBatchReader) else self._begun.reader
        self.names = self._reader.schema.names

    def head(self, rows: int) -> Any:
        batches = self._begun.batches
        with contextlib.suppress(StopIteration):
            while sum(map(len, batches)) < rows:
                batches.append(self._reader.read_next_batch())
        return pa.Table.from_batches(batches, self._reader.schema)[:rows]

    def empty(self, columns: list[Any]) -> Any:
        return no_rows(self._reader.schema).select(self.places(columns))

    def map(self, scorer: Scorer, columns: list[Any], empty_result: Any) -> Any:
        _begun.pop(id(self.data), None)
        places, taken = self.places(columns), self._begun.batches

        def first() -> Iterator[pa.RecordBatch]:
            while taken:
                yield taken.pop(0)

        batches = (batch.select(places) for batch in itertools.chain(first(), self._reader))
        return scored_reader(scorer, batches, empty_result.schema, None)


def no_rows(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def scored_reader(
    scorer: Scorer, batches: Iterable[pa.RecordBatch], schema: pa.Schema, total: int | None
) -> pa.RecordBatchReader:
    results = scorer(arrow_chunks(batches, chunk_size(schema, scorer.model_bytes)), total=total)
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in results for batch in table.to_batches())
    )
