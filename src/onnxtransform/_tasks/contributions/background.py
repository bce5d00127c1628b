"""Run a background through the model's own feeders, and keep only its covers and its means."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.columns import Rows, part_of, positions, row_count
from onnxtransform._core.errors import ExecutionError, SchemaError
from onnxtransform._core.message import fix, row_named
from onnxtransform._core.types import Array
from onnxtransform._engine.binding import fixed_rows
from onnxtransform._engine.call import Call
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.schema import Schema
from onnxtransform._engine.scoring import Scoring
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.shares import CoverCount, result_width
from onnxtransform._tasks.contributions.explainer import Explainer, Summary, background_outputs

_MOST_HELD_BYTES, _HELD_SHARE = 8 * MIB, 32


class Chunks(NamedTuple):
    """A background that comes as tables in memory, one after the other."""

    tables: Iterable[Any]


class _Rows:
    """Collects the features of some rows, which batches give in any order."""

    def __init__(self, rows: Array, width: int) -> None:
        self._rows = rows
        self.values = np.zeros((len(rows) + 1, width))
        """The first row is left for the sum so far."""

    def add(self, rows: Rows, cells: Array) -> None:
        self.values[1 + self._rows.searchsorted(positions(rows))] = cells


class Summarizer:
    """It stays compiled from one background to the next. Threads take turns with it."""

    def __init__(self, explainer: Explainer, schema: Schema, runtime: Runtime) -> None:
        prepared, self._nodes = explainer.for_background()
        batching = schema.batching
        if batching.least_rows > 1 or (fixed_rows(schema.bindings) or 1) > 1:
            # A batch is filled up with copies of its last row, so give every row as many.
            batching = replace(batching, alone_because="its rows are counted")
        outputs = background_outputs(self._nodes)
        schema = replace(schema, outputs=outputs, layout="nested", batching=batching)
        settings, self._lock = runtime.settings, threading.Lock()
        self._engine = Engine(prepared, schema, runtime.executor(prepared.analysis), settings)
        row_bytes = 8 * (2 + sum(map(result_width, self._nodes)))
        held = min(settings.memory_limit // _HELD_SHARE, _MOST_HELD_BYTES)
        self._held_rows = max(held // row_bytes, 1)
        self._reserve = Reserve((self._held_rows + 1) * row_bytes)

    def summarize(self, calls: Iterable[Call]) -> tuple[Summary, int]:
        """Give the summary of all these tables, and the number of rows that went into it."""
        sums, rows = [np.zeros(result_width(node)) for node in self._nodes], 0
        counters = [node for node in self._nodes if isinstance(node, CoverCount)]
        with self._lock:
            try:
                for call in calls:
                    rows += self._add(call, sums)
                if not rows:
                    raise SchemaError(
                        "The background has no rows that the model can score.",
                        "pass the training rows, or a sample of them. A reader serves only once.",
                    )
                summary = tuple(
                    _whole_numbers(node.counts) if isinstance(node, CoverCount) else total / rows
                    for node, total in zip(self._nodes, sums, strict=True)
                )
            finally:
                for node in counters:
                    node.counts = None
        return summary, rows

    def _add(self, call: Call, sums: Sequence[Array]) -> int:
        engine, total, done = self._engine, call.table.rows, 0
        feeds = engine.feeds(call)
        parts = engine.prepared, engine.schema, engine.batching, engine.executor, feeds
        scoring = Scoring(*parts, 0, call.notices.advance, True)
        scoring.reserved = self._reserve
        for window in feeds.windows(total, np.zeros(total, bool) if call.propagate else None):
            for start in range(0, row_count(window), self._held_rows):
                rows = part_of(window, start, start + self._held_rows)
                held = [_Rows(positions(rows), len(each)) for each in sums]
                scoring.collectors = held  # type: ignore[assignment]
                scoring.score(rows)
                done += self._add_in_order(held, sums, positions(rows), feeds.dropped, call)
        return done

    def _add_in_order(
        self, held: list[_Rows], sums: Sequence[Array], rows: Array, dropped: list[int], call: Call
    ) -> int:
        """Row after row is added, so that the means do not depend on batches or chunks."""
        unusable = ~np.all([np.isfinite(each.values[1:]).all(axis=1) for each in held], axis=0)
        has_trees = any(isinstance(node, CoverCount) for node in self._nodes)
        if dropped:
            unusable |= np.isin(rows, dropped)
        if unusable.any() and (has_trees or not call.propagate):
            row = row_named(rows[unusable.argmax()])
            raise ExecutionError(
                "The model's features are not finite for " + row + ", so they have no mean.",
                "fill that row's missing values, or drop it"
                + ("." if call.propagate else ", as " + fix(handle_missing="propagate") + " does."),
            )
        for each, total in zip(held, sums, strict=True):
            each.values[0], each.values[1:][unusable] = total, 0
            total[:] = np.add.accumulate(each.values, out=each.values)[-1]
        return int(len(rows) - unusable.sum())


def _whole_numbers(counts: Array | None) -> Array:
    assert counts is not None
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))
