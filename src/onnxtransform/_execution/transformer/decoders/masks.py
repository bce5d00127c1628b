"""Show that a decoder's masks are causal, with a window and a bias by distance at most.

A mask is computed by the graph's own nodes: for every pair among the first tokens, in several cuts,
then around each number that its formula holds, and for a query far behind them all.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._execution.transformer.decoders.cuts import Cuts, first_cuts, reach
from onnxtransform._execution.transformer.matrices import CAUSAL
from onnxtransform._execution.transformer.packing import HIDDEN
from onnxtransform._execution.transformer.reasons import require

_CHECKED, _FAR = 64, 300
_FAR_IF_CHEAP = 2**16  # for a window that is none of the formula's numbers, such as their product
_LARGEST_SQUARE = 1024
_INDEX_BYTES, _COPIES = 32, 3  # for each pair: the integers behind a bias, and copies of it
_TOO_FAR = (
    f"a mask may change beyond {_LARGEST_SQUARE} tokens, and the graph computes it for all pairs "
    "of tokens, which is too much to check"
)
_ROUNDING = 4 * float(np.finfo(FLOAT32).eps)


class CausalMask(NamedTuple):
    window: int
    bias: Callable[[int], Array] | None
    """It is as in ``DecodingProgram.by_distance``."""
    limit: int | None
    """The most tokens for which it can be computed."""
    pair_bytes: int
    """It is as in ``DecodingProgram``."""


def require_open(cuts: Cuts) -> None:
    """Check that the mask of a cross-attention hides and adds nothing in a row without padding."""
    far = [each + 2 for each in cuts.thresholds() if each >= _CHECKED]
    tried = [(*cut, 0) for cut in first_cuts(_CHECKED)] + [(0, 2, n) for n in (1, _FAR, *far)]
    tried += [(n - 1, n, 0) for n in far if not cuts.is_square or n <= _LARGEST_SQUARE]
    masked = any(cuts.compute(*each).any() for each in tried)
    require(not masked, "a cross-attention has a bias, or hides some of the encoder's states")


def read_causal(cuts: Cuts, heads: int, hides_later: bool, most: int | None) -> CausalMask:
    """An operator that ``hides_later`` keys needs no mask for it. ``most`` bounds the positions."""
    thresholds = sorted(each for each in cuts.thresholds() if each > _CHECKED // 2)
    compute = functools.partial(_scores, cuts, hides_later)
    far = _FAR if cuts.is_square or len(compute(0, 1)) > 1 else _FAR_IF_CHEAP
    wanted = min(max(far, 2 * max(thresholds, default=0) + 2), most or CAUSAL)
    if cuts.is_square and wanted > _LARGEST_SQUARE:
        require(thresholds[-1] + 2 <= _LARGEST_SQUARE, _TOO_FAR)
        wanted = _LARGEST_SQUARE
    end = reach(compute, wanted)
    require(end > 1, "a mask does not fit its queries and keys")
    limit = end if end < wanted else most
    last = compute(end - 1, end)[:, 0, ::-1]
    seen = int((last[0] > HIDDEN).sum())
    window = CAUSAL if seen == end else seen
    require(window, "an attention's mask is not causal")
    by_distance = _by_last_query if cuts.is_square else _by_fixed_queries
    distances = min(window, limit or CAUSAL)
    expected = by_distance(compute, len(last), distances, end)
    slack = 0 if cuts.is_square else _ROUNDING * abs(last[:, :seen]).max()
    stops = {min(stop, end) for n in thresholds for stop in (n, n + 2, 2 * n + 2)} | {end}
    for start, stop in [*first_cuts(min(end, _CHECKED)), *((max(n - 2, 0), n) for n in stops)]:
        _require_by_distance(compute(start, stop), window, expected, slack)
    if not expected.any():
        return CausalMask(window, None, limit, 0)
    pair_bytes = cuts.is_square * (_INDEX_BYTES + _COPIES * FLOAT32.itemsize * len(last))
    bias = functools.partial(by_distance, compute, heads, distances)
    return CausalMask(window, bias, limit, pair_bytes)


def _scores(cuts: Cuts, hides_later: bool, start: int, stop: int) -> Array:
    """Give what a cut's scores get, as [heads or 1, queries, keys]."""
    mask = cuts.compute(start, stop)[0]
    mask = np.broadcast_to(mask[:, start - stop :], (len(mask), stop - start, stop))
    if hides_later:
        return np.where(np.tri(stop - start, stop, start, bool), mask, FLOAT32.type(-np.inf))
    return mask


def _require_by_distance(mask: Array, window: int, bias: Array, slack: float) -> None:
    """A number that all of a query's scores get changes nothing, so its own key's is taken off."""
    _, count, stop = mask.shape
    for position, row in enumerate(mask.swapaxes(0, 1), stop - count):
        first = max(position + 1 - window, 0)
        earlier, seen, later = row[:, :first], row[:, first : position + 1], row[:, position + 1 :]
        hides = (earlier <= HIDDEN).all() and (later <= HIDDEN).all()
        require(
            hides and (seen > HIDDEN / 2).all(),
            "an attention's mask is not causal, with or without a window",
        )
        errors = abs(seen[:, ::-1] - seen[:, -1:] - bias[:, : seen.shape[1]])
        require((errors <= slack).all(), "an attention's bias depends on more than the distance")


def _by_last_query(
    compute: Callable[[int, int], Array], heads: int, most: int, count: int
) -> Array:
    """This computes the fewest pairs. It is for a bias that all queries round alike."""
    bias, stop = np.zeros((heads, count), FLOAT32), min(count, most)
    row = compute(stop - 1, stop)[:, 0, ::-1]
    bias[:, :stop] = row - row[:, :1]
    return bias


def _by_fixed_queries(
    compute: Callable[[int, int], Array], heads: int, most: int, count: int
) -> Array:
    """Each distance is taken from one query whatever the count, so its bits are always the same."""
    bias, done = np.zeros((heads, count), FLOAT32), 0
    while done < (needed := min(count, most)):
        stop = min(max(2 * done, _CHECKED), most)
        row, part = compute(stop - 1, stop)[:, 0, ::-1], slice(done, min(stop, needed))
        bias[:, part], done = row[:, part] - row[:, :1], stop
    return bias
