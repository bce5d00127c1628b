"""to_onnx: a fitted pipeline as one model, checked against the pipeline itself."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.notices import warn
from onnxtransform._core.types import STRING
from onnxtransform._estimators.composites import our_steps, step_at
from onnxtransform._estimators.export import outputs
from onnxtransform._estimators.export.checks import Checker, nullable_columns
from onnxtransform._estimators.export.features import Feature
from onnxtransform._estimators.export.step import Classes, Data, Export, Result, Step
from onnxtransform._estimators.export.steps import append, transforms
from onnxtransform._model.builder import Builder
from onnxtransform._model.fields import Field
from onnxtransform._model.metadata import (
    MISSING_INTEGER,
    MISSING_TEXT,
    NONE_TEXT,
    Markers,
    Metadata,
)
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.export.inputs import TYPED_ROWS, add_inputs
from onnxtransform._scoring.export.step import check_step
from onnxtransform._tables import Table, first_rows, read_table

_LEAST_OPSET = 18
_CHECKED_ROWS, _CHECKED_CELLS = 10_000, 2_000_000


def to_onnx(estimator: Any, X: Any) -> onnx.ModelProto:
    """Turn a fitted Pipeline, ColumnTransformer or single step into one ONNX model.

    The model is compared with the estimator on the first rows of ``X``, and on rows with nulls,
    with unseen categories, and with values on the thresholds of its trees.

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
    # The source is run many times, on rows that the user never gave it.
    with warnings.catch_warnings(action="ignore"):
        proto, problem = _export(estimator, X)
    if problem:
        warn(problem)
    return proto


def _export(estimator: Any, X: Any) -> tuple[onnx.ModelProto, str | None]:
    ours, opset = [s for s in our_steps(estimator) if s.__sklearn_is_fitted__()], _LEAST_OPSET
    for step in ours:
        prepared = step._prepare()
        check_step(prepared, step._schema)
        opset = max(opset, prepared.graph.opset)
    few = first_rows(X, TYPED_ROWS)
    table = read_table(few)
    if not table.rows or not table.names:
        raise SchemaError("X is empty.", "pass a few rows, from which the inputs get their types.")
    ColumnIndex(table.names).positions(table.names)  # each needs a name of its own
    add = Builder(onnx.GraphProto(), opset)
    fields = add_inputs(add, read_table(first_rows(X, _checked_rows(len(table.names)))))
    # Reserved first, so that no inner tensor takes them.
    reserved = {name: add.fresh(name) for name in outputs.NAMES}
    ordered = _in_fitted_order(estimator, table, fields)
    root = Step(Export(add, X, append), estimator, [], Data(lambda _: few), transforms(estimator))

    nullable = nullable_columns(root, few, fields)
    marked = {fields[position] for positions in nullable.values() for position in positions}
    root = replace(
        root, inputs=[Feature(f, marked=f in marked and f.dtype != STRING) for f in ordered]
    )
    result = append(root)
    metadata = Metadata(
        {field.tensor: _markers(root, field, table) for field in fields if field in marked}
    )

    def make_model(step: Step, result: Result) -> onnx.ModelProto:
        proto = outputs.make_model(step, result, reserved)
        metadata.write(proto)
        return proto

    proto = make_model(root, result)
    # One of our steps may hold a large model, and a transformer may give many columns.
    widest = max((len(step.inputs) for step, _ in root.export.converted), default=1)
    widest = max(widest, 0 if isinstance(result, Classes) else len(result), len(fields))
    sample = few if ours else first_rows(X, _checked_rows(widest))
    session = {key: value for step in ours for key, value in (step.session_options or {}).items()}
    # With one thread, ONNX Runtime adds up trees in their order, as their libraries do.
    options = {"session_options": session} if ours else {"threads": 1}
    checker = Checker(root, proto, make_model, sample, fields, options)
    problem, unmarked = checker.problem(), checker.without_marker(nullable)
    missing = {name: each for name, each in metadata.missing.items() if name not in unmarked}
    _with_classes(Metadata(missing), estimator, result, checker.expected).write(proto)
    return proto, problem


def _checked_rows(width: int) -> int:
    return int(np.clip(_CHECKED_CELLS // width, TYPED_ROWS, _CHECKED_ROWS))


def _in_fitted_order(estimator: Any, table: Table, fields: list[Field]) -> list[Field]:
    """A column that X lacks is an error only if a step reads it."""
    names = getattr(estimator, "feature_names_in_", None)
    by_name = {field.name: field for field in fields}
    # LightGBM goes by position. The names that it keeps have lost their spaces, or are made up.
    if names is not None and table.named and not hasattr(step_at(estimator, 0), "booster_"):
        return [by_name.get(name, Field(name, "", None)) for name in names]
    if len(fields) != (width := getattr(estimator, "n_features_in_", 0) or len(fields)):
        raise SchemaError(
            f"X has {len(fields)} columns, and had {width} in fit.", "pass the same ones."
        )
    return fields


def _markers(root: Step, field: Field, table: Table) -> Markers:
    if field.dtype != STRING:
        return Markers(MISSING_INTEGER, MISSING_INTEGER, MISSING_INTEGER)
    # scikit-learn reads the nulls of Arrow and Polars as None.
    as_none = field in root.export.takes_none or not table.has_two_nulls
    return Markers(MISSING_TEXT, NONE_TEXT, NONE_TEXT if as_none else MISSING_TEXT)


def _with_classes(metadata: Metadata, estimator: Any, result: Result, expected: Any) -> Metadata:
    """``expected`` has the source's labels for the rows of X, and then any probabilities."""
    if not is_classifier(estimator) or not isinstance(result, Classes) or not result.positions:
        return metadata
    classes, kind = np.array(np.asarray(estimator.classes_).tolist()).tolist(), None
    if len(expected) == 1 + len(classes):
        sums = np.sum(expected[1:], axis=0, dtype=float)
        kind = "independent" if (np.abs(sums - 1) > 1e-4).any() else "exclusive"
    elif len(expected) > 1:  # it has several labels for a row
        return metadata
    positions = None if result.outputs else result.positions
    return replace(metadata, classes=classes, class_positions=positions, probabilities=kind)
