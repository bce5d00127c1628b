"""The steps that look a column's categories up."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from onnxtransform._export.features import Feature
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.tabulation import tabulated


def encode(step: PipelineStep) -> list[Feature]:
    """This serves rare labels too, whose ``encoder_dict_`` has the frequent ones."""
    encoder = step.estimator
    partial = encoder.encoder_dict_ if type(encoder).__name__ == "RareLabelEncoder" else ()
    return _tabulated(step, encoder.encoder_dict_, encoder.feature_names_in_, partial)


def match_categories(step: PipelineStep) -> list[Feature]:
    return _tabulated(step, step.estimator.category_dict_, step.estimator.feature_names_in_)


def encode_one_hot(step: PipelineStep) -> list[Feature]:
    encoder = step.estimator
    others = [name for name in encoder.feature_names_in_ if name not in encoder.variables_]
    made = [name for name in encoder.variables_ for _ in encoder.encoder_dict_[name]]
    partial = encoder.variables_binary_ if encoder.drop_last_binary else ()
    if encoder.top_categories or encoder.drop_last:
        partial = encoder.variables_
    return _tabulated(step, encoder.encoder_dict_, others + made, partial)


def _tabulated(
    step: PipelineStep,
    categories: Mapping[Hashable, Iterable[Any]],
    owners: list[Hashable],
    partial: Iterable[Hashable] = (),
) -> list[Feature]:
    places = {name: place for place, name in enumerate(step.estimator.feature_names_in_)}
    by_place = {places[name]: own for name, own in categories.items()}
    return tabulated(
        step, by_place, [places[name] for name in owners], {places[name] for name in partial}
    )
