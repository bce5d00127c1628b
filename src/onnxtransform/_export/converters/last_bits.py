"""Decline a step whose splits hang on a last bit that a graph cannot be sure of."""

from typing import Any

from sklearn.impute import KNNImputer
from sklearn.preprocessing import Binarizer, KBinsDiscretizer

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.converters.quantiles import Rank
from onnxtransform._export.step import Declined, PipelineStep


def decline_unsure_splits(step: PipelineStep) -> None:
    _decline_wavering(step)
    _decline_means(step)


def _decline_wavering(step: PipelineStep) -> None:
    """A threshold that is a training row's own value cannot be moved back past a last bit's dip."""
    model, bins = step.estimator, getattr(step.estimator, "_bin_mapper", None)
    has_many = bins is not None and bins.n_bins_non_missing_.max() >= model.max_bins
    if not has_many and not (isinstance(model, KBinsDiscretizer) and model.strategy == "quantile"):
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
