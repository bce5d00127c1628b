"""Run the model on a few rows, alone and together, to see how it behaves."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxtransform._bindings.binding import Binding
from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.types import Array
from onnxtransform._executor.executor import Executor
from onnxtransform._scoring.failures import failed_on_row
from onnxtransform._scoring.feeds import Batch, Feeds

EXTRA_PADDING = 3
_SAMPLE_ROWS = 64


@dataclass
class Trial:
    """One run. As a job, it keeps copies of its results."""

    source: Feeds
    batch: Batch
    made_up: bool
    distort: list[Binding] = field(default_factory=list)
    """Inputs in which every row but the one at ``spared`` gets very different values."""
    spared: int = 0
    values: list[Any] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        return np.asarray(self.batch.rows).tolist()  # type: ignore[no-any-return]

    @property
    def count(self) -> int:
        """The number of rows that the model saw."""
        return self.source.fixed_rows or len(self.rows)

    def feeds(self) -> dict[str, Any]:
        feeds = self.source.blank(self.batch) if self.made_up else self.source.make(self.batch)
        for binding in self.distort:
            value = feeds[binding.input]
            if binding.row_axis is not None and value.dtype in (np.float32, np.float64):
                rows = np.moveaxis(value, binding.row_axis, 0)
                others = np.arange(len(rows)) != self.spared
                sizes = np.clip(np.abs(np.nan_to_num(rows[others])), 0, 1e30) * 7 + 3
                rows[others] = np.resize([1, -1, -1], sizes.shape) * sizes * (-1) ** self.spared
        return feeds

    def finish(self, values: list[Any]) -> None:
        self.values = [value.copy() if isinstance(value, np.ndarray) else value for value in values]


@dataclass
class Trials:
    alone: dict[int, Trial]
    """By row."""
    together: list[Trial]
    """Empty if the model took no batch."""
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


def sample_rows(feeds: Feeds, total: int, propagate: bool) -> tuple[list[int], tuple[int, ...]]:
    """Up to three usable rows of one shape, and that shape."""
    chosen = _early_rows(feeds, total, propagate)
    if chosen is None:
        return [], feeds.blank_shape
    shapes = feeds.window(chosen).shapes
    if shapes is None:
        return chosen[:3].tolist(), ()
    # An empty row, or a size of 1, would hide which axis is which.
    shape = shapes[np.argmax(np.minimum(shapes, 2).sum(axis=1))]
    return chosen[(shapes == shape).all(axis=1)][:3].tolist(), tuple(shape.tolist())


def run_trials(
    executor: Executor,
    feeds: Feeds,
    sample: tuple[list[int], tuple[int, ...]],
    may_batch: bool,
) -> Trials:
    rows, shape = sample

    def trial(*picked: int, shape: tuple[int, ...] = shape) -> Trial:
        return Trial(feeds, Batch(np.array(picked[: feeds.fixed_rows]), shape), made_up=not rows)

    a, b, c = itertools.islice(itertools.cycle(rows or [0]), 3)
    alone = {row: trial(row) for row in (a, b, c)}
    longer = tuple(
        size + EXTRA_PADDING * (place in feeds.padded) for place, size in enumerate(shape)
    )
    largest = feeds.batch_shape(longer if may_batch else shape, alone=not may_batch)
    plan = executor.plan(largest, 3, trial=True)
    most = feeds.fixed_rows or plan.batch_rows if may_batch else 1
    together = [
        trial(*picked)
        for picked in ((b, a), (c, a, b))
        if min(len(picked), feeds.fixed_rows or 3) <= most > 1
    ]
    fed = [each for each in feeds.bindings if each.columns]
    distorted = [replace(trial(a, a), distort=fed, spared=at) for at in (0, 1) if together]
    padded = trial(a, shape=longer) if together and feeds.padded and rows else None

    def passes(*trials: Trial | None) -> bool:
        try:
            executor.run(plan, [each for each in trials if each and not each.values])
        except ExecutionError:
            return False
        return True

    fails_together = False
    if not passes(*alone.values(), *together, *distorted, padded):
        for row, each in alone.items():
            try:
                executor.run(plan, [] if each.values else [each])
            except ExecutionError as error:
                raise failed_on_row(error, row if rows else None) from None
        fails_together = not passes(*together)
        together = [] if fails_together else together
        distorted = [each for each in distorted if together and passes(each)]
        padded = padded if together and passes(padded) else None
    return Trials(alone, together, distorted, padded, fails_together)
