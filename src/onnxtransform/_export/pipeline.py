"""to_onnx: a fitted pipeline as one model, checked against the pipeline itself."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_classifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.public import public
from onnxtransform._core.types import STRING
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._export import outputs
from onnxtransform._export.checks import Checker, nullable_columns
from onnxtransform._export.comparison import Results, score_method
from onnxtransform._export.features import NONE_INTEGER, Feature
from onnxtransform._export.fields import Field
from onnxtransform._export.hard_rows import Maker, positions_of
from onnxtransform._export.limits import ANY_NUMBER, by_input
from onnxtransform._export.our_steps.inputs import TYPED_ROWS, add_inputs
from onnxtransform._export.our_steps.step import check_step
from onnxtransform._export.parts import our_steps, parts_of, step_at
from onnxtransform._export.samples import EditableSample
from onnxtransform._export.step import Classes, Data, Export, PipelineStep, Result, is_sparse
from onnxtransform._export.steps import append, transforms
from onnxtransform._export.strings import TEXT_OPSET
from onnxtransform._model.builder import Builder
from onnxtransform._model.metadata import (
    MISSING_INTEGER,
    MISSING_TEXT,
    NONE_TEXT,
    Limits,
    Markers,
    Metadata,
)
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import Table, first_rows, read_table

_LEAST_OPSET = 18
_ROWS_FOR_OURS = 64
_MOST_COLUMNS = 2**18
_CHECKED_ROWS, _CHECKED_CELLS = 10_000, 2_000_000


@public
def to_onnx(estimator: Any, X: Any) -> onnx.ModelProto:
    """Turn a fitted Pipeline, ColumnTransformer or single step into one ONNX model.

    The model equals the estimator on any table with the column types of ``X``, or is refused. It is
    also compared with the estimator, on the first rows of ``X`` and on hard rows that are made from
    the fitted steps. See :ref:`Export to one graph <export>`.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator, which may have steps of ours. Some steps need the ``export`` extra.
        See :ref:`What is exported <export#what-is-exported>`.
    X : table
        One or more rows like those that the model will get. Each column becomes an input of its
        own name and type, with shape ``[N, 1]``. An array becomes one input, ``X``.

    Returns
    -------
    onnx.ModelProto
        The model. Its outputs are ``label`` and ``probabilities`` for a classifier, and else
        ``variable``. Columns that make no single matrix give an output for each run of text or of
        numbers.

    Raises
    ------
    ModelError
        If a step, a parameter or a value cannot be exported exactly, or if the comparison finds a
        difference. It names the step.
    SchemaError
        If ``X`` is empty, has over 262,144 columns, or lacks one that the estimator needs.

    See Also
    --------
    OnnxClassifier : Predict with an exported classifier.
    OnnxRegressor : Predict with an exported regressor.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import OrdinalEncoder
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from onnxtransform import OnnxClassifier, to_onnx
    >>> X = pd.DataFrame({"city": ["Oslo", "Lima"]})
    >>> pipeline = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier())
    >>> model = to_onnx(pipeline.fit(X, ["cold", "warm"]), X)
    >>> [output.name for output in model.graph.output]
    ['label', 'probabilities']
    >>> OnnxClassifier(model).predict({"city": "Lima"})
    array(['warm'], dtype=object)
    """
    if not hasattr(estimator, "fit"):
        raise ModelError(
            f"A {type(estimator).__name__} is no scikit-learn estimator.",
            "train with the library's scikit-learn class, such as LGBMClassifier or XGBRegressor.",
        )
    check_is_fitted(estimator)
    # The source is run many times, on rows that the user never gave it.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return _export(estimator, X)


def _export(estimator: Any, X: Any) -> onnx.ModelProto:
    ours = [step for step in our_steps(estimator) if step.__sklearn_is_fitted__()]
    few = _first_rows(X, TYPED_ROWS)
    table = read_table(few)
    if len(table.names) > _MOST_COLUMNS:
        raise SchemaError(
            f"X has {len(table.names):,} columns, but an export takes at most {_MOST_COLUMNS:,}.",
            "train with fewer, such as with HashingVectorizer(n_features=2**18).",
        )
    if not table.rows or not table.names:
        raise SchemaError("X is empty.", "pass a few rows, from which the inputs get their types.")
    ColumnIndex(table.names).positions(table.names)  # each needs a name of its own
    add, names = Builder(onnx.GraphProto(), _opset(estimator, ours)), _fitted_names(estimator)
    fields = add_inputs(add, read_table(_first_rows(X, _checked_rows(len(table.names)))), names)
    # Reserved first, so that no inner tensor takes them.
    reserved = {name: add.fresh(name) for name in outputs.NAMES}
    ordered = _in_fitted_order(estimator, names, table, fields)
    export = Export(add, X, estimator, append)
    root = PipelineStep(export, estimator, [], Data(lambda _: few), transforms(estimator))

    sample = EditableSample(few)
    nullable = nullable_columns(root, sample, fields)
    integers = _integer_markers(nullable, sample, fields)
    root = replace(root, inputs=[Feature(f, marked=integers.get(f, ())) for f in ordered])
    result = append(root)
    marked = {fields[position] for positions in nullable.values() for position in positions}
    metadata = Metadata(
        {f.tensor: _markers(root, f, table, integers.get(f)) for f in fields if f in marked},
        stored_zero=export.stored_zero,
    )

    def make_model(step: PipelineStep, result: Result) -> onnx.ModelProto:
        proto = outputs.make_model(step, result, reserved)
        metadata.write(proto)
        return proto

    proto = make_model(root, result)
    # One of our steps may hold a large model, and a transformer may give many columns.
    widest = max((len(step.inputs) for step, _ in export.converted), default=1)
    most = _checked_rows(
        max(widest, 0 if isinstance(result, Classes) else len(result), len(fields))
    )
    checked = few if ours else _first_rows(X, most)
    maker = Maker(export, EditableSample(checked), fields, _ROWS_FOR_OURS if ours else most)
    session = {key: value for step in ours for key, value in (step.session_options or {}).items()}
    # With one thread, ONNX Runtime adds up trees in their order, as their libraries do.
    options = {"session_options": session} if ours else {"threads": 1}
    checker = Checker(root, proto, make_model, checked, maker, options)
    checker.check()

    unmarked = checker.without_marker(nullable)
    is_matrix = not table.named and len(names) == len(fields) and fields[0].tensor == "X"
    final = replace(
        metadata,
        missing={name: each for name, each in metadata.missing.items() if name not in unmarked},
        limits=_limits(export, checker, fields),
        columns=names if is_matrix else None,
    )
    _with_classes(final, estimator, result, checker.expected).write(proto)
    return proto


def _opset(estimator: Any, ours: list[Scorer]) -> int:
    has_texts = any(isinstance(each, CountVectorizer) for each in parts_of(estimator))
    opset = TEXT_OPSET if has_texts else _LEAST_OPSET
    for step in ours:
        if step._task.other_graphs:
            raise SchemaError(
                "One graph cannot hold a model that runs several.",
                "keep that step in front of the export.",
            )
        prepared = step._reopen()[0]
        check_step(prepared, step._schema)
        opset = max(opset, prepared.graph.opset)
    return opset


def _first_rows(X: Any, count: int) -> Any:
    """A sparse matrix stays one, since CatBoost takes no sparse array."""
    return X.tocsr()[:count] if is_sparse(X) else first_rows(X, count)


def _checked_rows(width: int) -> int:
    return int(np.clip(_CHECKED_CELLS // width, TYPED_ROWS, _CHECKED_ROWS))


def _fitted_names(estimator: Any) -> list[str]:
    """LightGBM goes by position. The names that it keeps have lost their spaces, or are made up."""
    if hasattr(step_at(estimator, 0), "booster_"):
        return []
    names = getattr(estimator, "feature_names_in_", None)
    return [] if names is None else [str(name) for name in names]


def _in_fitted_order(
    estimator: Any, names: list[str], table: Table, fields: list[Field]
) -> list[Field]:
    """A column that X lacks is an error only if a step reads it."""
    if names and table.named:
        by_name = {field.name: field for field in fields}
        return [by_name.get(name, Field(name, "", None)) for name in names]
    if len(fields) != (width := getattr(estimator, "n_features_in_", 0) or len(fields)):
        raise SchemaError(
            f"X has {len(fields)} columns, and had {width} in fit.", "pass the same ones."
        )
    return fields


def _integer_markers(
    nullable: dict[Any, list[int]], sample: EditableSample, fields: list[Field]
) -> dict[Field, tuple[int, ...]]:
    return {
        fields[position]: (MISSING_INTEGER, NONE_INTEGER)[: 1 + sample.holds_objects(position)]
        for position in set().union(*nullable.values())
        if fields[position].dtype != STRING
    }


def _markers(
    root: PipelineStep, field: Field, table: Table, integers: tuple[int, ...] | None
) -> Markers:
    nan, none = (integers[0], integers[-1]) if integers else (MISSING_TEXT, NONE_TEXT)
    # scikit-learn reads the nulls of Arrow and Polars as None.
    as_none = field in root.export.takes_none or not table.has_two_nulls
    return Markers(nan, none, none if as_none else nan)


def _limits(export: Export, checker: Checker, fields: list[Field]) -> dict[str, list[Limits]]:
    """A NaN that shows in the result needs no refusal, since it is no answer."""
    limits = dict(export.limits)
    floats = positions_of(fields, "f")
    refusing = [p for p in floats if not limits.get(fields[p], ANY_NUMBER).takes_nan]
    for position in checker.giving_nan(refusing):
        limits[fields[position]] = limits[fields[position]]._replace(takes_nan=True)
    return by_input(limits, fields)


def _with_classes(
    metadata: Metadata, estimator: Any, result: Result, expected: list[Results]
) -> Metadata:
    """``expected`` is what the source gives for ordinary rows."""
    if not is_classifier(estimator) or not isinstance(result, Classes) or not result.positions:
        return metadata
    classes, kind = np.array(np.asarray(estimator.classes_).tolist()).tolist(), None
    if score_method(estimator) == "predict_proba":
        sums = np.concatenate([each.values.sum(axis=1) for each in expected])
        kind = "independent" if (np.abs(sums - 1) > 1e-4).any() else "exclusive"
    elif score_method(estimator):
        kind = "margins"
    positions = None if result.outputs else result.positions
    return replace(metadata, classes=classes, class_positions=positions, probabilities=kind)
