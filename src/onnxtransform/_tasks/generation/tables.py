"""Run a job on a table: in windows, without the rows that are null, equal or in the cache."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Piece, positions
from onnxtransform._core.errors import ExecutionError, MemoryLimitError, counted
from onnxtransform._core.message import Message
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine, reuse_reserve
from onnxtransform._engine.feeds import Feeds
from onnxtransform._engine.reuse.rows import REUSE_SHARE, Reuse
from onnxtransform._execution.decoding.decoder import Decoder, DecodingFacts, Demand, Session
from onnxtransform._execution.runtime import Runtime
from onnxtransform._tasks.generation import scheduler
from onnxtransform._tasks.generation.job import Job, Result, Work
from onnxtransform._tasks.generation.results import Results

if TYPE_CHECKING:
    from onnxtransform._engine.reuse.cache import Cache

_EARLY_ROWS = 64
_UNFINISHED = "unfinished"


@dataclass
class Room:
    """Makes room for a cell that takes much memory to read."""

    decoder: Decoder
    least: Demand
    held: Reserve
    runtime: Runtime
    in_session: bool = False
    """A job that reads cells during a session has counted them in its reserve."""

    def make(self, reserve: Reserve) -> None:
        self.decoder.plan(self.least, Reserve.total(reserve, self.held))  # which may raise
        if self.runtime.settings.limit_given and not self.in_session:
            self.runtime.release()

    @contextlib.contextmanager
    def session(self, demand: Demand, reserve: Reserve) -> Iterator[Session]:
        with self.decoder.session(demand, reserve) as session:
            self.in_session = True
            try:
                yield session
            finally:
                self.in_session = False


class Decoding:
    """A job with its decoder. The engine makes the feeders and opens the cache."""

    def __init__(
        self, engine: Engine, room: Room, job: Job, identity: bytes, usual: Demand
    ) -> None:
        """``identity`` stands for the task in the cache, and ``usual`` for the table in fit."""
        self._engine, self._room, self._decoder, self._job = engine, room, room.decoder, job
        self._identity, self.usual = identity, usual
        self.most_rows = min(
            filter(None, (engine.settings.batch_size, job.most_rows)), default=None
        )

    @functools.cached_property
    def _standing(self) -> Reserve:
        """A tokenizer keeps much less than it takes to load, which is before any session."""
        engine = self._engine
        loaded = engine.schema.bindings[0].reserve_once_loaded(engine.prepared.shared)
        return Reserve.total(loaded, self._job.reserve)

    @property
    def _freed_bytes(self) -> int:
        return self._engine.usual_reserve.nbytes + self._job.reserve.nbytes - self._standing.nbytes

    def _loading_bytes(self, demand: Demand) -> int:
        """Give the peak while the tokenizer loads, before any weight is held, or else 0."""
        if not self._freed_bytes:
            return 0
        least = Demand(1, 1, source_length=min(demand.source_length, 1))
        facts = self._decoder.plan(least, self._engine.usual_reserve)
        return facts.peak_bytes - facts.kept_bytes

    def check_limit(self, work: Work, rows: int, cached: bool) -> None:
        """Refuse a limit that is too small for the largest row, or for loading the tokenizer."""
        demand = self.capped(work.demand)
        reserve = Reserve.total(self.reserve(rows, cached), work.reserve)
        try:
            self._decoder.plan(demand, reserve)
            self._loading_bytes(demand)
        except MemoryLimitError:
            # This names a limit that will do for both.
            self._decoder.plan(demand, Reserve.total(reserve, Reserve(self._freed_bytes)))
            raise

    def early_work(self, call: Call) -> Work:
        """Read the first rows and the one that is likely the largest, and run none of them."""
        total, feeds = call.table.rows, self._engine.feeds(call._replace(notices=Notices()))
        (feeder,) = feeds.from_columns
        first = feeder.window_end(0, min(total, _EARLY_ROWS)) if total else 0
        rows = np.array(sorted({*range(first), *feeds.heaviest_rows(total)}), np.intp)
        if call.propagate and len(rows):
            rows = rows[~feeds.missing(rows)]
        if not len(rows):
            return Work(self._job.bound(feeder, 0), ())
        work = self._job.work(feeder, rows, lambda *_: None)
        return work._replace(demand=work.demand._replace(rows=max(total, work.demand.rows)))

    def reserve(self, rows: int, cached: bool) -> Reserve:
        """Give what a call takes besides its decoder and its window."""
        cached = cached and not self._engine.not_reusable
        reuse = reuse_reserve(self._engine.settings, rows, 512, cached)
        return Reserve.total(self._standing, reuse)

    def usual_plan(self, cached: bool) -> DecodingFacts:
        return self._decoder.plan(self.capped(self.usual), self.reserve(self.usual.rows, cached))

    def predicted_plan(self, cached: bool) -> DecodingFacts:
        """Give the usual plan, with the peak of the whole process."""
        facts = self.usual_plan(cached)
        return facts._replace(peak_bytes=max(facts.peak_bytes, self._loading_bytes(self.usual)))

    def capped(self, demand: Demand) -> Demand:
        return demand._replace(rows=min(demand.rows, self.most_rows or demand.rows))

    def score(self, call: Call) -> list[Piece]:
        engine, total = self._engine, call.table.rows
        results = Results(total, keeps_errors=not call.propagate)
        options = engine.usable_cache(call)
        missing = np.zeros(total, bool) if call.propagate else None
        with (
            engine.turn or contextlib.nullcontext(),
            engine.opened_cache(options, call.notices) as (cache, identity),
        ):
            reserve = Reserve.total(self.reserve(total, bool(options)), call.beside)
            feeds, memory = engine.feeds(call), engine.settings.memory_limit // REUSE_SHARE
            identity = hashlib.sha256(identity + self._identity).digest()
            reuse = Reuse(feeds, [results], total, call.notices.advance, memory, cache, identity)
            if cache:
                with contextlib.suppress(MemoryLimitError):  # these rows may be smaller
                    reuse.runs_on(self.usual_plan(cached=True).kernels)
            is_checked = False
            for window in feeds.windows(total, missing):
                for part in [window] if engine.not_reusable else reuse.left_to_score(window):
                    rows = positions(part)
                    if not is_checked and len(rows) < total and total > _EARLY_ROWS:
                        self._check_largest(call, reserve)
                    is_checked = True
                    self._run(call, feeds, rows, reserve, results, reuse, cache)
        if missing is not None:
            call.notices.advance(int(missing.sum()))
            self._warn_of_unfinished(len(results.failed_rows()), call.notices)
        elif call.notices.failures is not None:
            call.notices.failures.update(failed := results.failures())
            return self._job.columns(results, bool(failed))
        return self._job.columns(results, call.propagate)

    def _warn_of_unfinished(self, rows: int, notices: Notices) -> None:
        """Their nulls look just like those of null cells, which are all that the user expects."""
        if rows:
            notices.counts[_UNFINISHED] = count = notices.counts.get(_UNFINISHED, 0) + rows
            notices.messages[_UNFINISHED] = Message(
                f"The result is null in {counted(count, 'row')} that the model could not finish.",
                "\nHint: " + self._job.unfinished_hint,
            )

    def _check_largest(self, call: Call, reserve: Reserve) -> None:
        """A row that cannot run should not be found only after hours."""
        work = self.early_work(call)
        self._decoder.plan(self.capped(work.demand), Reserve.total(reserve, work.reserve))

    def _run(
        self,
        call: Call,
        feeds: Feeds,
        rows: Array,
        reserve: Reserve,
        results: Results,
        reuse: Reuse,
        cache: "Cache | None",
    ) -> None:
        def deliver(row: int, result: Result) -> None:
            goes_on = call.propagate or call.notices.failures is not None
            if isinstance(result, ExecutionError) and not goes_on:
                raise result
            results.put(row, result)
            if isinstance(result, bytes):
                reuse.scored(np.array([row]), [{row: result}])
            call.notices.advance(1)

        (feeder,) = feeds.from_columns
        work = self._job.work(feeder, rows, deliver)
        demand, reserve = self.capped(work.demand), Reserve.total(reserve, work.reserve)
        if cache:
            reuse.runs_on(self._decoder.plan(demand, reserve).kernels)
        tick = functools.partial(_tick, call.notices, cache)
        with self._room.session(demand, reserve) as session:
            tick(0)
            scheduler.run(session, work.requests, work.shared, self.most_rows, tick)


def _tick(notices: Notices, cache: "Cache | None", tokens: int) -> None:
    notices.wrote(tokens)
    if cache:
        cache.put([])  # once a second, this writes the finished rows and renews the claims
