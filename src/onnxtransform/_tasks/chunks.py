"""Score a row that is too long for the model in chunks, each as a row, and pool those.

What follows the pooling has to wait for all of a row's chunks, so it runs outside the graph.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Piece, Rows, object_array
from onnxtransform._core.errors import OnnxTransformError, SchemaError, map_rows
from onnxtransform._core.message import option
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import Head, OutputColumn
from onnxtransform._core.types import Array, TensorType
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.call import Call
from onnxtransform._engine.collectors import make_collector
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.feeder import Chunk
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema
from onnxtransform._graph.rewrites.heads import after_pooling_in_numpy
from onnxtransform._tables import read_table

SCORE_BYTES = 12  # a float32 in its batch, in the collector, and put back in order
_FINISHED_AT_ONCE = 2**14  # values


class ScoredChunk(NamedTuple):
    row: int
    chunk: Chunk
    values: Sequence[Any]
    """The chunk's value of each output."""


def _refusal(problem: str) -> SchemaError:
    return SchemaError(
        option(overflow="chunk") + f" {problem}.",
        "pass " + option(overflow="truncate") + ", 'truncate_left' or 'error'.",
    )


def up_to_pooling(
    prepared: Prepared, heads: dict[str, Head], bindings: list[Binding]
) -> tuple[dict[str, Head], list[Binding]]:
    """Cut each head off after its pooling, which then takes only the positions that count."""
    chunked = next(each for each in bindings if each.in_chunks)
    if problem := chunked.why_not_in_chunks(prepared, sum(bool(b.columns) for b in bindings)):
        raise _refusal(problem)
    if any(head.pool == "log_likelihood" for head in heads.values()):
        raise _refusal("cannot give a log-likelihood")
    counted, own = prepared.graph.namer()(f"{chunked.input}_counted"), {}
    for name, head in heads.items():
        mask = counted if head.mask and head.pool in ("mean", "max") else head.mask
        own[name] = replace(head, mask=mask, dense=(), apply=None)
    new = chunked.for_chunks(counted, {*prepared.input_types, *(h.mask for h in own.values())})
    return own, [new if each is chunked else each for each in bindings]


def after_pooling(
    outputs: list[OutputColumn], heads: dict[str, Head], bindings: Sequence[Binding]
) -> tuple[list[OutputColumn], list[dict[str, Any]]]:
    """Give the outputs of a whole row, and ``Task.chunks``. The heads are the uncut ones."""
    whole, plain = [], []
    takes_best = any(each.in_chunks and each.takes_best_chunk for each in bindings)
    for output in outputs:
        kind, shape, head = output.type, output.fixed_shape, heads.get(output.name)
        if (
            not isinstance(kind, TensorType)
            or shape is None
            or kind.dtype.kind != "f"
            or output.reshape
        ):
            raise _refusal(f"cannot pool output {output.name!r}, which is {kind} for a chunk")
        pool, dense, apply = (head.pool, head.dense, head.apply) if head else (None, (), None)
        if takes_best and pool != "mean" and output.width == 1:
            pool = "max"
        plain.append(
            {"shape": shape, "dtype": kind.dtype.str, "pool": pool, "dense": dense, "apply": apply}
        )
        blank = _finisher(plain[-1])(np.zeros((0, *shape), kind.dtype))
        suffixes = None if apply == "argmax" else output.suffixes
        whole.append(
            replace(output, type=TensorType(blank.dtype, blank.shape[1:]), suffixes=suffixes)
        )
    return whole, plain


def schema_of_chunks(schema: Schema, plains: Sequence[dict[str, Any]]) -> Schema:
    outputs = [
        replace(
            output,
            type=TensorType(np.dtype(each["dtype"]), each["shape"]),
            keys=None,
            suffixes=None,
        )
        for output, each in zip(schema.outputs, plains, strict=True)
    ]
    return replace(schema, outputs=outputs, layout="flat")


def _finisher(plain: dict[str, Any]) -> Callable[[Array], Array]:
    """Give the function that takes pooled rows through the rest of their head."""
    rest = {"dense": plain["dense"], "apply": plain["apply"]}
    finish = after_pooling_in_numpy(Head(1 + len(plain["shape"]), TensorProto.DOUBLE, 0, **rest))
    dtype = np.int64 if plain["apply"] == "argmax" else plain["dtype"]
    return lambda pooled: finish(pooled.astype(np.float64)).astype(dtype)


