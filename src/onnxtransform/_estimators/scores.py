"""Read a classifier's scores as probabilities or margins, and check its labels against them."""

import numpy as np

from onnxtransform import _native
from onnxtransform._core.types import Array

_TOLERANCE = 0.01  # float16 probabilities add up to 1 only this well
_TIE = 2e-3  # of the best score: two steps of float16


def as_floats(scores: Array) -> Array:
    """Make the scores column-major floats, in which order NumPy reduces a short row fastest."""
    return np.asarray(scores, np.float32 if scores.dtype == np.float32 else np.float64, "F")


def first_improbable(scores: Array, multi_label: bool) -> int | None:
    """Find the first row whose scores are not probabilities. A row of NaN passes."""
    scores = as_floats(scores)
    wrong = (scores.min(axis=1) < -_TOLERANCE) | (scores.max(axis=1) > 1 + _TOLERANCE)
    if scores.shape[1] > 1 and not multi_label:
        sums = scores.sum(axis=1)
        wrong |= (sums < 1 - _TOLERANCE) | (sums > 1 + _TOLERANCE)
    return int(wrong.argmax()) if wrong.any() else None


def per_class(scores: Array, kind: str, multi_label: bool) -> Array:
    """Give a column for each class. Margins stay margins, and the rest become probabilities."""
    if kind == "proba" and not multi_label and scores.shape[1] > 1:
        return _normalized(scores)
    scores = np.array(scores, np.float64, order="F")
    if scores.shape[1] == 1:
        other = {"proba": 1 - scores, "logits": np.zeros_like(scores), "margins": -scores}
        scores, multi_label = np.hstack([other[kind], scores]), False
    if kind == "margins":
        return scores
    if multi_label:
        return np.exp(-np.logaddexp(0, -scores)) if kind == "logits" else scores
    if kind == "logits":
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    return _normalized(scores)


def _normalized(scores: Array) -> Array:
    """scikit-learn's metrics check the sum to the precision of float64.

    One against the rest may give no class any share, and such a row stays as it is.
    """
    _native.normalize_rows(as_floats(scores), shares := np.empty(scores.shape, order="F"))
    return shares


def first_disagreement(codes: Array, scores: Array) -> int | None:
    """The first row whose label has neither the best score nor one that ties with it."""
    best, beaten = scores.max(axis=1), np.zeros(len(codes), bool)
    for code, column in enumerate(scores.T):
        beaten |= (codes == code) & (column < best)
    rows = np.flatnonzero(beaten)
    rows = rows[best[rows] - scores[rows, codes[rows]] > _TIE * np.abs(best[rows])]
    return int(rows[0]) if len(rows) else None
