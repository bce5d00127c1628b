"""Decline a step that splits on the last bit of a mean that an imputer filled in.

A mean of a few rounded measurements often is the very midpoint of two others, where a threshold
lies. Its last bit depends on the order of the source's sum, which a graph cannot follow.
"""

from typing import Any

from sklearn.impute import KNNImputer
from sklearn.preprocessing import Binarizer, KBinsDiscretizer

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.step import Declined, PipelineStep


def decline_splits_on_means(step: PipelineStep) -> None:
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
