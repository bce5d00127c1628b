"""Which converter is for which class."""

import functools
from collections.abc import Callable
from typing import Any

from sklearn.feature_selection import SelectorMixin

from onnxtransform._estimators.export.converters import (
    calibration,
    columnwise,
    encoders,
    ensembles,
    forests,
    imputers,
    scalers,
)
from onnxtransform._estimators.export.converters.catboost import catboost
from onnxtransform._estimators.export.converters.histograms import hist_gradient_boosting
from onnxtransform._estimators.export.converters.lightgbm import lightgbm
from onnxtransform._estimators.export.converters.powers import power_transform
from onnxtransform._estimators.export.converters.targets import transformed_target
from onnxtransform._estimators.export.converters.xgboost import xgboost
from onnxtransform._estimators.export.step import Result, Step

Converter = Callable[[Step], Result]


def _both(converter: Converter, *stems: str) -> dict[str, Converter]:
    return {f"{stem}{task}": converter for stem in stems for task in ("Classifier", "Regressor")}


# By name, so that no library is imported for it.
_TRANSFORMERS: dict[str, Converter] = {
    **{f"sklearn.{name}": functools.partial(scalers.scale, name) for name in scalers.FORMULAS},
    "sklearn.Binarizer": scalers.binarize,
    "sklearn.FunctionTransformer": columnwise.apply_function,
    "sklearn.KBinsDiscretizer": encoders.discretize,
    "sklearn.MissingIndicator": imputers.indicate_missing,
    "sklearn.OneHotEncoder": encoders.encode_one_hot,
    "sklearn.OrdinalEncoder": encoders.encode_ordinal,
    "sklearn.PolynomialFeatures": columnwise.polynomial,
    "sklearn.PowerTransformer": power_transform,
    "sklearn.SimpleImputer": imputers.impute,
    "sklearn.TargetEncoder": encoders.encode_target,
}
_PREDICTORS: dict[str, Converter] = {
    **_both(forests.forest, "sklearn.DecisionTree", "sklearn.ExtraTree"),
    **_both(forests.forest, "sklearn.RandomForest", "sklearn.ExtraTrees"),
    **_both(forests.gradient_boosting, "sklearn.GradientBoosting"),
    **_both(hist_gradient_boosting, "sklearn.HistGradientBoosting"),
    **_both(ensembles.bagging, "sklearn.Bagging"),
    **_both(ensembles.stacking, "sklearn.Stacking"),
    **_both(ensembles.voting, "sklearn.Voting"),
    **_both(lightgbm, "lightgbm.LGBM"),
    **_both(xgboost, "xgboost.XGB"),
    **_both(catboost, "catboost.CatBoost"),
    "lightgbm.LGBMRanker": lightgbm,
    "xgboost.XGBRanker": xgboost,
    "catboost.CatBoostRanker": catboost,
    "sklearn.CalibratedClassifierCV": calibration.calibrated,
    "sklearn.FixedThresholdClassifier": calibration.with_threshold,
    "sklearn.IsolationForest": forests.isolation_forest,
    "sklearn.MultiOutputRegressor": ensembles.one_regressor_per_target,
    "sklearn.OneVsRestClassifier": ensembles.one_versus_rest,
    "sklearn.TransformedTargetRegressor": transformed_target,
    "sklearn.TunedThresholdClassifierCV": calibration.with_threshold,
}
_METHODS = {"transform", "predict", "predict_proba", "decision_function"}


def converter_for(estimator: Any, transforms: bool) -> Converter | None:
    """A subclass has that of its base, unless it computes its results in a way of its own."""
    table, own_ways = _TRANSFORMERS if transforms else _PREDICTORS, False
    for kind in type(estimator).__mro__:
        if found := table.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
            return None if own_ways else found
        if kind is SelectorMixin and transforms and not own_ways:
            return columnwise.select
        # scikit-learn wraps transform for set_output in each class that defines it.
        own_ways |= not vars(kind).keys().isdisjoint(_METHODS if not transforms else ["transform"])
    return None
