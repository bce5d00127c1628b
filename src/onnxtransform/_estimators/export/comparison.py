"""Run an exported model beside the step that it came from."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._casters.cells import is_null
from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import Array
from onnxtransform._estimators.export.step import Step
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._tables import read_table, to_matrix


class Comparison(NamedTuple):
    """The model, as it reads the columns of X."""

    step: Step
    runner: OnnxTransformer

    @classmethod
    def of(
        cls, step: Step, proto: onnx.ModelProto, sources: Any, options: dict[str, Any], sample: Any
    ) -> "Comparison":
        """``options`` are parameters of ``OnnxTransformer``."""
        outputs = [value.name for value in proto.graph.output]
        if is_classifier(step.estimator) and not step.transforms:
            outputs = outputs[: 1 + _has_probabilities(step)]
        runner = OnnxTransformer(proto, inputs=sources, outputs=outputs, backend="ort", **options)
        return cls(step, runner.set_output(transform="default").fit(sample))

    def differences(self, X: Any, expected: list[Array] | None = None) -> Array:
        """For each row, its largest difference, relative to the size of the values."""
        expected = expected or source_columns(self.step, X)
        results = columns_of(self.runner.transform(X))
        if len(expected) != len(results):
            return np.full(len(results[0]), np.inf)
        classifies = is_classifier(self.step.estimator) and not self.step.transforms
        found = np.array([*map(difference, expected, results)])
        if classifies:
            found[0] = np.where(found[0] > 0, _lead(expected[1:]), 0)
        return np.asarray(found.max(axis=0))


def _has_probabilities(step: Step) -> bool:
    return hasattr(step.estimator, "predict_proba")


def _lead(probabilities: list[Array]) -> Any:
    """What a different label counts for. At a tie, the source's own rounding picks the label."""
    if len(probabilities) < 2:
        return np.inf
    second, first = np.sort(probabilities, axis=0)[-2:]
    return np.where(first - second > 1e-12, np.inf, 0)


def source_columns(step: Step, X: Any) -> list[Array]:
    """What the step gives for X: its transform, or its predictions and any probabilities."""
    data, estimator = step.data.of(X), step.estimator
    if step.transforms:
        return columns_of(estimator.transform(data))
    found = columns_of(estimator.predict(data))
    if is_classifier(estimator) and _has_probabilities(step):
        found += columns_of(estimator.predict_proba(data))
    return found


def columns_of(result: Any) -> list[Array]:
    """A cell that holds a tensor is spread over columns, with NaN past its end."""
    if isinstance(result, list):  # a table for each target
        return [column for each in result for column in columns_of(each)]
    if getattr(result, "ndim", 2) == 1:
        result = np.asarray(result)[:, None]
    table, found = read_table(result), []
    for column in single_columns(table.select(range(len(table.names)))):
        cells = to_matrix(column)[:, 0]
        if cells.dtype != object or not any(np.ndim(cell) for cell in cells):
            found.append(cells)
            continue
        rows = [np.ravel(np.asarray(cell, object)) for cell in cells]
        spread = np.full((len(rows), max(map(len, rows))), np.nan, object)
        for out, row in zip(spread, rows, strict=True):
            out[: len(row)] = row
        found += list(spread.T)
    return found


def difference(expected: Array, result: Array) -> Array:
    """Absolute for small numbers, relative for large ones, and infinite for other text."""
    if expected.dtype.kind not in "biuf" or result.dtype.kind not in "biuf":
        pairs = [
            [np.nan if is_null(v) else v for v in each.tolist()] for each in (expected, result)
        ]
        if any(isinstance(value, str) for each in pairs for value in each):
            same = [a == b or (a != a and b != b) for a, b in zip(*pairs, strict=True)]
            return np.where(same, 0, np.inf)
        expected, result = np.array(pairs, float)
    a, b = expected.astype(float), result.astype(float)
    # A sum that nearly cancels keeps the rounding of its terms, whose size the column shows.
    finite = np.abs(a[np.isfinite(a)])
    usual = max(np.median(finite), 1) if len(finite) else 1
    with np.errstate(all="ignore"):
        found = np.nan_to_num(np.abs(a - b) / np.maximum(np.abs(a), usual), nan=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, found)
