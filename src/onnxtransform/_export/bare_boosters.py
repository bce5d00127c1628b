"""A booster that was trained without scikit-learn, as a fitted estimator of scikit-learn."""

import contextlib
import json
import sys
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from onnxtransform._core.types import Array
from onnxtransform._model.boosters import lightgbm, xgboost


def as_estimator(source: Any) -> Any:
    """Wrap a Booster or a plain CatBoost, and give anything else back as it is."""
    if _is_booster_of("lightgbm", source):
        if 0 < source.best_iteration < source.current_iteration():
            # A copy of a Booster forgets its best iteration, so the later trees have to go.
            source = type(source)(model_str=source.model_to_string())
        objective = lightgbm.objective_of(source.model_to_string(num_iteration=1))
        classifies = objective in lightgbm.CLASSIFYING
        return (BareLightGBMClassifier if classifies else BareLightGBMRegressor)(source)
    if _is_booster_of("xgboost", source):
        learner = _learner(source)
        targets = int(learner["learner_model_param"].get("num_target", 1))
        classifies = xgboost.classifies(learner["objective"]["name"], targets)
        return (BareXGBoostClassifier if classifies else BareXGBoostRegressor)(source)
    if type(source) is getattr(sys.modules.get("catboost"), "CatBoost", None):
        return _as_catboost_estimator(source) if source.is_fitted() else source
    return source


def _as_catboost_estimator(model: Any) -> Any:
    """A regressor may take the exponential of the sums, which the model and a ranker do not."""
    catboost = sys.modules["catboost"]
    with warnings.catch_warnings(action="ignore"):
        with contextlib.suppress(catboost.CatBoostError):
            if len(model.classes_):
                return catboost.to_classifier(model)
        with contextlib.suppress(catboost.CatBoostError):
            regressor = catboost.to_regressor(model)
            if regressor._get_default_prediction_type() == "RawFormulaVal":
                return regressor
        with contextlib.suppress(catboost.CatBoostError):
            return catboost.to_ranker(model)
    return model


def _is_booster_of(library: str, source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get(library), "Booster", ()))


def _learner(booster: Any) -> dict[str, Any]:
    return dict(json.loads(booster.save_config())["learner"])


class BareBooster(BaseEstimator):  # type: ignore[misc]
    """It predicts what the Booster's own ``predict`` does, and is never trained again."""

    def __init__(self, booster: Any) -> None:
        self.booster = booster

    def fit(self, X: Any = None, y: Any = None) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _BareLightGBM(BareBooster):
    @property
    def booster_(self) -> Any:
        return self.booster

    @property
    def n_features_in_(self) -> int:
        return int(self.booster.num_feature())

    @property
    def feature_names_in_(self) -> Array:
        """LightGBM has replaced their spaces by underscores, and reads a table by position."""
        if lightgbm.are_made_up(names := self.booster.feature_name()):
            raise AttributeError("The Booster was trained without feature names.")
        return np.array(names, object)


class BareLightGBMRegressor(RegressorMixin, _BareLightGBM):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return np.asarray(self.booster.predict(X))


class BareLightGBMClassifier(ClassifierMixin, _BareLightGBM):  # type: ignore[misc]
    @property
    def classes_(self) -> Array:
        return np.arange(max(self.booster.num_model_per_iteration(), 2))

    def predict_proba(self, X: Any) -> Array:
        return _for_each_class(self.booster.predict(X))

    def predict(self, X: Any) -> Array:
        return np.asarray(self.predict_proba(X).argmax(axis=1))


class _BareXGBoost(BareBooster):
    missing = np.nan
    """A Booster does not keep the ``missing`` of its training data, and this is the default."""

    def get_booster(self) -> Any:
        return self.booster

    @property
    def n_features_in_(self) -> int:
        return int(self.booster.num_features())

    @property
    def feature_names_in_(self) -> Array:
        if not (names := self.booster.feature_names):
            raise AttributeError("The Booster was trained without feature names.")
        return np.array(names, object)

    def _predict(self, X: Any, output_margin: bool = False) -> Array:
        """Use all trees. A matrix has no names to compare, and goes by position."""
        matrix = sys.modules["xgboost"].DMatrix(X, enable_categorical=True)
        if matrix.num_col() != (width := self.n_features_in_):
            raise ValueError(f"X has {matrix.num_col()} features, but the Booster takes {width}.")
        options = {"output_margin": output_margin, "validate_features": hasattr(X, "columns")}
        return np.asarray(self.booster.predict(matrix, **options))


class BareXGBoostRegressor(RegressorMixin, _BareXGBoost):  # type: ignore[misc]
    def predict(self, X: Any) -> Array:
        return self._predict(X)


class BareXGBoostClassifier(ClassifierMixin, _BareXGBoost):  # type: ignore[misc]
    def __init__(self, booster: Any) -> None:
        super().__init__(booster)
        learner = _learner(booster)
        self.classes_ = np.arange(max(int(learner["learner_model_param"]["num_class"]), 2))
        self._gives_labels = learner["objective"]["name"] == "multi:softmax"

    def predict_proba(self, X: Any) -> Array:
        if not self._gives_labels:
            return _for_each_class(self._predict(X))
        margins = self._predict(X, output_margin=True)
        powers = np.exp(margins - margins.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def predict(self, X: Any) -> Array:
        labels = self._predict(X) if self._gives_labels else self.predict_proba(X).argmax(axis=1)
        return np.asarray(labels, np.int64)


def _for_each_class(probabilities: Array) -> Array:
    """For two classes, a Booster gives only the probability of the second."""
    if probabilities.ndim == 2:
        return probabilities
    return np.column_stack([1 - probabilities, probabilities])
