"""The one loop: table to batches to backend to result columns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onnxtransform._backends.choice import ChosenBackend
from onnxtransform._backends.profiler import Profiler
from onnxtransform._backends.settings import Settings
from onnxtransform._casters.collectors import make_collector
from onnxtransform._core.columns import Piece, Rows, positions, row_count
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.notices import Notices
from onnxtransform._scoring.alignment import split_rows, trimmed
from onnxtransform._scoring.batches import Copies, split_into_batches, without_copies
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.failures import first_failure
from onnxtransform._scoring.feeds import Batch, Feeds
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.schema import Schema
from onnxtransform._tables import Table


class Engine:
    """A model made ready in this process. Any number of threads may score with it."""

    def __init__(
        self, prepared: Prepared, settings: Settings, profiler: Profiler | None = None
    ) -> None:
        self.prepared, self.settings = prepared, settings
        self.backend = ChosenBackend(prepared.model, settings, profiler)

    def score(
        self, schema: Schema, table: Table, index: ColumnIndex, propagate: bool, notices: Notices
    ) -> list[Piece]:
        feeds = Feeds(self.prepared, schema.bindings, table, index, propagate, notices)
        missing = np.zeros(table.rows, bool) if propagate else None
        call = _Call(self, schema, feeds, table, notices.advance)
        for rows in feeds.windows(table.rows, missing):
            call.score(rows)
        if missing is not None:
            notices.advance(int(missing.sum()))
            missing[feeds.dropped] = True
        return [piece for collector in call.collectors for piece in collector.finish(missing)]


class _Call:
    def __init__(
        self,
        engine: Engine,
        schema: Schema,
        feeds: Feeds,
        table: Table,
        advance: Callable[[int], None],
    ) -> None:
        self.engine, self.schema, self.feeds, self.advance = engine, schema, feeds, advance
        self.collectors = [
            make_collector(output, names, schema.layout, table.rows, table.row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self.unfinished: set[_Job] = set()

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
        feeds, batching, settings = self.feeds, self.schema.batching, self.engine.settings
        window, copies = without_copies(feeds, feeds.window(rows))
        largest = feeds.batch_shape(feeds.largest(window), bool(batching.alone_because))
        reserve = feeds.reserve(settings.threads, settings.memory_limit)
        schedule = self.engine.backend.schedule(largest, row_count(window.rows), reserve)
        batches = split_into_batches(feeds, window, schedule, batching, settings.batch_size)
        schedule.run(_Job(self, batch, copies) for batch in batches)


class _Job:
    def __init__(self, call: _Call, batch: Batch, copies: Copies | None) -> None:
        self._call, self.batch, self._copies = call, batch, copies
        call.unfinished.add(self)

    def feeds(self) -> dict[str, Any]:
        return self._call.feeds.make(self.batch)

    def finish(self, values: list[Any]) -> None:
        call, rows, sources = self._call, self.batch.rows, None
        count = row_count(rows)
        if self._copies:
            rows, sources = self._copies.of(positions(rows))
        for output, result, collector in zip(
            call.schema.outputs, call.engine.prepared.results, call.collectors, strict=True
        ):
            cells = split_rows(output, values[result.index], call.feeds.fixed_rows or count)[:count]
            if sources is not None:
                cells = (
                    cells[sources] if isinstance(cells, np.ndarray) else [cells[i] for i in sources]
                )
            if not output.padded_axes:
                collector.add(rows, cells)
                continue
            lengths = call.feeds.lengths(rows)
            for length in np.unique(lengths).tolist():
                alike = lengths == length
                collector.add(positions(rows)[alike], trimmed(output, cells[alike], length))
        call.unfinished.remove(self)
        call.advance(row_count(rows))
