"""Decline a step whose splits hang on a last bit that a graph cannot be sure of."""

import itertools
from collections.abc import Sequence
from typing import Any

from sklearn.impute import KNNImputer
from sklearn.preprocessing import Binarizer, KBinsDiscretizer, QuantileTransformer

from onnxtransform._core.types import FLOAT32, DType
from onnxtransform._export.converters.quantiles import Rank
from onnxtransform._export.features import Feature
from onnxtransform._export.operations import Indicate, Replace
from onnxtransform._export.step import Declined, PipelineStep


def decline_unsure_splits(step: PipelineStep) -> None:
    _decline_wavering(step)
    _decline_means(step)
    _decline_rounded(step)
    _decline_jumps(step)


def pass_on_rounding(
    step: PipelineStep, features: Sequence[Feature], tensor: str, dtype: DType
) -> None:
    """A step that has the source's own roundings still has other last bits if its inputs do."""
    if types := _rounded_types(step, features).union(*map(_inexact_types, features)):
        step.rounds(tensor, FLOAT32 if FLOAT32 in types else dtype)


def _rounded_types(step: PipelineStep, features: Sequence[Feature]) -> set[DType]:
    rounded = step.export.rounded
    return {rounded[each.field.tensor] for each in features if each.field.tensor in rounded}


def _inexact_types(feature: Feature) -> set[DType]:
    """The types in which the source computes those operations that a graph rounds otherwise."""
    bare, operations = Feature(feature.field), feature.operations
    return {bare.then(*operations[:n]).dtype for n, o in enumerate(operations, 1) if not o.exact}


def _splits_on_values(model: Any) -> bool:
    """Whether its thresholds may be the very doubles of training rows, and not midpoints."""
    # HistGradientBoosting takes percentiles for a column with more values than bins. It drops
    # those that repeat, so the number of its bins does not show that.
    if hasattr(model, "_bin_mapper"):
        return bool(model._predictors[0][0].nodes["count"][0] > model.max_bins)
    return isinstance(model, KBinsDiscretizer) and model.strategy == "quantile"


def _is_computed(feature: Feature) -> bool:
    """Whether no threshold can be moved back past its inexact operations."""
    later = itertools.dropwhile(lambda each: each.exact, feature.operations)
    moves = all(each.increasing or isinstance(each, Replace | Indicate) for each in later)
    return not moves and not feature.one_hot


def _decline_rounded(step: PipelineStep) -> None:
    """Where a threshold is the very value of a training row, its last bit decides a split."""
    model, is_xgboost = step.estimator, hasattr(step.estimator, "get_booster")
    if not is_xgboost and not _splits_on_values(model):
        return
    types = _rounded_types(step, step.inputs)
    types = types.union(*map(_inexact_types, filter(_is_computed, step.inputs)))
    reason = "it splits on the last bit of values that an earlier step rounds in a way of its own"
    if is_xgboost and FLOAT32 in types:  # XGBoost itself rounds to float32
        raise Declined(reason, "train the pipeline on float64 columns")
    if types and isinstance(model, KBinsDiscretizer):
        raise Declined(reason, "train it with strategy='uniform'")
    if types and not is_xgboost:
        raise Declined(reason, "train LightGBM or a forest in its place")


def _decline_jumps(step: PipelineStep) -> None:
    """A QuantileTransformer's result jumps at a value that is several of its quantiles."""
    if not isinstance(step.estimator, QuantileTransformer):
        return
    for feature, quantiles in zip(step.features, step.estimator.quantiles_.T, strict=True):
        if _inexact_types(feature) and (quantiles[1:] == quantiles[:-1]).any():
            raise Declined(
                "its result jumps at values that an earlier step rounds in a way of its own",
                "leave out that earlier function, which keeps the ranks if it rises",
            )


def _decline_wavering(step: PipelineStep) -> None:
    """A threshold that is a training row's own value cannot be moved back past a last bit's dip."""
    if not _splits_on_values(step.estimator):
        return
    if any(isinstance(each, Rank) and each.wavers for f in step.inputs for each in f.operations):
        raise Declined(
            "it splits on the last bit of normal quantiles, which does not always rise with them",
            "train the QuantileTransformer with output_distribution='uniform'",
        )


def _decline_means(step: PipelineStep) -> None:
    """An imputer's mean of rounded measurements often is a midpoint, where a threshold lies.

    Its last bit depends on the order of the source's sum.
    """
    export, model = step.export, step.estimator
    imputers = [each for each, _, _ in export.undecided if _fills_with_means(each.estimator)]
    if not imputers:
        return
    filled = {
        feature.field.tensor
        for each, result in export.converted
        if any(each is imputer for imputer in imputers) and isinstance(result, list)
        for feature in result
    }
    read = filled & {feature.field.tensor for feature in step.inputs}
    types = [export.rounded[tensor] for tensor in read if tensor in export.rounded]
    in_doubles = isinstance(model, Binarizer | KBinsDiscretizer) or any(
        hasattr(model, name) for name in ("booster_", "_bin_mapper")
    )
    # The other trees round to float32, which hides the last bit of a double.
    in_float32 = hasattr(type(model), "feature_importances_") or hasattr(model, "max_samples_")
    if (types and in_doubles) or (FLOAT32 in types and in_float32):
        raise Declined(
            "it splits on the last bit of means that an imputer sums in an order of its own",
            "train a forest or XGBoost on float64 in its place, or use a SimpleImputer",
        )


def _fills_with_means(imputer: Any) -> bool:
    if isinstance(imputer, KNNImputer):
        return bool(imputer.weights != "distance" and imputer.n_neighbors > 2)
    members = getattr(imputer, "imputation_sequence_", ())
    return any(not hasattr(each.estimator, "coef_") for each in members)
