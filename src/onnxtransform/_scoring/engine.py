"""The one loop: from a table to batches, through the executor, to result columns."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._casters.collectors import make_collector
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.columns import Piece, Rows, positions, row_count
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.notices import Notices
from onnxtransform._executor.executor import Executor
from onnxtransform._executor.settings import Settings
from onnxtransform._graph.rows import find_row_mixer
from onnxtransform._runtime.plan import Plan
from onnxtransform._scoring.alignment import split_rows, trimmed
from onnxtransform._scoring.batches import Copies, split_into_batches, without_copies
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.direct import DirectPath
from onnxtransform._scoring.failures import first_failure
from onnxtransform._scoring.feeds import Batch, Feeds, InputLayout
from onnxtransform._scoring.prepared import Prepared
from onnxtransform._scoring.schema import Batching, Schema, mixing_reason
from onnxtransform._tables import Table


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

    def score(
        self, table: Table, index: ColumnIndex, propagate: bool, notices: Notices
    ) -> list[Piece]:
        if not propagate and (results := self._direct.score(table, index, notices)):
            notices.advance(table.rows)
            return results
        feeds = Feeds(self._layout, table, index, propagate, notices)
        call = _Call(self, feeds, table, notices.advance)
        missing = np.zeros(table.rows, bool) if propagate else None
        for rows in feeds.windows(table.rows, missing):
            call.score(rows)
        if missing is not None:
            notices.advance(int(missing.sum()))
            missing[feeds.dropped] = True
        return [piece for collector in call.collectors for piece in collector.finish(missing)]


class _Call:
    def __init__(
        self, engine: Engine, feeds: Feeds, table: Table, advance: Callable[[int], None]
    ) -> None:
        self._engine, self.feeds, self._advance = engine, feeds, advance
        schema = engine.schema
        self.collectors = [
            make_collector(output, names, schema.layout, table.rows, table.row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self.unfinished: set[_BatchJob] = set()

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
        plan = executor.plan(largest, row_count(window.rows), feeds.reserve(strings))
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
        for output, result, collector in zip(
            engine.schema.outputs, engine.prepared.results, self.collectors, strict=True
        ):
            cells = split_rows(output, values[result.index], self.feeds.rows_in_run(count))[:count]
            if sources is not None:
                cells = (
                    cells[sources] if isinstance(cells, np.ndarray) else [cells[i] for i in sources]
                )
            if not output.padded_axes:
                collector.add(rows, cells)
                continue
            lengths = self.feeds.lengths(rows)
            for length in np.unique(lengths).tolist():
                alike = lengths == length
                collector.add(positions(rows)[alike], trimmed(output, cells[alike], length))
        self._advance(row_count(rows))


class _BatchJob:
    def __init__(self, call: _Call, batch: Batch, copies: Copies | None, plan: Plan) -> None:
        self._call, self.batch, self._copies, self._plan = call, batch, copies, plan
        call.unfinished.add(self)

    def feeds(self) -> dict[str, Any]:
        return self._call.feeds.make(self.batch, self._plan.program.feed_forms)

    def finish(self, values: list[Any]) -> None:
        self._call.collect(self.batch.rows, values, self._copies)
        self._call.unfinished.remove(self)