class ChunkedRows:
    """The rows of one call, each with its scored chunks.

    However long a row is, only a window's worth of chunks are held at once.
    """

    def __init__(self, engine: Engine, call: Call, scores: Callable[[Chunk], int]) -> None:
        """``scores`` tells how many values the model gives for a chunk."""
        self._engine, self._call, self._scores = engine, call, scores
        self._feeds = engine.feeds(call)
        (self.feeder,) = self._feeds.from_columns
        self.missing = np.zeros(call.table.rows, bool) if call.propagate else None
        """Once all rows have been gone through, this marks those that were left out."""
        self.held = Reserve()
        """The caller sets this to what it keeps of the current row, once that is much."""

    def chunks(self, window: Rows) -> Iterator[tuple[int, Chunk]]:
        """Yield the chunks that the model runs on, each with its row."""
        return self.feeder.chunks(window)

    def __iter__(self) -> Iterator[tuple[int, Iterator[ScoredChunk]]]:
        notices, windows = (
            self._call.notices,
            self._feeds.windows(self._call.table.rows, self.missing),
        )
        chunks = itertools.chain.from_iterable(map(self.chunks, windows))
        scored = itertools.chain.from_iterable(map(self._scored, self._groups(chunks)))
        left = self._call.table.rows
        for row in itertools.groupby(scored, operator.attrgetter("row")):
            yield row
            notices.advance(1)
            left -= 1
        notices.advance(left)

    def _groups(self, chunks: Iterable[tuple[int, Chunk]]) -> Iterator[list[tuple[int, Chunk]]]:
        group, nbytes = [], 0
        for row, chunk in chunks:
            group.append((row, chunk))
            nbytes += self.feeder.chunk_bytes(chunk) + SCORE_BYTES * self._scores(chunk)
            if nbytes >= self.feeder.window_bytes:
                yield group
                group, nbytes = [], 0
        yield from [group] if group else ()

    def _scored(self, group: list[tuple[int, Chunk]]) -> Iterator[ScoredChunk]:
        rows, chunks = zip(*group, strict=True)
        index = ColumnIndex(names := [*dict.fromkeys(self.feeder.binding.columns)])
        # A pair's chunk stands in both of its columns.
        table, quiet = (
            read_table(object_array(list(chunks))[:, None].repeat(len(names), 1)),
            Notices(),
        )
        quiet.messages = self._call.notices.messages
        reading = Reserve(self.feeder.reading.nbytes)  # its reason has a row of the whole table
        beside = Reserve.total(reading, self.held)
        try:
            pieces = self._engine.score(Call(table, index, False, quiet, self._call.cache, beside))
        except OnnxTransformError as error:
            map_rows(error, rows.__getitem__)
            raise
        values = zip(*(piece.values for piece in pieces), strict=True)
        return map(ScoredChunk, rows, chunks, values)


class Pooling:
    """Gives each row the greatest of its chunks' values, or their weighted mean."""

    def __init__(self, engine: Engine, schema: Schema, plains: Sequence[dict[str, Any]]) -> None:
        self._engine, self._schema, self._plains = engine, schema, plains
        self._finishers = [*map(_finisher, plains)]
        self._width = sum(math.prod(each["shape"]) for each in plains)

    def score(self, call: Call) -> list[Piece]:
        schema, table = self._schema, call.table
        rows = ChunkedRows(self._engine, call, lambda _: self._width)
        collectors = [
            make_collector(output, names, schema.layout, table.rows, table.row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        pooled = ((row, self._pooled(chunks)) for row, chunks in rows)
        while some := [*itertools.islice(pooled, max(_FINISHED_AT_ONCE // self._width, 1))]:
            places = np.array([row for row, _ in some])
            for output, (plain, collector) in enumerate(zip(self._plains, collectors, strict=True)):
                values = np.array([own[output] for _, own in some]).reshape(-1, *plain["shape"])
                collector.add(places, self._finishers[output](values))
        return [piece for collector in collectors for piece in collector.finish(rows.missing)]

    def _pooled(self, chunks: Iterator[ScoredChunk]) -> list[Array]:
        """A chunk weighs as much as it has positions that count."""
        takes_max = [each["pool"] == "max" for each in self._plains]
        totals: list[Any] = [-np.inf if each else 0 for each in takes_max]
        count = 0
        for _, chunk, values in chunks:
            assert chunk.counted
            count += (weight := chunk.counted[1] - chunk.counted[0])
            totals = [
                np.maximum(total, own) if is_max else total + own.astype(np.float64) * weight
                for total, own, is_max in zip(totals, values, takes_max, strict=True)
            ]
        return [t if is_max else t / count for t, is_max in zip(totals, takes_max, strict=True)]
