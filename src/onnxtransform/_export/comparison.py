"""Run an exported model beside the step that it came from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._cells.cells import is_null
from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export.samples import cells_of
from onnxtransform._export.step import PipelineStep, is_sparse, spare_copy
from onnxtransform._scorer.table_scorer import TableScorer
from onnxtransform._tables import to_matrix

_TIE = 1e-12
GROSS = 1e-3
"""No rounding explains a difference of this size."""


class Results(NamedTuple):
    """Matrices with a row for each row of X, of doubles unless they hold text."""

    values: Array
    """A transform or predictions. A classifier gives its probabilities, or else its margins."""
    labels: Array | None = None
    lead: Array | None = None
    """How far the source's best class is ahead of the next."""

    def at(self, rows: Array) -> "Results":
        labels, lead = (None if each is None else each[rows] for each in (self.labels, self.lead))
        return Results(self.values[rows], labels, lead)


class ExportRunner:
    """Runs the exported model on the columns of X."""

    def __init__(
        self,
        step: PipelineStep,
        proto: onnx.ModelProto,
        X: Any,
        joined: Callable[[Any], Any],
        **options: Any,
    ) -> None:
        """``joined`` adds the results of kept branches. ``options`` are OnnxTransformer's."""
        self._step, self._joined = step, joined
        names = [value.name for value in proto.graph.output]
        if classifies(step):
            names = names[: 1 + bool(score_method(step.estimator)) + len(step.further)]
        runner = TableScorer(proto, outputs=names, backend="ort", layout="nested", **options)
        self._runner = runner._stand_in(joined(X))

    def results(self, X: Any) -> Results:
        pieces = self._runner._score(self._joined(X))[2]
        blocks = [block for piece in pieces for block in _blocks(to_matrix(piece))]
        if not classifies(self._step):
            return Results(_joined(blocks))
        labels, *scores = blocks
        return Results(_joined([np.empty((len(labels), 0)), *scores]).astype(FLOAT64), labels)


def classifies(step: PipelineStep) -> bool:
    return bool(is_classifier(step.estimator)) and not step.transforms


def score_method(estimator: Any) -> str | None:
    """The method whose result is an exported classifier's second output."""
    return next((m for m in ("predict_proba", "decision_function") if hasattr(estimator, m)), None)


def source_results(step: PipelineStep, X: Any) -> Results:
    results = _usual_results(step, X)
    further = [
        b for m in step.further for b in _blocks(getattr(step.estimator, m)(step.data.of(X)))
    ]
    return results._replace(values=_joined([results.values, *further])) if further else results


def _usual_results(step: PipelineStep, X: Any) -> Results:
    if not classifies(step):
        return Results(_joined(_blocks(step.result.of(X))))
    data, estimator = step.data.of(X), step.estimator
    labels = _joined(_blocks(estimator.predict(spare_copy(data))))
    if not (method := score_method(estimator)):
        return Results(np.empty((len(labels), 0)), labels)
    values = _joined(_blocks(getattr(estimator, method)(data))).astype(FLOAT64)
    if method == "decision_function" and values.shape[1] == 1:
        values = np.hstack([-values, values])
    if values.shape[1] < 2 or labels.shape[1] > 1:
        return Results(values, labels)
    second, first = np.sort(values, axis=1)[:, -2:].T
    return Results(values, labels, first - second)


def is_near(found: Any, expected: Any, same_bits: bool) -> bool:
    """Whether two results of any form have the same values, short of a gross difference."""
    ours, theirs = (Results(_joined(_blocks(each))) for each in (found, expected))
    return bool(differences(theirs, ours, usual_sizes(theirs)).max() <= (0 if same_bits else GROSS))


def usual_sizes(results: Results) -> Array:
    """The median size of each column, or 1 if that is more."""
    sizes = np.abs(_numbers(results.values))
    sizes = np.where(np.isfinite(sizes), sizes, np.nan)
    large = (sizes > 1).any(axis=0)  # which spares the sorting of a wide and sparse result
    usual = np.ones(sizes.shape[1])
    usual[large] = np.nanmedian(sizes[:, large], axis=0)
    return np.maximum(usual, 1)


def differences(expected: Results, found: Results, usual: Array, tie: float = _TIE) -> Array:
    """Give each row's largest difference. It is relative, but absolute for small numbers.

    A sum that nearly cancels keeps the rounding of its terms, whose size ``usual`` shows. Other
    text is infinitely far off, and so is another label, unless the source's rounding picks it.
    """
    if expected.values.shape != found.values.shape:
        return np.full(len(expected.values), np.inf)
    largest = np.zeros(len(expected.values))
    a, b = _numbers(expected.values), _numbers(found.values)
    rows, columns = np.nonzero((a != b) & ~(np.isnan(a) & np.isnan(b)))
    scale = usual[columns] if len(usual) == a.shape[1] else 1
    a, b = a[rows, columns], b[rows, columns]
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(a - b) / np.maximum(np.abs(a), scale), nan=np.inf)
    # An output of float32 rounds a larger number to infinity.
    sizes[np.isinf(b) & (a.astype(FLOAT32) == b)] = 0
    np.maximum.at(largest, rows, sizes)
    if object in (expected.values.dtype, found.values.dtype):
        largest[(_texts(expected.values) != _texts(found.values)).any(axis=1)] = np.inf
    if expected.labels is not None and found.labels is not None:
        other = (expected.labels != found.labels).any(axis=1)
        largest[other if expected.lead is None else other & (expected.lead > tie)] = np.inf
    return largest


def _numbers(values: Array) -> Array:
    if values.dtype != object:
        return values.astype(FLOAT64, copy=False)
    as_number = np.frompyfunc(lambda v: np.nan if isinstance(v, str) or is_null(v) else v, 1, 1)
    return np.asarray(as_number(values), FLOAT64)


def _texts(values: Array) -> Array:
    return np.asarray(np.frompyfunc(lambda v: v if isinstance(v, str) else None, 1, 1)(values))


def _joined(blocks: list[Array]) -> Array:
    if any(block.dtype.kind not in "biuf" for block in blocks):
        blocks = [block.astype(object) for block in blocks]
    return np.hstack(blocks)


def _blocks(result: Any) -> list[Array]:
    """Matrices that hold the result side by side."""
    if isinstance(result, list):  # a table for each target
        return [block for each in result for block in _blocks(each)]
    if is_sparse(result):
        return [result.toarray()]
    if isinstance(result, np.ndarray) and result.dtype != object:
        return [result.reshape(len(result), -1)]
    if getattr(result, "ndim", 2) == 1:
        result = np.asarray(result)[:, None]
    return [_spread(cells) for cells in cells_of(result)]


def _spread(cells: Array) -> Array:
    """A cell that holds a tensor is spread over columns, with NaN past its end."""
    if cells.dtype != object or not any(isinstance(cell, list | np.ndarray) for cell in cells):
        return cells[:, None]
    rows = [np.ravel(cell) for cell in cells]
    if len({len(row) for row in rows}) == 1 and rows[0].dtype.kind in "biufO":
        return np.stack(rows)
    spread = np.full((len(rows), max(map(len, rows))), np.nan, object)
    for out, row in zip(spread, rows, strict=True):
        out[: len(row)] = row
    return spread
