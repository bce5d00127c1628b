"""Let a native step read a table's columns where they lie, with no feeder and no copy.

The step checks the inputs' limits as it reads. Whenever anything goes wrong this path declines, and
leaves it to the general path to say what.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.feed_forms import OutOfBounds
from onnxtransform._core.notices import Notices
from onnxtransform._engine.alignment import split_rows
from onnxtransform._engine.call import Call
from onnxtransform._engine.collectors import DenseCollector, make_collector
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import Batch, Feeds, InputLayout
from onnxtransform._engine.in_place_inputs import InPlaceInputs, Viewed
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._tables import Table

DECLINED = CastError, ExecutionError, OutOfBounds
_MOST_BATCH_ROWS = 2**16  # Ctrl-C waits for a batch


def has_plain_rows(layout: InputLayout, batching: Batching) -> bool:
    """Whether any rows may share a batch unseen. Under a limit, strings are measured first."""
    if layout.settings.limit_given and not all(numbers for *_, numbers, _ in layout.inputs):
        return False
    return not (layout.blank_shape or layout.fixed_rows or batching.alone_because)


class _BatchOfRows(NamedTuple):
    feeds: Callable[[], dict[str, Any]]
    finish: Callable[[list[Any]], None]


class InPlacePath:
    def __init__(
        self,
        prepared: Prepared,
        schema: Schema,
        batching: Batching,
        layout: InputLayout,
        executor: Executor,
    ) -> None:
        self._prepared, self._schema = prepared, schema
        self._layout, self._executor = layout, executor
        self._usable = has_plain_rows(layout, batching) and layout.least_rows == 1
        self._shape: BatchShape | None = None
        self._last: tuple[Program, ColumnIndex, InPlaceInputs] | None = None

    def view(self, program: Program, table: Table, index: ColumnIndex) -> Viewed:
        last = self._last
        if last is None or last[0] is not program or last[1] is not index:
            last = self._last = program, index, InPlaceInputs(self._layout, program, index)
        return last[2].view(table)

    def batch_shape(self, table: Table, index: ColumnIndex, notices: Notices) -> BatchShape:
        """Plain rows have one shape in every table."""
        if self._shape is None:
            feeds = Feeds(self._layout, table, index, False, notices)
            self._shape = feeds.batch_shape((), alone=False)
        return self._shape

    def score(self, call: Call) -> list[Piece] | None:
        table, index, notices, schema = call.table, call.columns, call.notices, self._schema
        if not self._usable or not table.rows or not self._executor.reads_in_place:
            return None
        reserve = Reserve.total(self._layout.standing, call.beside)
        plan = self._executor.plan(self.batch_shape(table, index, notices), table.rows, reserve)
        if not plan.rows_in_place or not (viewed := self.view(plan.program, table, index)).inputs:
            return None
        others = Feeds(viewed.others, table, index, False, notices)
        collectors = [
            make_collector(output, names, schema.layout, table.rows, table.row_major)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        destinations = {
            plan.program.outputs[result.index]: collector.values
            for result, collector in zip(self._prepared.results, collectors, strict=True)
            if isinstance(collector, DenseCollector)
        }
        done: list[int] = []

        def feeds(rows: slice) -> dict[str, Any]:
            results = {name: values[rows] for name, values in destinations.items()}
            own = viewed.feeds(rows.start, rows.stop - rows.start, results)
            own.update(others.make(Batch(rows), plan.program.feed_forms))
            return own

        def finish(rows: slice, values: list[Any]) -> None:
            results, count = self._prepared.results_in(values), rows.stop - rows.start
            for output, value, collector in zip(schema.outputs, results, collectors, strict=True):
                if not (isinstance(collector, DenseCollector) and collector.holds(value)):
                    collector.add(rows, split_rows(output, value, count))
            done.append(count)
            notices.advance(count)

        size = min(plan.rows_in_place if viewed.is_whole else plan.batch_rows, _MOST_BATCH_ROWS)
        batches = (slice(at, min(at + size, table.rows)) for at in range(0, table.rows, size))
        jobs = (
            _BatchOfRows(functools.partial(feeds, rows), functools.partial(finish, rows))
            for rows in batches
        )
        try:
            self._executor.run(plan, jobs)
        except DECLINED:
            notices.advance(-sum(done))
            return None
        return [piece for each in collectors for piece in each.finish(None)]
