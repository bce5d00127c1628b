"""The one loop: from a table to batches, through the executor, to result columns."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._casters.collectors import make_collector
from onnxtransform._casters.tokenizer import shared_tokenizer
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.columns import Piece, Rows, positions, row_count, single_columns
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.notices import Notices
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._executor.executor import Executor
from onnxtransform._executor.settings import Settings
from onnxtransform._graph.rows import find_row_mixer
from onnxtransform._runtime.plan import Plan
from onnxtransform._scoring import labels
from onnxtransform._scoring.alignment import split_rows, trimmed
from onnxtransform._scoring.batches import Copies, split_into_batches, without_copies
from onnxtransform._scoring.chunking import schema_of_chunks, score_in_chunks
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.direct import DirectPath
from onnxtransform._scoring.failures import first_failure
from onnxtransform._scoring.feeds import Batch, Feeds, InputLayout
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.reuse.cache import CACHE_BYTES, Cache, CacheOptions
from onnxtransform._scoring.reuse.identity import (
    identity_of,
    most_hashed_elements,
    why_not_reusable,
)
from onnxtransform._scoring.reuse.rows import Reuse
from onnxtransform._scoring.schema import Batching, Schema, mixing_reason
from onnxtransform._tables import Table

_SHARE_FOR_KEYS = 64  # of the memory limit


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
        self._layout = InputLayout(prepared, schema.bindings, settings, schema.batching.least_rows)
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

    def score(
        self,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
        options: CacheOptions | None = None,
    ) -> list[Piece]:
        schema = self.schema
        if schema.chunks:
            feeds = self.feeds(table, index, propagate, notices)
            missing = np.zeros(table.rows, bool) if propagate else None
            pieces = score_in_chunks(
                *(self.prepared, schema, feeds, table, index, missing, notices),
                lambda chunks, places, own: self._score(chunks, places, False, own, options),
            )
        else:
            pieces = self._score(table, index, propagate, notices, options)
        if not schema.labels:
            return pieces
        if schema.outputs[0].name == labels.LABEL:
            pieces[0] = labels.named(pieces[0], schema.labels)
        elif schema.outputs[0].name == labels.ENTITIES:
            text = labels.text_binding(schema.bindings)
            assert text
            ((_, texts),) = single_columns(table.select(index.positions(text.columns)))
            tokenizer = shared_tokenizer(self.prepared.shared, text.options)
            pieces[0] = labels.entities(pieces[0], texts, tokenizer, schema.labels)
        return pieces

    def _score(
        self,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
        options: CacheOptions | None,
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
                call.reserved += CACHE_BYTES
            if options or (hashes and feeds.row_elements <= self._most_hashed_elements):
                memory = self.settings.memory_limit // _SHARE_FOR_KEYS
                parts = feeds, call.collectors, table.rows, notices.advance
                call.reuse = Reuse(*parts, memory, cache, identity)
            for window in feeds.windows(table.rows, missing):
                for rows in call.reuse.left_to_score(window) if call.reuse else [window]:
                    call.score(rows)
        originals = call.reuse.originals if call.reuse else None
        if missing is not None:
            notices.advance(int(missing.sum()))
            missing[feeds.dropped] = True
            missing = missing if originals is None else missing[originals]
        return [piece for each in call.collectors for piece in each.finish(missing, originals)]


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
        self.reserved = 0
        """The bytes that the cache takes."""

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
        reserve = feeds.reserve(strings)
        reserve = reserve._replace(nbytes=reserve.nbytes + self.reserved)
        plan = executor.plan(largest, row_count(window.rows), reserve)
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
