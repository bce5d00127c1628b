"""Run an exported model beside the estimator that it came from."""

import warnings
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier

from onnxtransform._core.columns import single_columns
from onnxtransform._core.errors import ModelError, OnnxTransformWarning
from onnxtransform._core.notices import warn
from onnxtransform._core.types import Array
from onnxtransform._estimators.export.steps import transforms
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._model.fields import Field
from onnxtransform._tables import Table, read_table, to_matrix

_TOLERANCE = 1e-3


def compare(
    proto: onnx.ModelProto,
    estimator: Any,
    sample: Any,
    table: Table,
    inputs: list[Field],
    options: Any,
) -> None:
    sources: dict[str, list[Any]] = {}
    for column, field in zip(table.names, inputs, strict=True):
        if field.dtype is not None:
            sources.setdefault(field.tensor, []).append(column)
    if is_classifier(estimator):
        methods = ["predict", "predict_proba"][: 1 + hasattr(estimator, "predict_proba")]
    else:
        methods = ["transform" if transforms(estimator) else "predict"]
    outputs = [value.name for value in proto.graph.output]
    runner = OnnxTransformer(
        proto,
        inputs=sources,
        outputs=outputs[: len(methods)] if is_classifier(estimator) else outputs,
        session_options=options,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OnnxTransformWarning)
        expected = [_flat(getattr(estimator, method)(sample)) for method in methods]
        results = _flat(runner.set_output(transform="default").transform(sample))
    rows = [np.concatenate(parts) for parts in zip(*expected, strict=True)]
    wrong = [row for row, pair in enumerate(zip(rows, results, strict=True)) if not _agree(*pair)]
    if not wrong:
        if methods == ["predict"] and is_classifier(estimator) and outputs[1:]:
            _compare_margins(runner.set_params(outputs=outputs[1]), estimator, sample)
        return
    message = (
        f"The exported model differs from the estimator in {len(wrong)} of the first {len(rows)} "
        f"rows of X, starting with row {wrong[0]}."
    )
    hint = "export the steps one by one to find which of them skl2onnx converts differently."
    if len(wrong) > len(rows) / 2:
        raise ModelError(message, hint)
    warn(
        f"{message}\nHint: trees do that for values within float32 rounding of a threshold, and "
        f"for NaN. Otherwise, {hint}"
    )


def _compare_margins(runner: OnnxTransformer, estimator: Any, sample: Any) -> None:
    if not hasattr(estimator, "decision_function"):
        return
    with warnings.catch_warnings(action="ignore", category=OnnxTransformWarning):
        expected, results = (
            _flat(estimator.decision_function(sample)),
            _flat(runner.transform(sample)),
        )
    if len(expected[0]) == 1:  # of two classes, converters give either sign, and the label decides
        expected, results = [*map(np.abs, expected)], [np.abs(each[-1:]) for each in results]
    if not all(map(_agree, expected, results)):
        warn(
            "The exported model gives the estimator's labels, but other scores than its "
            "decision_function.\nHint: use only the labels."
        )


def _flat(result: Any) -> list[Array]:
    """For each row, all the values in its cells."""
    if getattr(result, "ndim", 2) == 1:
        result = np.asarray(result)[:, None]
    table = read_table(result)
    columns = map(to_matrix, single_columns(table.select(range(len(table.names)))))
    cells = np.hstack([column.astype(object) for column in columns])
    return [np.hstack([np.asarray(cell, object).ravel() for cell in row]) for row in cells]


def _agree(expected: Array, result: Array) -> bool:
    texts = np.array([isinstance(value, str) for value in [*expected, *result]]).reshape(-1)
    if len(expected) != len(result) or (texts[: len(result)] != texts[len(result) :]).any():
        return False
    texts = texts[: len(result)]
    a, b = expected[~texts].astype(float), result[~texts].astype(float)
    close = np.allclose(b, a, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return bool(close and (expected[texts] == result[texts]).all())
