"""Cut a sequence into runs whose weights fit a cap, at the places where the fewest bytes cross."""

import numpy as np

from onnxtransform._core.types import Array

TYPICAL_ROWS = 4
"""The size of batch for which the bytes that cross two cuts are compared."""


def cheapest_cuts(
    weights: Array, prices: Array, cap: float, alone: Array | None = None
) -> list[int]:
    """The position at which each run starts, and then the length of the sequence.

    ``prices`` has the bytes that cross a cut before each item, and is infinite where none may be.
    Each item that is marked ``alone`` gets a run of its own.
    """
    count = len(weights)
    before = np.concatenate([[0], np.cumsum(weights)])
    barriers = np.append(np.flatnonzero([] if alone is None else alone), count)
    allowed = np.append(np.flatnonzero(np.isfinite(prices)), count)
    starts = [0]
    while (start := starts[-1]) < count:
        barrier = int(barriers[np.searchsorted(barriers, start)])
        furthest = int(np.searchsorted(before, before[start] + cap, "right")) - 1
        if barrier == start or furthest >= barrier:
            starts.append(max(barrier, start + 1))
            continue
        # A run that is mostly empty would cost more in waiting than its cheap cut saves.
        earliest = int(np.searchsorted(before, (2 * before[start] + before[furthest]) / 3))
        window = prices[max(earliest, start + 1) : furthest + 1][::-1]
        if np.isfinite(window).any():
            starts.append(furthest - int(window.argmin()))
        else:
            last = allowed[np.searchsorted(allowed, furthest, "right") - 1]
            following = allowed[np.searchsorted(allowed, start, "right")]
            starts.append(min(int(max(last, following)), barrier))
    return starts
