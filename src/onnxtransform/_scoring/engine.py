"""The one loop: from a table to batches, through the executor, to result columns."""

import contextlib
import functools
import hashlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._bindings.text import TextBinding
from onnxtransform._casters.collectors import make_collector
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import KIB, MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Piece, Rows, positions, row_count
from onnxtransform._core.errors import CastError, ExecutionError, MemoryLimitError
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._executor.executor import Executor
from onnxtransform._executor.settings import Settings
from onnxtransform._graph.rows import find_row_mixer
from onnxtransform._runtime.plan import Plan
from onnxtransform._scoring import labels
from onnxtransform._scoring.alignment import split_rows, trimmed
from onnxtransform._scoring.batches import Copies, split_into_batches, without_copies
from onnxtransform._scoring.chunking import ScoredChunk, pool_chunks, schema_of_chunks, scored_texts
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.direct import DirectPath
from onnxtransform._scoring.entities import entity_column
from onnxtransform._scoring.failures import first_failure
from onnxtransform._scoring.feeds import Batch, Feeds, InputLayout
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.reuse.cache import CACHE_BYTES, Cache, CacheOptions
from onnxtransform._scoring.reuse.identity import (
    identity_of,
    most_hashed_elements,
    why_not_reusable,
)
from onnxtransform._scoring.reuse.rows import REUSE_SHARE, Reuse
from onnxtransform._scoring.schema import Batching, Schema, mixing_reason
from onnxtransform._scoring.text_memory import NoRoom, check_room
from onnxtransform._tables import Table

# Reuse holds a row's hash in several lists and dicts, and copies its elements to hash them.
_HASHED_ROW_BYTES, _HASHED_ELEMENT_BYTES, _MOST_HASHING_BYTES = KIB, 32, 8 * MIB
_NO_RESERVE = Reserve()


