"""A fast path for a few rows, where the fixed costs of a call are all that counts."""

from typing import Any

from onnxtransform._core.columns import Piece
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import TensorType
from onnxtransform._engine.collectors import flat_columns
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import InputLayout
from onnxtransform._engine.in_place import DECLINED, InPlacePath, has_plain_rows
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._tables import Table

_MOST_ROWS = 256


class DirectPath:
    """Scores a table as one batch on the calling thread, with no windows, jobs or collectors.

    It casts with the same code as the general path. Whenever anything goes wrong it declines, and
    leaves it to the general path to say what.
    """

    def __init__(
        self,
        prepared: Prepared,
        schema: Schema,
        batching: Batching,
        layout: InputLayout,
        executor: Executor,
        in_place: InPlacePath,
    ) -> None:
        self._in_place = in_place
        self._layout, self._executor, self._prepared = layout, executor, prepared
        self._outputs = [
            (output.fixed_shape or (), names)
            for output, names in zip(schema.outputs, schema.result_names, strict=True)
        ]
        plain_results = schema.layout == "flat" and all(
            isinstance(each.type, TensorType) and each.width and each.row_axis == 0
            for each in schema.outputs
        )
        usable = plain_results and has_plain_rows(layout, batching)
        self._row_counts = range(layout.least_rows, _MOST_ROWS + 1 if usable else 0)
        self._plans: dict[int, Plan | None] = {}

    def score(self, table: Table, index: ColumnIndex, notices: Notices) -> list[Piece] | None:
        rows = table.rows
        if rows not in self._row_counts:
            return None
        if rows not in self._plans:
            new = self._executor.plan(self._in_place.batch_shape(table, index, notices), rows)
            self._plans[rows] = new if new.inline and rows <= new.batch_rows else None
        if (plan := self._plans[rows]) is None:
            return None
        feeds, layout = dict[str, Any](), self._layout
        if plan.rows_in_place:
            viewed = self._in_place.view(plan.program, table, index)
            feeds, layout = viewed.feeds(0, rows, {}), viewed.others
        try:
            for binding, slots, as_numbers, _ in layout.inputs:
                positions = index.positions(binding.columns)
                pieces = table.select_numbers(positions) if as_numbers else table.select(positions)
                feeds.update(binding.feed_all(slots[table.has_two_nulls], pieces, rows, notices))
            values = self._executor.run_inline(plan, feeds)
        except DECLINED:
            return None
        results: list[Piece] = []
        for (cell, names), value in zip(
            self._outputs, self._prepared.results_in(values), strict=True
        ):
            if value.shape != (rows, *cell):
                return None
            results += flat_columns(names, value.reshape(rows, -1).copy())
        return results
