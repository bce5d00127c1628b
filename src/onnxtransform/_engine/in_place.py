"""Let a native step read a table's columns where they lie, with no feeder and no copy.

The step checks the inputs' limits as it reads. Whenever anything goes wrong this path declines, and
leaves it to the general path to say what.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform import _native
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.columns import Block, Piece
from onnxtransform._core.errors import CastError, ExecutionError
from onnxtransform._core.feed_forms import OutOfBounds, TableRows
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array, DType
from onnxtransform._engine.alignment import split_rows
from onnxtransform._engine.call import Call
from onnxtransform._engine.collectors import DenseCollector, make_collector
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import Batch, Feeds, InputLayout
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.step import Program
from onnxtransform._tables import Table

DECLINED = CastError, ExecutionError, OutOfBounds
_NUMBERS = [np.dtype(code) for code in "?bBhHiIqQfd"]
_ARROW_NUMBERS = {pa.from_numpy_dtype(each).id: each for each in _NUMBERS[1:]}
_MOST_BATCH_ROWS = 2**16  # Ctrl-C waits for a batch


class Viewed(NamedTuple):
    """The columns of one table that a step reads in place."""

    columns: _native.Columns
    inputs: Sequence[str]
    others: InputLayout
    """The layout of the inputs that still need a feeder."""
    is_whole: bool
    """Whether these are all the inputs that the program can read in place."""

    def feeds(self, start: int, rows: int, results: dict[str, Array]) -> dict[str, Any]:
        return dict.fromkeys(self.inputs, TableRows(self.columns, start, rows, results))


class InPlaceInputs:
    """Where a program's inputs lie in the tables that have one list of columns."""

    def __init__(self, layout: InputLayout, program: Program, index: ColumnIndex) -> None:
        self._layout, self._possible, found = layout, len(program.in_place), []
        for binding, (slot, _), _, _ in layout.inputs:
            own = program.in_place.get(binding.input)
            limits = binding.limits_in_place(slot) if own else None
            if own and limits and len(intervals := limits.intervals() or ()) == len(own):
                dtype = slot.dtype(binding.input)
                held = frozenset([dtype]) if limits.float_width else _held_by(dtype)
                columns = zip(index.positions(binding.columns), own, intervals, strict=True)
                found += [(*column, binding.input, held) for column in columns]
        found.sort(key=lambda each: each[0])
        positions, places, spans, self._names, self._held = (
            [e[i] for e in found] for i in range(5)
        )
        adjacent = positions and positions == [*range(positions[0], positions[-1] + 1)]
        self._positions = range(positions[0], positions[-1] + 1) if adjacent else positions
        self._places = np.array(places, np.int64)
        least, greatest, takes_nan = ([span[i] for span in spans] for i in range(3))
        self._bounds = _native.Bounds(least, greatest, takes_nan, [])
        self._held_by_all = frozenset(_NUMBERS).intersection(*self._held)
        self._all = self._without(set())

    def _without(self, fed: set[str]) -> tuple[list[str], InputLayout, bool]:
        names, others = (
            dict.fromkeys(n for n in self._names if n not in fed),
            copy.copy(self._layout),
        )
        others.inputs = [each for each in others.inputs if each[0].input not in names]
        return list(names), others, len(names) == self._possible

    def view(self, table: Table) -> Viewed:
        pieces, first, fed = [], 0, set[str]()
        for piece in table.select_numbers(self._positions) if self._positions else ():
            stop = first + (len(piece.names) if type(piece) is Block else 1)
            chunks = _chunks(piece)
            dtype = chunks[0].dtype if chunks else None
            if chunks and (
                dtype in self._held_by_all or all(dtype in each for each in self._held[first:stop])
            ):
                pieces.append((first, chunks))
            else:
                fed.update(self._names[first:stop])
            first = stop
        columns = _native.Columns(pieces, self._places, self._bounds)
        return Viewed(columns, *(self._without(fed) if fed else self._all))


@functools.cache
def _held_by(dtype: DType) -> frozenset[DType]:
    """The types of the columns whose every number an input of this type takes."""
    return frozenset(each for each in _NUMBERS if np.can_cast(each, dtype))


def _chunks(piece: Piece) -> list[Array] | None:
    """View a piece that has no nulls, if its cells may be numbers."""
    values = piece.values
    if type(values) is np.ndarray:
        return (
            [values] if values.ndim == 1 + (type(piece) is Block) and values.flags.aligned else None
        )
    if not isinstance(values, pa.ChunkedArray) or values.null_count:
        return None
    if (dtype := _ARROW_NUMBERS.get(values.type.id)) is None:
        return None
    return [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in values.chunks
        if len(chunk)
    ]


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