def reuse_reserve(settings: Settings, rows: int, row_elements: int, cached: bool) -> Reserve:
    """What it takes to find equal rows, and those in the cache."""
    hashing = min(rows * row_elements * _HASHED_ELEMENT_BYTES, _MOST_HASHING_BYTES)
    needed = rounded_up(rows * _HASHED_ROW_BYTES + hashing, MIB // 4)
    most = settings.memory_limit // REUSE_SHARE
    reason = f" The cache takes {format_bytes(CACHE_BYTES)}." * cached
    return Reserve(min(needed, most) + CACHE_BYTES * cached, reason, (needed > most) / REUSE_SHARE)


class Engine:
    """A fitted model, made ready in this process. Any number of threads may score with it."""

    def __init__(
        self, prepared: Prepared, schema: Schema, executor: Executor, settings: Settings
    ) -> None:
        self.prepared, self.schema, self.executor, self.settings = (
            prepared,
            schema,
            executor,
            settings,
        )
        shape = BatchShape.from_plain(schema.sample[0])
        make_room = functools.partial(executor.make_room, shape)
        least_rows = schema.batching.least_rows
        self._layout = InputLayout(prepared, schema.bindings, settings, make_room, least_rows)
        self.usual_reserve = self._layout.standing
        """What feeding takes for a table like the one in fit, as far as this process knows."""
        try:
            check_room(settings, self._layout.standing)
        except NoRoom as shortage:
            make_room(shortage.reserve)  # which raises, before the tokenizer is loaded
        # Each call has a window of text of its own, and a limit has room for one.
        has_text = any(isinstance(each, TextBinding) for each in schema.bindings)
        self._turn = threading.RLock() if settings.limit_given and has_text else None
        self.batching = self._batching()
        """That of the schema holds on any backend. This is the one for the backend in use."""
        self.run_schema = schema_of_chunks(schema) if schema.chunks else schema
        """That of the rows which the model is run on."""
        self._direct = DirectPath(prepared, schema, self.batching, self._layout, executor)

    def _batching(self) -> Batching:
        batching, analysis = self.schema.batching, self.prepared.analysis
        if not batching.alone_because or self._layout.fixed_rows:
            return batching
        quantizers = (node for node in analysis.graph.nodes if node.traits.one_scale_per_batch)
        if batching.alone_because not in map(mixing_reason, quantizers):
            return batching
        shape = BatchShape.from_plain(self.schema.sample[0])._replace(fixed_rows=None)
        if self.executor.scales_rows_apart(shape) and not find_row_mixer(analysis, shape, True):
            return replace(batching, alone_because=None)
        return batching

    @functools.cached_property
    def not_reusable(self) -> str | None:
        """Why equal rows may have different results, if they may."""
        return why_not_reusable(self.prepared.graph, self.settings, self.schema.mix_rows)

    @functools.cached_property
    def _most_hashed_elements(self) -> int:
        most = most_hashed_elements(self.prepared.graph)
        return 0 if most and self.not_reusable else most

    @functools.cached_property
    def _identity(self) -> bytes:
        return identity_of(self.schema, self.settings)

    def feeds(self, table: Table, index: ColumnIndex, propagate: bool, notices: Notices) -> Feeds:
        return Feeds(self._layout, table, index, propagate, notices)

    def usual_plan(self, reserve: Reserve) -> Plan:
        """The plan for a table like the one in fit."""
        shape = BatchShape.from_plain(self.schema.sample[0])
        if self.batching != self.schema.batching:
            shape = shape._replace(fixed_rows=None)
        return self.executor.plan(shape, self.schema.sample[1], reserve)

    def usual_reuse(self, cached: bool) -> Reserve:
        shape, rows = BatchShape.from_plain(self.schema.sample[0]), self.schema.sample[1]
        cached = cached and not self.not_reusable
        hashes = cached or (rows > 1 and self._most_hashed_elements)
        elements = sum(math.prod(each.row) for each in shape.inputs)
        return reuse_reserve(self.settings, rows, elements, cached) if hashes else Reserve()

    def score(
        self,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
        options: CacheOptions | None = None,
    ) -> list[Piece]:
        schema = self.schema
        task = schema.outputs[0].name if schema.labels else None
        in_chunks = schema.chunks or task == labels.ENTITIES
        score = self._score_chunks if in_chunks else self._score
        if self._turn is None:
            pieces = score(table, index, propagate, notices, options)
        else:
            with self._turn:
                pieces = score(table, index, propagate, notices, options)
        if task == labels.LABEL:
            pieces[0] = labels.named(pieces[0], schema.labels)
        return pieces

    def _score_chunks(
        self,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
        options: CacheOptions | None,
    ) -> list[Piece]:
        """Each chunk of a text is scored as a row. They are then pooled, or give entities."""
        schema, feeds = self.schema, self.feeds(table, index, propagate, notices)
        (feeder,), missing = feeds.texts, np.zeros(table.rows, bool) if propagate else None
        own_index, quiet = ColumnIndex(list(feeder.binding.columns)), Notices()
        quiet.messages = notices.messages

        def score(chunks: Table) -> list[Piece]:
            beside = Reserve(feeder.tokenizing.nbytes)  # its reason has a row of the whole table
            return self._score(chunks, own_index, False, quiet, options, beside)

        def texts() -> Iterator[tuple[int, Iterator[ScoredChunk]]]:
            chunks = map(feeder.chunks, feeds.windows(table.rows, missing))
            for text in scored_texts(itertools.chain.from_iterable(chunks), schema, score):
                yield text
                notices.advance(1)
            notices.advance(0 if missing is None else int(missing.sum()))

        if not schema.chunks:
            return [entity_column(texts(), feeder, schema.labels, table.rows, missing)]
        collectors = [
            make_collector(output, names, schema.layout, table.rows, table.row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        pool_chunks(texts(), schema, collectors)
        return [piece for collector in collectors for piece in collector.finish(missing)]

    def _score(
        self,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
        options: CacheOptions | None,
        beside: Reserve = _NO_RESERVE,
    ) -> list[Piece]:
        if options and self.not_reusable:
            message = f"The cache is not used, because {self.not_reusable}.\nHint: leave out cache."
            notices.messages[Cache], options = message, None
        hashes = options or (table.rows > 1 and self._most_hashed_elements)
        if not (propagate or hashes) and (results := self._direct.score(table, index, notices)):
            notices.advance(table.rows)
            return results
        feeds = self.feeds(table, index, propagate, notices)
        # Hits come in any order, and would be slow to scatter over the columns.
        call = _Call(self, feeds, table, notices.advance, table.row_major or bool(options))
        missing = np.zeros(table.rows, bool) if propagate else None
        with contextlib.ExitStack() as stack:
            cache, identity = None, b""
            if options:
                files = self.prepared.graph.model.files
                cache = Cache(options, notices, lambda: files.check_reads(options.fingerprint))
                stack.callback(cache.close)
                identity = hashlib.sha256(self._identity + options.fingerprint.encode()).digest()
            call.reserved = beside
            if options or (hashes and feeds.row_elements <= self._most_hashed_elements):
                memory = self.settings.memory_limit // REUSE_SHARE
                parts = feeds, call.collectors, table.rows, notices.advance
                call.reuse = Reuse(*parts, memory, cache, identity)
                own = reuse_reserve(self.settings, table.rows, feeds.row_elements, bool(cache))
                call.reserved = Reserve.total(beside, own)
            if cache and call.reuse:
                # Hits are looked for before any row is planned, so under the usual plan's kernels.
                with contextlib.suppress(MemoryLimitError):  # these rows may be smaller
                    usual = Reserve.total(self.usual_reserve, self.usual_reuse(cached=True))
                    call.reuse.runs_with(self.usual_plan(usual))
            for window in feeds.windows(table.rows, missing):
                for rows in call.reuse.left_to_score(window) if call.reuse else [window]:
                    call.score(rows)
        if missing is not None:
            notices.advance(int(missing.sum()))
            missing[feeds.dropped] = True
        return [piece for each in call.collectors for piece in each.finish(missing)]


class _Call:
    def __init__(
        self,
        engine: Engine,
        feeds: Feeds,
        table: Table,
        advance: Callable[[int], None],
        row_major: bool,
    ) -> None:
        self._engine, self.feeds, self._advance = engine, feeds, advance
        schema = engine.run_schema
        self.collectors = [
            make_collector(output, names, schema.layout, table.rows, row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self.unfinished: set[_BatchJob] = set()
        self.reuse: Reuse | None = None
        self.reserved = _NO_RESERVE
        """What the call takes beside its feeds, such as the cache."""

    def score(self, rows: Rows) -> None:
        try:
            self._run(rows)
        except (CastError, ExecutionError) as error:
            # Batches of equal rows are started in order. Ragged ones are not.
            started = [positions(job.batch.rows) for job in self.unfinished]
            suspects = (
                np.unique(np.concatenate(started))
                if started and not self.feeds.blank_shape
                else positions(rows)
            )
            raise first_failure(self._run, suspects, error) from None

    def _run(self, rows: Rows) -> None:
        feeds, executor, settings = self.feeds, self._engine.executor, self._engine.settings
        batching = self._engine.batching
        window, copies = without_copies(feeds, feeds.window(rows))
        largest = feeds.batch_shape(feeds.largest(window), bool(batching.alone_because))
        strings = feeds.string_budget(window.rows)
        reserve = Reserve.total(feeds.reserve(strings), self.reserved)
        plan = executor.plan(largest, row_count(window.rows), reserve)
        if self.reuse:
            self.reuse.runs_with(plan)
        batch_rows = functools.partial(executor.batch_rows, plan)
        batches = split_into_batches(feeds, window, batch_rows, batching, settings.batch_size)
        if strings:
            batches = (
                Batch(part, each.shape) for each in batches for part in strings.split(each.rows)
            )
        executor.run(plan, (_BatchJob(self, batch, copies, plan) for batch in batches))

    def collect(self, rows: Rows, values: list[Any], copies: Copies | None) -> None:
        """Hand the model's outputs for these rows to the collectors."""
        engine, count, sources = self._engine, row_count(rows), None
        if copies:
            rows, sources = copies.of(positions(rows))
        if metadata := engine.prepared.metadata:
            values = [*map(metadata.with_nulls, values)]
        stored: list[dict[int, bytes]] = []
        for output, result, collector in zip(
            engine.run_schema.outputs, engine.prepared.results, self.collectors, strict=True
        ):
            cells = split_rows(output, values[result.index], self.feeds.rows_in_run(count))[:count]
            if sources is not None:
                cells = (
                    cells[sources] if isinstance(cells, np.ndarray) else [cells[i] for i in sources]
                )
            stored.append({})
            for own, part in self._without_padding(output, rows, cells):
                added = collector.add(own, part)
                if self.reuse and self.reuse.stores:
                    stored[-1].update(
                        zip(positions(own).tolist(), collector.as_bytes(added), strict=True)
                    )
        if self.reuse:
            self.reuse.scored(positions(rows), stored)
        self._advance(row_count(rows))

    def _without_padding(
        self, output: OutputColumn, rows: Rows, cells: Any
    ) -> Iterator[tuple[Rows, Any]]:
        if not output.padded_axes:
            yield rows, cells
            return
        lengths = self.feeds.lengths(rows)
        for length in np.unique(lengths).tolist():
            alike = lengths == length
            yield positions(rows)[alike], trimmed(output, cells[alike], length)


class _BatchJob:
    def __init__(self, call: _Call, batch: Batch, copies: Copies | None, plan: Plan) -> None:
        self._call, self.batch, self._copies, self._plan = call, batch, copies, plan
        call.unfinished.add(self)

    def feeds(self) -> dict[str, Any]:
        return self._call.feeds.make(self.batch, self._plan.program.feed_forms)

    def finish(self, values: list[Any]) -> None:
        self._call.collect(self.batch.rows, values, self._copies)
        self._call.unfinished.remove(self)
