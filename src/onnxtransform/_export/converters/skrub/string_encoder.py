"""StringEncoder: TF-IDF, a truncated SVD and a scale, with the very roundings of the source.

Trees behind it split on the last bit, so each row's terms are added up in the order of the
vocabulary, as SciPy adds them. Each distinct string of a batch is computed once.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, STRING
from onnxtransform._export import strings
from onnxtransform._export.converters import vectorizers
from onnxtransform._export.converters.skrub.cleaning import note_texts, to_strings, with_nulls_as
from onnxtransform._export.features import Feature, as_matrix, matrix_features
from onnxtransform._export.fields import Field, matrix
from onnxtransform._export.hard_texts import hard_texts
from onnxtransform._export.operations import Arithmetic
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.builder import Builder

_CHECKED_TERMS = 1000


def encode_strings(step: PipelineStep) -> list[Feature]:
    add, encoder, vectorizer = step.add, step.estimator, step.estimator.vectorizer_
    feature = with_nulls_as(to_strings(step)[0], "")
    if feature.field.dtype != STRING:
        feature = Feature(Field(feature.field.name, as_matrix(add, [feature], STRING), STRING))
    column = matrix(add, [feature.field], STRING)
    distinct, places = _distinct(add, column)
    own = replace(feature, field=Field(feature.field.name, distinct, STRING))
    texts = add.reshape(as_matrix(add, [own], STRING), [-1])

    cells = vectorizers.vectorized(step, texts, vectorizer, FLOAT64).cast(add, FLOAT32)
    width, svd = encoder.n_components_, getattr(encoder, "tsvd_", None)
    axes = np.eye(cells.width, width) if svd is None else svd.components_.T
    values = add("Gather", cells.times_in_order(add, axes), places)
    # No inference sees through Unique, so a column of ones restates the number of rows.
    ones = add.cast(strings.matches(add, column, ".*"), FLOAT32)
    values = add("Mul", add.reshape(values, [-1, width]), ones)
    if svd is not None and not _adds_in_order(svd, vectorizer):
        step.rounds(values, FLOAT32)

    known = list(vectorizer.vocabulary_)[:_CHECKED_TERMS]
    note_texts(step, feature, hard_texts(known, vectorizer.get_stop_words() or ()))
    scale = Arithmetic("Div", float(encoder.scaling_factor_))
    return [each.then(scale) for each in matrix_features(values, width, FLOAT32, FLOAT32)]


def _distinct(add: Builder, column: str) -> tuple[str, str]:
    """A column of the distinct strings, and each row's place in it."""
    distinct = add("Unique", add.reshape(column, [-1]), sorted=1)
    add.graph.node[-1].output.extend(add.fresh(name) for name in ("firsts", "places"))
    places = add.graph.node[-1].output[2]
    return add.reshape(distinct, [-1, 1]), places


def _adds_in_order(svd: Any, vectorizer: Any) -> bool:
    """Whether SciPy rounds each product before it adds it. Some builds fuse the two."""
    rows = vectorizer.transform([" ".join(list(vectorizer.vocabulary_)[:200])]).astype(FLOAT32)
    order = np.argsort(rows.indices)
    products = rows.data[order, None] * svd.components_.T[rows.indices[order]]
    sums = np.cumsum(np.pad(products, [(1, 0), (0, 0)]), axis=0)
    return bool(sums.dtype == FLOAT32 and (sums[-1] == svd.transform(rows)).all())
