"""to_onnx: a fitted pipeline as one model, checked against the pipeline itself."""

import itertools
from importlib.metadata import version
from typing import Any

import onnx
from onnx import helper
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import STRING
from onnxtransform._estimators.composites import our_steps
from onnxtransform._estimators.export.comparison import compare
from onnxtransform._estimators.export.steps import append
from onnxtransform._model.builder import Builder, element_type
from onnxtransform._model.fields import Field, common_dtype, dtype_of, matrix, width_of
from onnxtransform._scoring.columns import ColumnIndex
from onnxtransform._scoring.export.inputs import add_inputs
from onnxtransform._scoring.export.step import check_step
from onnxtransform._tables import Table, first_rows, read_table

_LEAST_OPSET = 18
_CHECKED_ROWS = 200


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
        opset = max(opset, prepared.graph.opset)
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
    compare(proto, estimator, sample, table, inputs, options)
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
