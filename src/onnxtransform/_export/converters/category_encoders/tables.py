"""Each encoder's categories, and the columns that it makes of each input."""

from collections.abc import Hashable
from typing import Any

from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._export.tabulation import tabulated


def encode(step: PipelineStep) -> list[Feature]:
    """An encoder puts its columns where the input was, and then drops the invariant ones."""
    encoder = step.estimator
    made = _made_columns(encoder)
    dropped = set(encoder.invariant_cols if encoder.drop_invariant else ())
    owners = [
        name
        for name in encoder.feature_names_in_
        for column in made.get(name, [name])
        if column not in dropped
    ]
    return _tabulated(step, encoder, owners)


def encode_ordinal(step: PipelineStep) -> list[Feature]:
    for entry in step.estimator.mapping:
        codes = entry["mapping"].dropna()
        if codes.dtype.kind not in "biuf" or (codes % 1 != 0).any():
            raise Declined(
                f"it cuts its codes for {entry['col']!r} to integers, unless a row is unknown",
                "map to whole numbers",
            )
    return encode(step)


def encode_catboost(step: PipelineStep) -> list[Feature]:
    encoder = step.estimator
    types = dict(getattr(step.data.sample, "dtypes", {}))
    if encoder.handle_unknown != "value" and any(types.get(c) == "category" for c in encoder.cols):
        raise Declined(
            "it gives numbers or categories for a categorical column, by the table's categories",
            "train with handle_unknown='value'",
        )
    return encode(step)


def summarize(step: PipelineStep) -> list[Feature]:
    """SummaryEncoder has a column for each quantile."""
    encoders = step.estimator.encoder_list
    owners = [
        name
        for name in step.estimator.feature_names_in_
        for each in (encoders if name in step.estimator.cols else encoders[:1])
        if name not in each.invariant_cols
    ]
    return _tabulated(step, encoders[0], owners)


def nested(step: PipelineStep) -> list[Feature]:
    """NestedCVWrapper differs from its encoder only in training."""
    return step.inner("feature_encoder", step.estimator.feature_encoder).transform()


def one_for_each_class(step: PipelineStep) -> list[Feature]:
    """PolynomialWrapper gives the other columns, and then the encoded ones of each class."""
    results: list[Feature] = []
    others: list[Feature] = []
    for encoder in step.estimator.feature_encoders.values():
        features = step.inner("feature_encoder", encoder).transform()
        columns = dict(zip(encoder.get_feature_names_out(), features, strict=True))
        results += [columns.pop(name) for name in encoder.cols]
        others = [*columns.values()]
    return others + results


def _tabulated(step: PipelineStep, encoder: Any, owners: list[Hashable]) -> list[Feature]:
    places = {name: place for place, name in enumerate(encoder.feature_names_in_)}
    if list(getattr(step.data.sample, "columns", places)) != [*places]:
        raise Declined(
            "its result follows the columns that it gets, which are not those of fit",
            "pass an X with the columns of fit, in their order",
        )
    categories = {places[name]: own for name, own in _categories(encoder).items()}
    return tabulated(step, categories, [places[name] for name in owners])


def _by_column(mapping: Any) -> dict[Hashable, Any]:
    if isinstance(mapping, dict):
        return mapping
    return {entry["col"]: entry["mapping"] for entry in mapping or ()}


def _categories(encoder: Any) -> dict[Hashable, list[Any]]:
    """Most encoders number their categories with an OrdinalEncoder, after joining the rare ones."""
    mapping = (getattr(encoder, "ordinal_encoder", None) or encoder).mapping
    joined = getattr(encoder, "min_group_lumping_", {})
    return {
        name: [*table.index, *joined.get(name, ())]
        for name, table in _by_column(mapping if len(encoder.cols) else None).items()
    }


def _made_columns(encoder: Any) -> dict[Hashable, list[Hashable]]:
    """A frame that the ordinal codes index has the result's columns. Other frames hold sums."""
    if getattr(encoder, "ordinal_encoder", None) is None:
        return {}
    tables = _by_column(encoder.mapping).items()
    return {name: list(table.columns) for name, table in tables if table.ndim == 2}
