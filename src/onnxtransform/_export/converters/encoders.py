"""Encoders of categories, and of bins."""

from typing import Any

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.types import FLOAT32, INT64, Array, DType
from onnxtransform._export.features import Feature, as_matrix, note_sources
from onnxtransform._export.lookups import (
    encoded,
    look_up,
    note_categories,
    one_hot,
    refuse_if_unread,
)
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.trees import count_edges


def _output_type(encoder: Any) -> DType:
    return INT64 if np.dtype(encoder.dtype).kind in "iu" else FLOAT32


def _codes(encoder: Any, place: int, counted: Array) -> tuple[Array, int | None]:
    """Each category's code, and the one that the infrequent ones share, after all others."""
    grouped = getattr(encoder, "infrequent_categories_", None)
    rare = [] if grouped is None or grouped[place] is None else grouped[place].tolist()
    known, has_nan = set(rare), any(each != each for each in rare)
    is_rare = np.array(
        [c in known or (has_nan and c != c) for c in encoder.categories_[place].tolist()]
    )
    frequent = counted & ~is_rare
    shared = int(frequent.sum())
    return np.where(is_rare, shared, frequent.cumsum() - 1), shared if rare else None


def encode_one_hot(step: PipelineStep) -> list[Feature]:
    encoder, results = step.estimator, []
    for place, (feature, categories) in enumerate(
        zip(step.features, encoder.categories_, strict=True)
    ):
        codes, shared = _codes(encoder, place, np.ones(len(categories), bool))
        joins_rare = shared is not None and encoder.handle_unknown in (
            "infrequent_if_exist",
            "warn",
        )
        found = look_up(
            step, feature, categories, codes.tolist(), (shared or 0) if joins_rare else -1
        )
        note_categories(step, feature, categories)
        refuses = feature.field.name if encoder.handle_unknown == "error" else None
        columns = one_hot(step.add, found, int(codes.max()) + 1, refuses)
        if refuses is not None:
            refuse_if_unread(step, feature, found, [0] * len(columns) + [1])
        if encoder.drop_idx_ is not None and encoder.drop_idx_[place] is not None:
            del columns[codes[encoder.drop_idx_[place]]]
        results += columns
    return [feature.giving(_output_type(encoder)) for feature in results]


def encode_ordinal(step: PipelineStep) -> list[Feature]:
    encoder, results = step.estimator, []
    strict = encoder.handle_unknown == "error"
    for place, (feature, categories) in enumerate(
        zip(step.features, encoder.categories_, strict=True)
    ):
        is_nan = np.array([each is not None and is_null(each) for each in categories])
        codes = np.where(is_nan, encoder.encoded_missing_value, _codes(encoder, place, ~is_nan)[0])
        table = [*codes, 0 if strict else encoder.unknown_value]
        results += encoded(step, feature, categories, table, strict)
        note_categories(step, feature, categories)
    return [feature.giving(_output_type(encoder)) for feature in results]


def encode_target(step: PipelineStep) -> list[Feature]:
    encoder, results = step.estimator, []
    means = np.ravel(encoder.target_mean_)
    for place, (feature, categories) in enumerate(
        zip(step.features, encoder.categories_, strict=True)
    ):
        encodings = encoder.encodings_[place * len(means) : (place + 1) * len(means)]
        results += encoded(step, feature, categories, np.vstack([np.transpose(encodings), means]))
        note_categories(step, feature, categories)
    return results


def discretize(step: PipelineStep) -> list[Feature]:
    add, bins = step.add, step.estimator
    features = [feature.cast(step.result_types[0]) for feature in step.features]
    counts = count_edges(step, features, [edges[1:-1] for edges in bins.bin_edges_])
    note_sources(add, counts, zip(features))
    codes = step.doubles(counts, len(features), FLOAT32)
    if bins.encode == "ordinal":  # it refuses NaN, which must not pass for one more bin
        nans = (Replace(Span.of(float(count)), np.nan) for count in bins.n_bins_)
        return list(map(Feature.then, codes, nans))
    return [
        feature
        for code, width, own in zip(codes, bins.n_bins_, features, strict=True)
        for feature in one_hot(add, as_matrix(add, [code], INT64), int(width), own.field.name)
    ]
