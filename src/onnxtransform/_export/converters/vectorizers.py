"""CountVectorizer, TfidfVectorizer and TfidfTransformer."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, STRING, DType
from onnxtransform._export.converters.norms import normalized
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature, as_matrix, matrix_features, note_sources
from onnxtransform._export.hard_texts import hard_texts
from onnxtransform._export.operations import Cast
from onnxtransform._export.sparse_rows import SparseRows
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.term_counts import term_counts
from onnxtransform._model import protos
from onnxtransform._model.builder import Builder


def vectorize(step: PipelineStep) -> list[Feature]:
    add, vectorizer, (feature, *others) = step.add, step.estimator, step.inputs
    if others:
        raise Declined(
            "it gets several columns", "give it one column, by its name and not in a list"
        )
    dtype = FLOAT32 if step.result_types[0] == FLOAT32 else FLOAT64
    cells = vectorized(
        step, add.reshape(as_matrix(add, [feature], STRING), [-1]), vectorizer, dtype
    )
    terms = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)
    made = hard_texts(terms, vectorizer.get_stop_words() or ())
    step.export.values.setdefault(feature.field, []).extend(made)
    return _features(step, cells, getattr(vectorizer, "sublinear_tf", False), FLOAT32)


def vectorized(step: PipelineStep, texts: str, vectorizer: Any, dtype: DType) -> SparseRows:
    """What the vectorizer makes of a vector of texts."""
    add = step.add
    counts = term_counts(add, texts, vectorizer)
    if vectorizer.binary:
        counts = counts._replace(values=add("Min", counts.values, add.integers(1)))
    cells = counts.cast(add, dtype)
    return _weighted(add, cells, vectorizer._tfidf) if hasattr(vectorizer, "_tfidf") else cells


def weigh_terms(step: PipelineStep) -> list[Feature]:
    add, features, weights = step.add, floats(step), step.estimator
    dtype, output_type = features[0].dtype, features[0].given_as
    if cells := _cells_behind(add, features):
        cells = _weighted(add, cells.cast(add, dtype), weights)
        return _features(step, cells, weights.sublinear_tf, output_type)
    counts = as_matrix(add, features, dtype)
    if weights.sublinear_tf:
        zero = add.constant(0, dtype)
        counts = add("Where", add("Equal", counts, zero), zero, _damped(add, counts, dtype))
    if hasattr(weights, "idf_"):
        wide = np.promote_types(dtype, weights.idf_.dtype)
        products = add("Mul", add.cast(counts, wide), add.constant(weights.idf_, wide))
        counts = add.cast(products, dtype)
    if weights.norm:
        counts = normalized(add, counts, dtype, weights.norm, sparse=True)
    elif counts != features[0].field.tensor:
        note_sources(add, counts, zip(features))
    if weights.sublinear_tf:
        step.rounds(counts, dtype)
    return matrix_features(counts, len(features), dtype, output_type)


def _cells_behind(add: Builder, features: list[Feature]) -> SparseRows | None:
    """The cells of the features, if they are all that one vectorizer gives."""
    producers, tensor = protos.producers(add.graph.node), features[0].field.tensor
    is_whole = all(
        (each.field.tensor, each.field.place, each.field.cell) == (tensor, place, (len(features),))
        and all(operation == Cast(features[0].dtype) for operation in each.operations)
        for place, each in enumerate(features)
    )
    if not is_whole or tensor not in producers:
        return None
    constants = {each.name: each for each in add.graph.initializer}
    return SparseRows.behind(producers[tensor], producers, constants)


def _damped(add: Builder, counts: str, dtype: DType) -> str:
    return add("Add", add("Log", counts), add.constant(1, dtype))


def _weighted(add: Builder, cells: SparseRows, weights: Any) -> SparseRows:
    dtype = cells.dtype
    if weights.sublinear_tf:
        cells = cells._replace(values=_damped(add, cells.values, dtype))
    if hasattr(weights, "idf_"):
        wide = cells.cast(add, np.promote_types(dtype, weights.idf_.dtype))
        cells = wide.with_columns(add, "Mul", weights.idf_).cast(add, dtype)
    return cells.normalized(add, weights.norm) if weights.norm else cells


def _features(
    step: PipelineStep, cells: SparseRows, has_logarithm: bool, output_type: DType
) -> list[Feature]:
    """The dense matrix drops out of the model wherever later steps can do with its cells."""
    matrix = cells.dense(step.add)
    if has_logarithm:
        step.rounds(matrix, cells.dtype)
    return matrix_features(matrix, cells.width, cells.dtype, output_type)
