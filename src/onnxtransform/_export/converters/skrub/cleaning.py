"""The steps that clean one column of strings or categories."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, INT64, STRING
from onnxtransform._export import strings
from onnxtransform._export.features import Feature, as_matrix, computed
from onnxtransform._export.fields import Field
from onnxtransform._export.null_strings import ReplaceNullStrings
from onnxtransform._export.operations import Operation, ReplaceText
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT

_MARKERS = MISSING_TEXT, NONE_TEXT


def column_of(step: PipelineStep) -> Any:
    """The sample of a step for one column, which also takes that column as a frame."""
    sample = step.data.sample
    return sample[sample.columns[0]] if len(sample.shape) == 2 else sample


def is_pandas(step: PipelineStep) -> bool:
    return hasattr(step.data.sample, "iloc")


def column_like(step: PipelineStep, values: Any, dtype: Any = None) -> Any:
    """A Series of the library that the step gets."""
    column = column_of(step)
    return type(column)(name=column.name, dtype=dtype, **{_VALUES[is_pandas(step)]: values})


_VALUES = {True: "data", False: "values"}


def note_texts(step: PipelineStep, feature: Feature, texts: list[str]) -> None:
    step.export.values.setdefault(feature.field, []).extend(texts)


def clean_null_strings(step: PipelineStep) -> list[Feature]:
    (feature,), cleaner, column = step.inputs, step.estimator, column_of(step)
    # It passes categories by, though it never gets them in fit.
    is_categorical = str(column.dtype).lower().startswith(("categ", "enum"))
    if feature.field.time or feature.dtype != STRING or is_categorical:
        return [feature]
    # Python and Rust differ in what a space is, so the step is asked about each one.
    candidates = strings.matching(r"\s")
    cleaned = cleaner.transform(column_like(step, [each * 7 for each in candidates], column.dtype))
    spaces = "".join(
        c for c, new in zip(candidates, cleaned, strict=True) if not isinstance(new, str)
    )
    if not all(map(_keeps_blanks_alike, feature.operations)):
        feature = Feature(computed(step.add, [feature])[0])
    listed = tuple(dict.fromkeys(cleaner.null_strings_))
    note_texts(step, feature, [*listed[::4], " ", " \t\n", "\x1c", "\N{EM SPACE}", " N/A"])
    feature = feature.then(ReplaceNullStrings(listed, spaces, NONE_TEXT))
    # Among objects it writes None, and leaves NaN.
    return [feature if is_pandas(step) and column.dtype == object else with_one_null(step, feature)]


def _keeps_blanks_alike(operation: Operation) -> bool:
    if isinstance(operation, ReplaceText):
        return not operation.old.isspace()
    return isinstance(operation, ReplaceNullStrings)


def with_one_null(step: PipelineStep, feature: Feature) -> Feature:
    """Each null becomes NaN in pandas. scikit-learn reads those of Polars as None."""
    return with_nulls_as(feature, MISSING_TEXT if is_pandas(step) else NONE_TEXT)


def with_nulls_as(feature: Feature, new: str) -> Feature:
    *earlier, last = feature.operations or [None]
    if isinstance(last, ReplaceNullStrings) and last.new in _MARKERS:
        listed = tuple(dict.fromkeys([*last.listed, *_MARKERS]))
        return replace(feature, operations=(*earlier, replace(last, listed=listed, new=new)))
    return feature.then(*(ReplaceText(each, new) for each in _MARKERS if each != new))


def to_categorical(step: PipelineStep) -> list[Feature]:
    """A categorical column is read by its values. Polars first makes strings of integers."""
    return (
        to_strings(step) if step.inputs[0].dtype == STRING or not is_pandas(step) else step.inputs
    )


def to_strings(step: PipelineStep) -> list[Feature]:
    """ToStr, and CleanCategories, which makes strings of the categories."""
    (feature,) = step.inputs
    return [with_one_null(step, feature if feature.dtype == STRING else _spelled(step, feature))]


def _spelled(step: PipelineStep, feature: Feature) -> Feature:
    """Write booleans and whole numbers as the table's library does."""
    add, column = step.add, column_of(step)
    categories = getattr(column.dtype, "categories", column)
    kind = _kind(categories.dtype)
    if kind == "O" or (kind == "f" and not (is_pandas(step) and _all_whole(categories))):
        raise Declined(
            f"a graph cannot write the values of column {feature.field.name!r} as strings",
            "convert that column to strings before the pipeline",
        )
    numbers = as_matrix(add, [feature], FLOAT64)
    is_null = add("IsNaN", numbers)
    if kind == "b":
        words = ("True", "False") if is_pandas(step) else ("true", "false")
        is_true = add("Equal", numbers, add.constant(1.0))
        texts = add("Where", is_true, *(add.constant(each, STRING) for each in words))
    else:
        numbers = add("Where", is_null, add.constant(0.0), numbers)
        # Beyond these sizes a float is written with an exponent, and a double lacks an integer.
        most = 1e6 if kind == "f" and categories.dtype == FLOAT32 else 1e15
        is_whole = add("Equal", add("Floor", numbers), numbers)
        fits = add("And", is_whole, add("Less", add("Abs", numbers), add.constant(most)))
        is_minus_zero = add("Equal", add("Reciprocal", numbers), add.constant(-np.inf))
        reason = f"a category in column {feature.field.name} that is no whole number below {most:g}"
        step.guard(add("Or", add("Not", fits), is_minus_zero), reason)
        if kind == "f":
            step.may_fail(reason)
        texts = add.cast(add.cast(numbers, INT64), STRING)
        if kind == "f":
            texts = add("StringConcat", texts, add.constant(".0", STRING))
    if hasattr(categories, "tolist") and categories is not column:
        step.export.categories.setdefault(feature.field, []).extend(categories.tolist())
    texts = add("Where", is_null, add.constant(MISSING_TEXT, STRING), texts)
    return Feature(Field(feature.field.name, texts, STRING))


def _kind(dtype: Any) -> str:
    """NumPy's letter for a type of pandas or Polars: b, i, f, or O for any other."""
    if hasattr(dtype, "kind"):
        return {"b": "b", "i": "i", "u": "i", "f": "f"}.get(dtype.kind, "O")
    return "b" if dtype == sys.modules["polars"].Boolean else "i" if dtype.is_integer() else "O"


def _all_whole(values: Any) -> bool:
    return bool((values.dropna().to_numpy(FLOAT64) % 1 == 0).all())
