"""Run the rows of one call in batches, and collect their results."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.columns import Rows, positions, row_count
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import Array
from onnxtransform._engine.alignment import split_rows, trimmed
from onnxtransform._engine.batches import Copies, split_into_batches, without_copies
from onnxtransform._engine.collectors import make_collector
from onnxtransform._engine.failures import first_failure
from onnxtransform._engine.feeds import Batch, Feeds
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.reuse.rows import Reuse
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.plan import Plan

Finisher = Callable[[list[Any], Array, Feeds], list[Any]]
"""This takes a batch's requested tensors, its rows and the feeds, and gives the cells of each of
the schema's outputs. It runs on the worker, so only the cells are collected and cached."""


class Scoring:
    def __init__(
        self,
        prepared: Prepared,
        schema: Schema,
        batching: Batching,
        executor: Executor,
        feeds: Feeds,
        rows: int,
        advance: Callable[[int], None],
        row_major: bool,
        finisher: Finisher | None = None,
    ) -> None:
        self._finisher = finisher
        self._prepared, self._outputs, self._batching = prepared, schema.outputs, batching
        self._executor, self.feeds, self._advance = executor, feeds, advance
        self.collectors = [
            make_collector(output, names, schema.layout, rows, row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        self.unfinished: set[_BatchJob] = set()
        self.reuse: Reuse | None = None
        self.reserved = Reserve()
        """The memory that the call takes besides its feeds, such as for the cache."""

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
            raise first_failure(self._run, suspects, error, self._prepared, self.feeds) from None

    def _run(self, rows: Rows) -> None:
        feeds, executor, batching = self.feeds, self._executor, self._batching
        window, copies = without_copies(feeds, feeds.window(rows))
        largest = feeds.batch_shape(feeds.largest(window), bool(batching.alone_because))
        strings = feeds.string_budget(window.rows)
        reserve = Reserve.total(feeds.reserve(strings), self.reserved)
        plan = executor.plan(largest, row_count(window.rows), reserve)
        if self.reuse:
            self.reuse.runs_with(plan)
        batch_rows = functools.partial(executor.batch_rows, plan)
        batches = split_into_batches(feeds, window, batch_rows, batching, feeds.settings.batch_size)
        if strings:
            batches = (
                Batch(part, each.shape) for each in batches for part in strings.split(each.rows)
            )
        executor.run(plan, (_BatchJob(self, batch, copies, plan) for batch in batches))

    def collect(self, rows: Rows, values: list[Any], copies: Copies | None) -> None:
        """Hand the model's outputs for these rows to the collectors."""
        results, sources = self._cells(rows, self._prepared.results_in(values)), None
        if copies:
            rows, sources = copies.of(positions(rows))
        stored: list[dict[int, bytes]] = []
        for output, cells, collector in zip(self._outputs, results, self.collectors, strict=True):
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

    def _cells(self, rows: Rows, results: list[Any]) -> list[Any]:
        if self._finisher:
            return self._finisher(results, positions(rows), self.feeds)
        count = row_count(rows)
        return [
            split_rows(output, value, self.feeds.rows_in_run(count))[:count]
            for output, value in zip(self._outputs, results, strict=True)
        ]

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
    def __init__(self, scoring: Scoring, batch: Batch, copies: Copies | None, plan: Plan) -> None:
        self._scoring, self.batch, self._copies, self._plan = scoring, batch, copies, plan
        scoring.unfinished.add(self)

    def feeds(self) -> dict[str, Any]:
        return self._scoring.feeds.make(self.batch, self._plan.program.feed_forms)

    def finish(self, values: list[Any]) -> None:
        self._scoring.collect(self.batch.rows, values, self._copies)
        self._scoring.unfinished.remove(self)
