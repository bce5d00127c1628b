"""The entries for a Booster without scikit-learn. Its own ``predict`` reads no parameter."""

from onnxtransform._export.converters.entries import Entry, unlisted
from onnxtransform._export.converters.lightgbm import bare_lightgbm
from onnxtransform._export.converters.xgboost import bare_xgboost

TRANSFORMERS: dict[str, Entry] = {}
PREDICTORS = {
    **unlisted("onnxtransform.BareLightGBM*", bare_lightgbm),
    **unlisted("onnxtransform.BareXGBoost*", bare_xgboost),
}
