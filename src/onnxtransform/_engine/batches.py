"""Decide which rows of a window share a batch, and which need no run of their own."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.columns import part_of, positions, row_count
from onnxtransform._core.types import Array
from onnxtransform._engine.feeds import Batch, Feeds, Window
from onnxtransform._engine.schema import Batching


class Copies:
    """Rows that are fed just like an earlier one, and get its result."""

    def __init__(self, rows: Array, originals: Array) -> None:
        order = np.argsort(originals, kind="stable")
        self._rows, self._originals = rows[order], originals[order]

    def of(self, rows: Array) -> tuple[Array, Array]:
        """List these rows and their copies, each with its original's position in ``rows``."""
        starts, stops = (np.searchsorted(self._originals, rows, side) for side in ("left", "right"))
        parts = [self._rows[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return np.concatenate(parts), np.repeat(np.arange(len(rows)), stops - starts)


def without_copies(feeds: Feeds, window: Window) -> tuple[Window, Copies | None]:
    if window.shapes is None or (known := feeds.identities(window.rows)) is None:
        return window, None
    _, firsts, groups = np.unique(known, axis=1, return_index=True, return_inverse=True)
    rows, kept = positions(window.rows), np.sort(firsts)
    if len(kept) == len(rows):
        return window, None
    return Window(rows[kept], window.shapes[kept]), Copies(rows, rows[firsts[groups.ravel()]])


def split_into_batches(
    feeds: Feeds,
    window: Window,
    batch_rows: Callable[[BatchShape], int],
    batching: Batching,
    most: int | None,
) -> Iterator[Batch]:
    """``most`` is the user's limit on a batch's rows."""

    @functools.cache
    def size_for(shape: tuple[int, ...]) -> int:
        if batching.alone_because:
            return 1
        if feeds.fixed_rows:
            return min(feeds.fixed_rows, most or feeds.fixed_rows)
        return batch_rows(feeds.batch_shape(shape, alone=False))

    rows, shapes = window
    if shapes is None:
        size = size_for(())
        for start in range(0, row_count(rows), size):
            yield Batch(part_of(rows, start, start + size))
        return
    padded = feeds.padded if batching.shares_padding else []
    exact = [axis for axis in range(shapes.shape[1]) if axis not in padded]
    # Longest first within each group, so that a batch's first row sets its size.
    order = np.lexsort(-shapes[:, [*exact, *padded][::-1]].T)
    rows, shapes, ceiling = positions(rows)[order], shapes[order], shapes.max(axis=0).tolist()
    ends = np.flatnonzero((shapes[1:, exact] != shapes[:-1, exact]).any(axis=1)) + 1
    start = 0
    for end in [*ends.tolist(), len(rows)]:
        bounds = np.maximum.accumulate(shapes[start:end][::-1])
        while start < end:
            bound = bounds[end - start - 1].tolist()
            stop = min(start + size_for(tuple(map(_rounded_up, bound, ceiling))), end)
            yield Batch(np.sort(rows[start:stop]), tuple(shapes[start:stop].max(axis=0).tolist()))
            start = stop


def _rounded_up(size: int, ceiling: int) -> int:
    """Round to one of two sizes per doubling, since each new shape costs a pass over the graph."""
    step = 2 ** max(size.bit_length() - 2, 0)
    return min(math.ceil(size / step) * step, ceiling)
