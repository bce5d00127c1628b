"""Run the model on a few rows, alone and together, to see how it behaves."""

import contextlib
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.errors import CastError, ExecutionError, MemoryLimitError
from onnxtransform._core.types import STRING, Array
from onnxtransform._engine.failures import failed_on_row
from onnxtransform._engine.feeds import Batch, Feeds
from onnxtransform._engine.prepared import Prepared
from onnxtransform._execution.executor import Executor

EXTRA_PADDING = 3
_SAMPLE_ROWS = 64
_BATCHED_RUNS, _BATCHED_ROWS = 5, 10  # in the trials together, distorted and padded


class Sample(NamedTuple):
    """The rows on which the model is tried."""

    rows: list[int]
    """There are up to three rows. If there are none, rows are made up."""
    shape: tuple[int, ...]
    reserve: Reserve


@dataclass
class Trial:
    """One run of the model. It is a job for the executor, and keeps copies of its results."""

    source: Feeds
    batch: Batch
    made_up: bool
    distort: str = ""
    """The kinds of dtype in which every row but the one at ``spared`` gets quite other values."""
    spared: int = 0
    may_grow: bool = False
    """Whether integers may be made larger. They may be sizes, or positions in a table."""
    values: list[Any] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return np.asarray(self.batch.rows).tolist()  # type: ignore[no-any-return]

    @property
    def count(self) -> int:
        """The number of rows that the model saw."""
        return self.source.rows_in_run(len(self.rows))

    def feeds(self) -> dict[str, Any]:
        feeds = self.source.blank(self.batch) if self.made_up else self.source.make(self.batch)
        for binding in self.source.bindings if self.distort else ():
            value = feeds[binding.input]
            if binding.is_batched and value.dtype.kind in self.distort:
                rows = np.moveaxis(value, binding.row_axis or 0, 0)
                others = np.arange(len(rows)) != self.spared
                rows[others] = self._distorted(rows[others])
        return feeds

    def _distorted(self, values: Array) -> Array:
        if values.dtype == STRING:
            return values + " and more" if self.spared else np.full_like(values, "")
        if values.dtype.kind == "b":
            return ~values
        if values.dtype.kind != "f":
            if self.spared or not self.may_grow:
                return np.asarray(values // 2 if self.spared else np.minimum(values, 1) ^ 1)
            limit = np.iinfo(values.dtype).max // 8
            return np.asarray(np.minimum(np.abs(values), limit) * 7 + 3)
        # In axis, since these are a copy already, and a row may take much of the memory limit.
        flat = values.ravel()
        flat[np.isnan(flat)] = 0
        largest = min(float(np.finfo(flat.dtype).max) / 8, 1e30)
        np.minimum(np.abs(flat, out=flat), largest, out=flat)
        flat *= 7
        flat += 3
        for start in (0,) if self.spared else (1, 2):
            flat[start::3] *= -1
        return flat.reshape(values.shape)

    def finish(self, values: list[Any]) -> None:
        self.values = [value.copy() if isinstance(value, np.ndarray) else value for value in values]


@dataclass
class Trials:
    alone: dict[int, Trial]
    """Each sampled row's run on its own."""
    together: list[Trial]
    """The runs of several rows. There are none if the model took no batch."""
    distorted: list[Trial]
    padded: Trial | None
    fails_together: bool

    @property
    def first(self) -> Trial:
        return next(iter(self.alone.values()))


def _early_rows(feeds: Feeds, total: int, propagate: bool) -> Array | None:
    missing = np.zeros(total, bool) if propagate else None
    rows = next(feeds.windows(total, missing, _SAMPLE_ROWS), None)
    if isinstance(rows, slice):
        return np.arange(rows.start, min(rows.stop, rows.start + _SAMPLE_ROWS))
    return rows


def largest_early_row(feeds: Feeds, total: int, propagate: bool) -> tuple[int, ...]:
    rows = _early_rows(feeds, total, propagate) if feeds.blank_shape else None
    return feeds.blank_shape if rows is None else feeds.largest(feeds.window(rows))


def usual_row(feeds: Feeds, total: int, propagate: bool) -> tuple[tuple[int, ...], Reserve]:
    """Give the shape and the reserve to plan for, going by the first and the largest rows."""
    shape, strings = largest_early_row(feeds, total, propagate), feeds.first_strings(total)
    reserve = feeds.reserve(strings)
    for row in feeds.heaviest_rows(total):
        with contextlib.suppress(CastError):  # which is left to the call that scores the row
            shape = tuple(map(max, shape, feeds.largest(feeds.window(slice(row, row + 1)))))
            reserve = max(feeds.reserve(strings), reserve, key=lambda each: each.nbytes)
    return shape, reserve


def sample_rows(feeds: Feeds, total: int, propagate: bool) -> Sample:
    chosen = _early_rows(feeds, total, propagate)
    if chosen is None:
        return Sample([], feeds.blank_shape, feeds.reserve(None))
    shapes, shape = feeds.window(chosen).shapes, ()
    if shapes is not None:
        # An empty row, or a size of 1, would hide which axis is which.
        shape = tuple(shapes[np.argmax(np.minimum(shapes, 2).sum(axis=1))].tolist())
        chosen = chosen[(shapes == shape).all(axis=1)]
    strings = feeds.string_budget(chosen[:3])
    return Sample(chosen[:3].tolist(), shape, feeds.reserve(strings))


def _kept_outputs(prepared: Prepared, shape: BatchShape) -> Reserve:
    """The runs of several rows keep their outputs until all are compared."""
    sizes = prepared.analysis.sizes(shape)
    parts = [sizes.bytes(name) for name in prepared.graph.outputs if sizes.exact([name])]
    nbytes = sum(_BATCHED_RUNS * fixed + _BATCHED_ROWS * per_row for fixed, per_row in parts)
    return Reserve(int(nbytes) // MIB * MIB)  # less is within the margin of any plan


def run_trials(
    prepared: Prepared,
    executor: Executor,
    feeds: Feeds,
    sample: Sample,
    may_batch: bool,
    may_grow: bool,
) -> Trials:
    rows, shape, reserve = sample

    def trial(*chosen: int, shape: tuple[int, ...] = shape) -> Trial:
        return Trial(feeds, Batch(np.array(chosen[: feeds.fixed_rows]), shape), made_up=not rows)

    a, b, c = itertools.islice(itertools.cycle(rows or [0]), 3)
    alone = {row: trial(row) for row in (a, b, c)}
    longer = tuple(size + EXTRA_PADDING * (axis in feeds.padded) for axis, size in enumerate(shape))
    largest = feeds.batch_shape(longer if may_batch else shape, alone=not may_batch)
    plan, most = None, 1
    if may_batch and feeds.fixed_rows != 1:
        kept = Reserve.total(reserve, _kept_outputs(prepared, largest))
        with contextlib.suppress(MemoryLimitError):  # and then each row is tried alone
            plan = executor.plan(largest, 3, kept, trial=True)
            most = feeds.fixed_rows or plan.batch_rows
    plan = plan or executor.plan(largest, 3, reserve, trial=True)
    together = [
        trial(*chosen)
        for chosen in ((b, a), (c, a, b))
        if min(len(chosen), feeds.fixed_rows or 3) <= most > 1
    ]
    distorted = [
        replace(trial(a, a), distort="fiubO", spared=at, may_grow=may_grow)
        for at in (0, 1)
        if together
    ]
    padded = trial(a, shape=longer) if together and feeds.padded and rows else None

    def passes(*trials: Trial | None) -> bool:
        try:
            executor.run(plan, [each for each in trials if each and not each.values])
        except ExecutionError:
            return False
        return True

    def first_that_passes(trial: Trial) -> Trial | None:
        """The model may refuse an integer or a string that it does not know."""
        gentler = [replace(trial, may_grow=False), replace(trial, distort="f")]
        return next(filter(passes, [trial, *gentler]), None)

    fails_together = False
    if not passes(*alone.values(), *together, *distorted, padded):
        for row, each in alone.items():
            try:
                executor.run(plan, [] if each.values else [each])
            except ExecutionError as error:
                raise failed_on_row(error, row if rows else None, prepared, feeds) from None
        fails_together = not passes(*together)
        together = [] if fails_together else together
        distorted = [*filter(None, map(first_that_passes, distorted if together else []))]
        padded = padded if together and passes(padded) else None
    return Trials(alone, together, distorted, padded, fails_together)
