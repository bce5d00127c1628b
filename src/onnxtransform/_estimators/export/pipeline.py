"""to_onnx: a fitted pipeline as one model, checked against the pipeline itself."""

import itertools
import warnings
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.columns import single_columns
from onnxtransform._core.errors import ModelError, OnnxTransformWarning, SchemaError
from onnxtransform._core.types import STRING, Array
from onnxtransform._estimators.configure import our_steps
from onnxtransform._estimators.export.steps import append
from onnxtransform._estimators.transformer import OnnxTransformer
from onnxtransform._model import graph as g
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.export.fields import Field, common_dtype, dtype_of, matrix, width_of
from onnxtransform._scoring.export.inputs import add_inputs
from onnxtransform._scoring.export.step import check_step
from onnxtransform._tables import Table, first_rows, read_table, to_matrix

_LEAST_OPSET = 18
_CHECKED_ROWS = 200
_TOLERANCE = 1e-3


def to_onnx(estimator: Any, X: Any) -> onnx.ModelProto:
    """Turn a fitted Pipeline, ColumnTransformer or single step into one ONNX model.

    The model is run on the first rows of ``X``, and compared with the estimator.

    Parameters
    ----------
    estimator : fitted estimator
    X : table
        Rows like those that the model will get. Each column becomes an input of its own name and
        type, with shape ``[N, 1]``. An array becomes one input, ``X``.

    Returns
    -------
    onnx.ModelProto
        Its outputs are ``label`` and ``probabilities`` for a classifier, and else ``variable``.
        Columns that make no single matrix give an output for each run of text or of numbers.
    """
    check_is_fitted(estimator)
    steps, opset = [s for s in our_steps(estimator) if s.__sklearn_is_fitted__()], _LEAST_OPSET
    for step in steps:
        prepared = step._prepare()
        check_step(prepared, step._schema)
        opset = max(opset, g.opset(prepared.model.proto))
    sample = first_rows(X, _CHECKED_ROWS)
    table = read_table(sample)
    if not table.rows or not table.names:
        raise SchemaError("X is empty.", "pass a few rows, from which the inputs get their types.")
    proto = onnx.ModelProto(
        producer_name="onnxtransform", producer_version=version("onnxtransform")
    )
    proto.graph.name = type(estimator).__name__
    add = Builder(proto.graph, opset)
    ColumnIndex(table.names).positions(table.names)  # each needs a name of its own
    inputs = add_inputs(add, table)
    # Reserved first, so that no inner tensor takes them.
    reserved = {name: add.fresh(name) for name in ("label", "probabilities", "variable")}
    fields = append(add, estimator, _in_fitted_order(estimator, table, inputs))
    _add_outputs(add, fields, reserved, is_classifier(estimator))
    versions = {"": opset, **add.domains}
    proto.opset_import.extend(itertools.starmap(helper.make_opsetid, versions.items()))
    proto.ir_version = helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    options = {key: value for step in steps for key, value in (step.session_options or {}).items()}
    _compare(proto, estimator, sample, table, inputs, options)
    return proto


def _in_fitted_order(estimator: Any, table: Table, fields: list[Field]) -> list[Field]:
    """A column that X lacks is an error only if a step reads it."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is not None and table.named:
        by_name = {field.name: field for field in fields}
        return [by_name.get(name, Field(name, "", None)) for name in names]
    if len(fields) != (width := getattr(estimator, "n_features_in_", len(fields))):
        raise SchemaError(
            f"X has {len(fields)} columns, and had {width} in fit.", "pass the same ones."
        )
    return fields


def _add_outputs(
    add: Builder, fields: list[Field], reserved: dict[str, str], classifies: bool
) -> None:
    def kind(field: Field) -> object:
        return field if field.place is None else dtype_of(field) == STRING

    runs = [list(run) for _, run in itertools.groupby(fields, kind)]
    for run in runs:
        first, dtype = run[0], common_dtype(run)
        assert dtype is not None
        whole = first.place is None
        value, cell = (
            (first.tensor, first.cell) if whole else (matrix(add, run, dtype), (width_of(run),))
        )
        wanted = first.name if classifies or runs[1:] else "variable"
        name = reserved.pop(wanted, None) or add.fresh(wanted)
        add.graph.node.append(helper.make_node("Identity", [value], [name]))
        add.graph.output.append(
            helper.make_tensor_value_info(name, element_type(dtype), ["N", *cell])
        )


def _compare(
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
        transforms = hasattr(estimator, "transform") and not is_regressor(estimator)
        methods = ["transform" if transforms else "predict"]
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
        return
    message = (
        f"The exported model differs from the estimator in {len(wrong)} of the first {len(rows)} "
        f"rows of X, starting with row {wrong[0]}."
    )
    hint = "export the steps one by one to find which of them skl2onnx converts differently."
    if len(wrong) > len(rows) / 2:
        raise ModelError(message, hint)
    warnings.warn(
        f"{message}\nHint: trees do that for values within float32 rounding of a threshold, "
        "and for "
        f"NaN. Otherwise, {hint}",
        OnnxTransformWarning,
        stacklevel=3,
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
