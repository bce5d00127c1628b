"""The one loop: from a table to batches, through the executor, to result columns."""

import contextlib
import functools
import hashlib
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import KIB, MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import MemoryLimitError
from onnxtransform._core.message import Parameter, Words
from onnxtransform._core.notices import Notices
from onnxtransform._engine.call import Call
from onnxtransform._engine.direct import DirectPath
from onnxtransform._engine.feeds import Feeds, InputLayout
from onnxtransform._engine.in_place import InPlacePath
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.reuse.identity import (
    identity_of,
    most_hashed_elements,
    why_not_reusable,
)
from onnxtransform._engine.reuse.options import CACHE_BYTES, CacheOptions
from onnxtransform._engine.reuse.rows import REUSE_SHARE, Reuse
from onnxtransform._engine.room import NoRoom, check_room
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._engine.scoring import Finisher, Scoring
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.rows import find_row_mixer

if TYPE_CHECKING:
    from onnxtransform._engine.reuse.cache import Cache

# Reuse holds a row's hash in several lists and dicts, and copies its elements to hash them.
_HASHED_ROW_BYTES, _HASHED_ELEMENT_BYTES, _MOST_HASHING_BYTES = KIB, 32, 8 * MIB


def reuse_reserve(settings: Settings, rows: int, row_elements: int, cached: bool) -> Reserve:
    """Give the memory that it takes to find equal rows, and rows in the cache."""
    hashing = min(rows * row_elements * _HASHED_ELEMENT_BYTES, _MOST_HASHING_BYTES)
    needed = rounded_up(rows * _HASHED_ROW_BYTES + hashing, MIB // 4)
    most = settings.memory_limit // REUSE_SHARE
    reason = f" The cache takes {format_bytes(CACHE_BYTES)}." * cached
    return Reserve(min(needed, most) + CACHE_BYTES * cached, reason, (needed > most) / REUSE_SHARE)


class Engine:
    """A fitted model, made ready in this process. Any number of threads may score with it."""

    def __init__(
        self,
        prepared: Prepared,
        schema: Schema,
        executor: Executor,
        settings: Settings,
        make_room: Callable[[Reserve], None] | None = None,
    ) -> None:
        """A task that plans for itself gives ``make_room``, and takes only feeds and the cache."""
        self.prepared, self.schema, self.executor, self.settings = (
            prepared,
            schema,
            executor,
            settings,
        )
        shape = BatchShape.from_plain(schema.sample[0])
        make_room = make_room or functools.partial(executor.make_room, shape)
        least_rows = schema.batching.least_rows
        self._layout = InputLayout(prepared, schema.bindings, settings, make_room, least_rows)
        self.usual_reserve = self._layout.standing
        """Feeding takes this much for a table like the one in fit, as far as this process knows."""
        executor.feeders_hold(self._layout.standing)
        try:
            check_room(settings, self._layout.standing)
        except NoRoom as shortage:
            make_room(shortage.reserve)  # which raises, before the tokenizer is loaded
        takes_turns = settings.limit_given and any(each.holds_window for each in schema.bindings)
        self.turn = threading.RLock() if takes_turns else None
        """Whoever scores holds this, if the limit has room for only one call's window."""
        self.finisher: Finisher | None = None
        """A task with a ragged input may set this. Plain rows take paths that have none."""
        self.batching = self._batching()
        """This batching suits the backend in use. The schema's holds on any backend."""
        parts = prepared, schema, self.batching, self._layout, executor
        self._in_place = InPlacePath(*parts)
        self._direct = DirectPath(*parts, self._in_place)
        self.score_rows = self._direct.score_rows

    def _batching(self) -> Batching:
        batching, analysis = self.schema.batching, self.prepared.analysis
        if not batching.scales_batch or self._layout.fixed_rows:
            return batching
        shape = BatchShape.from_plain(self.schema.sample[0])._replace(fixed_rows=None)
        if self.executor.scales_rows_apart(shape) and not find_row_mixer(analysis, shape, True):
            return replace(batching, alone_because=None, scales_batch=False)
        return batching

    @functools.cached_property
    def not_reusable(self) -> Words | None:
        """Why equal rows may have different results, if they may."""
        return why_not_reusable(self.prepared.graph, self.settings, self.schema.mix_rows)

    @functools.cached_property
    def _most_hashed_elements(self) -> int:
        most = most_hashed_elements(self.prepared.graph)
        return 0 if most and self.not_reusable else most

    @functools.cached_property
    def _identity(self) -> bytes:
        return identity_of(self.schema, self.prepared.heads, self.settings)

    def feeds(self, call: Call) -> Feeds:
        return Feeds(self._layout, call.table, call.columns, call.propagate, call.notices)

    def usual_plan(self, reserve: Reserve) -> Plan:
        """Give the plan for a table like the one in fit."""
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

    def usable_cache(self, call: Call) -> CacheOptions | None:
        if call.cache and self.not_reusable:
            cause = "The cache is not used, because " + self.not_reusable
            hint = ".\nHint: leave out " + Parameter("cache") + "."
            call.notices.messages["cache"] = cause + hint
            return None
        return call.cache

    @contextlib.contextmanager
    def opened_cache(
        self, options: CacheOptions | None, notices: Notices
    ) -> Iterator[tuple["Cache | None", bytes]]:
        """Give the cache, and a hash of the model and of how it is fed."""
        if not options:
            yield None, b""
            return
        from onnxtransform._engine.reuse.cache import Cache  # which imports sqlite3

        files = self.prepared.graph.model.files
        cache = Cache(options, notices, lambda: files.check_reads(options.fingerprint))
        with contextlib.closing(cache):
            yield cache, hashlib.sha256(self._identity + options.fingerprint.encode()).digest()

    def score(self, call: Call) -> list[Piece]:
        table, index, propagate, notices, _, beside = call
        options = self.usable_cache(call)
        hashes = options or (table.rows > 1 and self._most_hashed_elements)
        if not (propagate or hashes) and (results := self._direct.score(table, index, notices)):
            notices.advance(table.rows)
            return results
        if not (propagate or hashes) and (results := self._in_place.score(call)):
            return results
        feeds = self.feeds(call)
        # Hits come in any order, and would be slow to scatter over the columns.
        row_major = table.row_major or bool(options)
        scoring = Scoring(
            self.prepared,
            self.schema,
            self.batching,
            self.executor,
            feeds,
            table.rows,
            notices.advance,
            row_major,
            self.finisher,
        )
        missing = np.zeros(table.rows, bool) if propagate else None
        with self.opened_cache(options, notices) as (cache, identity):
            scoring.reserved = beside
            if options or (hashes and feeds.row_elements <= self._most_hashed_elements):
                memory = self.settings.memory_limit // REUSE_SHARE
                parts = feeds, scoring.collectors, table.rows, notices.advance
                scoring.reuse = Reuse(*parts, memory, cache, identity)
                own = reuse_reserve(self.settings, table.rows, feeds.row_elements, bool(cache))
                scoring.reserved = Reserve.total(beside, own)
            if cache and scoring.reuse:
                # Hits are looked for before any row is planned, so under the usual plan's kernels.
                with contextlib.suppress(MemoryLimitError):  # these rows may be smaller
                    usual = Reserve.total(self.usual_reserve, self.usual_reuse(cached=True))
                    scoring.reuse.runs_with(self.usual_plan(usual))
            for window in feeds.windows(table.rows, missing):
                for rows in scoring.reuse.left_to_score(window) if scoring.reuse else [window]:
                    scoring.score(rows)
        if missing is not None:
            notices.advance(int(missing.sum()))
            missing[feeds.dropped] = True
        return [piece for each in scoring.collectors for piece in each.finish(missing)]
