"""Read a classifier's scores as probabilities or margins, and hold its labels against them."""

import numpy as np

from onnxtransform._core.types import Array

_TOLERANCE = 0.01  # float16 probabilities add up to 1 only this well
_TIE = 2e-3  # of the best score: two steps of float16


def are_probabilities(scores: Array, multi_label: bool) -> Array:
    """For each row. One of NaN passes."""
    sums = scores.sum(axis=1) if scores.shape[1] > 1 and not multi_label else 1
    outside = (np.abs(scores - 0.5) > 0.5 + _TOLERANCE).any(axis=1)
    return ~(outside | (np.abs(sums - 1) > _TOLERANCE))  # type: ignore[no-any-return]


def per_class(scores: Array, kind: str, multi_label: bool) -> Array:
    """A column for each class: margins if the scores are such, else probabilities."""
    if scores.shape[1] == 1:
        other = {"proba": 1 - scores, "logits": np.zeros_like(scores), "margins": -scores}
        scores, multi_label = np.hstack([other[kind], scores]), False
    if kind == "margins":
        return scores
    if multi_label:
        return np.exp(-np.logaddexp(0, -scores)) if kind == "logits" else scores
    if kind == "logits":
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    # scikit-learn's metrics check the sum to the precision of float64.
    return scores / scores.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def first_disagreement(codes: Array, scores: Array) -> int | None:
    """The first row whose label has neither the best score nor one that ties with it."""
    rows = np.flatnonzero((scores.argmax(axis=1) != codes) & (codes >= 0))
    best = scores[rows].max(axis=1)
    rows = rows[best - scores[rows, codes[rows]] > _TIE * np.abs(best)]
    return int(rows[0]) if len(rows) else None
