"""Draw tokens with random numbers that come from the seed and the row alone."""

import hashlib
import math
import random
from collections.abc import Sequence

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._tasks.generation.rules import Rules

_TOKEN_BYTES = 48  # for each token of the vocabulary, in copies, weights and their order
_GROUP, _LOWEST = 32, np.finfo(np.float32).min


def sampling_reserve(rules: Rules, vocabulary: int) -> Reserve:
    return Reserve(_TOKEN_BYTES * vocabulary * bool(rules.temperature))


def _likeliest(logits: Array, count: int) -> Array:
    """Give the positions of so many finite logits, and of any that tie with the least of them."""
    if not 0 < count < len(logits):
        return np.flatnonzero(logits >= _LOWEST)
    least = _LOWEST
    if (groups := len(logits) // _GROUP) >= count:
        # So many groups have a logit that reaches this bound, and few other logits do.
        bests = logits[: groups * _GROUP].reshape(_GROUP, groups).max(axis=0)
        least = max(np.partition(bests, -count)[-count], least)
    places = np.flatnonzero(logits >= least)
    if len(places) <= count:
        return places
    kept = logits[places]
    return places[kept >= np.partition(kept, -count)[-count]]  # type: ignore[no-any-return]


def chances(logits: Array, rules: Rules) -> tuple[Array, Array]:
    """Give the positions that top-k, top-p and min-p leave, in order, and their weights."""
    places = _likeliest(logits, rules.top_k)
    weights = logits[places].astype(np.float64)
    weights -= weights.max()
    with np.errstate(over="ignore"):  # under a tiny temperature
        weights /= rules.temperature
    np.exp(weights, out=weights)
    left = weights >= max(rules.min_p, math.ulp(0))  # the largest weight is 1
    if rules.top_p < 1:
        ordered = np.sort(weights)
        below = np.cumsum(ordered)
        dropped = np.searchsorted(below[:-1], (1 - rules.top_p) * below[-1], "right")
        left &= weights >= (least := ordered[dropped])
        if ties := dropped - np.searchsorted(ordered, least):
            left[np.flatnonzero(weights == least)[:ties]] = False
    return places[left], weights[left]


class Sampler:
    """Draws the tokens of one sequence."""

    def __init__(self, rules: Rules, tokens: Sequence[int], source: Source | None) -> None:
        digest = hashlib.sha256(f"{rules.seed},{len(tokens)},".encode())
        digest.update(np.array(tokens, "<u4").tobytes())
        for _, values in sorted((source or {}).items()):
            digest.update(values.tobytes())
        # Python promises that random() gives the same numbers for a seed in every version.
        self._rules, self._draw = rules, random.Random(int.from_bytes(digest.digest())).random

    def choose(self, logits: Array) -> int:
        places, weights = chances(logits, self._rules)
        below = np.cumsum(weights)
        return int(places[np.searchsorted(below[:-1], self._draw() * below[-1], "right")])
