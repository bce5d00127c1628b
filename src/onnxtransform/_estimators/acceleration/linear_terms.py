"""The contributions of a linear model that stays in Python, as it does behind a sparse matrix.

A graph would need that matrix dense, with up to a million columns.
"""

import contextlib
import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from onnxtransform._core.errors import SchemaError
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.converters import dense_layers, linear, multiclass
from onnxtransform._export.converters.table import converter_for
from onnxtransform._export.step import Declined
from onnxtransform._tasks.contributions.targets import target_position

_WITH_COEFFICIENTS = (
    dense_layers.logistic_regression,
    linear.generalized_linear,
    linear.linear_classifier,
    linear.linear_discriminant,
    linear.linear_regressor,
)


def weights_of(model: Any) -> tuple[Array, Array] | None:
    """A row of weights and an intercept for each margin, if the model is a listed linear one."""
    with contextlib.suppress(Declined):
        converter = converter_for(model, transforms=False)
        if converter in _WITH_COEFFICIENTS:
            weights = np.atleast_2d(linear.dense(model.coef_))
            return weights, np.broadcast_to(linear.dense(model.intercept_), len(weights))
        if converter is linear.multinomial_bayes:
            return model.feature_log_prob_, model.class_log_prior_
        if converter is linear.complement_bayes:
            return model.feature_log_prob_, np.zeros(len(model.classes_))
        if converter is multiclass.one_versus_rest and all(
            members := [*map(weights_of, model.estimators_)]
        ):
            margins = [[*map(_for_second_class, each)] for each in members if each]
            return np.array([each[0] for each in margins]), np.array([each[1] for each in margins])
    return None


def _for_second_class(values: Array) -> Any:
    """Where each of two classes has a margin, their difference is the log-odds."""
    return values[0] if len(values) == 1 else values[1] - values[0]


def _margins(model: Any, X: Any, target: Any, count: int) -> tuple[Any, int]:
    """The margin to explain, for all rows or for each, and its sign."""
    binarizer = getattr(model, "label_binarizer_", getattr(model, "_label_binarizer", None))
    has_labels = getattr(binarizer, "y_type_", "").startswith("multilabel")
    classes = model.classes_.tolist() if is_classifier(model) and not has_labels else None
    position = target_position(target, classes, count)
    if position is None:
        return model.classes_.searchsorted(model.predict(X)), 1
    return (0, 1 if position else -1) if classes and count == 1 else (position, 1)


def _csr_array(given: Any) -> Any:
    return importlib.import_module("scipy.sparse").csr_array(given)


def _rows(model: Any, X: Any) -> Any:
    """What the model would refuse to predict for, such as columns in another order, is refused."""
    validate_data(model, X, reset=False, skip_check_array=True)
    return _csr_array(check_array(X, accept_sparse=True, dtype=FLOAT64))


class LinearTerms(NamedTuple):
    """A feature gives its weight times its distance from its mean."""

    width: int
    """The number of the result's columns, without the base."""
    places: Array
    """For each feature, the column that it adds up under."""
    means: Array | None

    def values(self, model: Any, X: Any, target: Any, background: Iterable[Any] | None) -> Array:
        """X and the tables of ``background`` are as the model gets them. The base comes last."""
        found = weights_of(model)
        assert found
        weights, intercepts = found
        rows, (margins, sign) = _rows(model, X), _margins(model, X, target, len(weights))
        if background is None:
            means = self._means(weights)
        else:
            means = self._means_over(_rows(model, each) for each in background)
        result, count = np.empty((rows.shape[0], self.width + 1)), len(self.places)
        for margin in np.unique(margins):
            own, taken = sign * weights[margin], np.broadcast_to(margins == margin, len(result))
            grouping = _csr_array((own, self.places, np.arange(count + 1)))
            grouping.resize(count, self.width)
            result[taken, :-1] = (rows[taken] @ grouping).toarray() - means @ grouping
            result[taken, -1] = sign * intercepts[margin] + means @ own
        return result

    def _means(self, weights: Array) -> Array:
        """That of a feature without weight does not matter."""
        means = np.where(weights.any(axis=0), np.nan if self.means is None else self.means, 0)
        if np.isnan(means).any():
            raise SchemaError(
                "Contributions need a background, since the steps do not record what the means of "
                "the model's features were in training.",
                "pass the training rows, or a sample of them, as background=X_train.",
            )
        return means

    def _means_over(self, tables: Iterable[Any]) -> Array:
        sums, count = np.zeros(len(self.places)), 0
        for rows in tables:
            sums, count = sums + rows.sum(axis=0), count + rows.shape[0]
        if not count:
            raise SchemaError("The background has no rows.", "pass the training rows.")
        return sums / count
