"""Draw tokens with random numbers that come from the seed and the row alone."""

import hashlib
import random
from collections.abc import Sequence

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.types import Array
from onnxtransform._execution.decoding.decoder import Source
from onnxtransform._tasks.generation.rules import Rules

_TOKEN_BYTES = 48  # for each token of the vocabulary, in copies, weights and their order


def sampling_reserve(rules: Rules, vocabulary: int) -> Reserve:
    return Reserve(_TOKEN_BYTES * vocabulary * bool(rules.temperature))


def chances(logits: Array, rules: Rules) -> tuple[Array, Array]:
    """Give the positions that top-k, top-p and min-p leave, in order, and their weights."""
    least = -np.inf
    if 0 < rules.top_k < len(logits):
        least = np.partition(logits, -rules.top_k)[-rules.top_k]
    places = np.flatnonzero(logits >= least if least > -np.inf else logits > least)
    kept = logits[places].astype(np.float64)
    with np.errstate(over="ignore"):  # under a tiny temperature
        weights = np.exp((kept - kept.max()) / rules.temperature)
    if rules.top_p < 1:
        order = np.argsort(weights, kind="stable")
        below = np.cumsum(weights[order])
        dropped = np.searchsorted(below[:-1], (1 - rules.top_p) * below[-1], "right")
        weights[order[:dropped]] = 0
    left = (weights > 0) & (weights >= rules.min_p)  # the largest weight is 1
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
