"""The short ways for a few rows, where the fixed costs of a call are all that counts.

Rows of Python's own go through one native call. Any other small table is cast in Python, and runs
as one batch. Both stay on the calling thread, with no windows, jobs or collectors. If anything
goes wrong they decline, and leave it to the general path to say what.
"""

from typing import Any

from onnxtransform import _native
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import OnnxTransformError
from onnxtransform._core.notices import Notices
from onnxtransform._engine.collectors import flat_columns
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeds import InputLayout
from onnxtransform._engine.in_place import DECLINED, InPlacePath, has_plain_rows
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.row_program import compile_rows, result_types
from onnxtransform._engine.schema import Batching, Schema
from onnxtransform._execution.executor import Executor
from onnxtransform._execution.scheduler.plan import Plan
from onnxtransform._tables import Table

_MOST_ROWS = 256
_NOT_COMPILED = object()


class DirectPath:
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
        self._schema, self._types = schema, result_types(schema) or []
        self._key = object()  # the runner keeps it, so it must not lead back here
        usable = self._types and has_plain_rows(layout, batching)
        self._row_counts = range(layout.least_rows, _MOST_ROWS + 1 if usable else 0)
        self._plans: dict[int, Plan | None] = {}

    def score_rows(self, X: Any, ending: _native.RowEnding | None) -> Any:
        """Score a dict, a list of rows or an array, as ``RowProgram.run`` does."""
        try:
            program = self._executor.derived.get(self._key, _NOT_COMPILED)
            if program is _NOT_COMPILED:
                program = self._executor.derive(self._key, self._compile)
            return program and program.run(X, ending)
        except OnnxTransformError:
            return None

    def _compile(self) -> _native.RowProgram | None:
        try:
            return compile_rows(self._prepared, self._schema, self._layout, self._executor)
        except OnnxTransformError:
            raise  # which may pass, as a lack of memory does
        except ValueError:
            return None  # the native call has no form for one of its tensors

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
        for (_, cell), names, value in zip(
            self._types, self._schema.result_names, self._prepared.results_in(values), strict=True
        ):
            if value.shape != (rows, *cell):
                return None
            results += flat_columns(names, value.reshape(rows, -1).copy())
        return results
