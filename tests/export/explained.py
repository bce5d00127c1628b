"""Our contributions for each class or target, and what they are compared with."""

import itertools
import math

import numpy as np
from sklearn.base import is_classifier

from onnxtransform import OnnxClassifier, OnnxRegressor, to_onnx


def exported(source, X):
    proto = to_onnx(source, X)
    if is_classifier(source):
        return OnnxClassifier(proto).fit(X)
    return OnnxRegressor(proto, output="variable").fit(X)  # which a detector's labels need


def by_target(model, X, count, **options):
    """Give an array of rows, targets and columns. One margin is that of the second class."""
    classes = getattr(model, "classes_", None)
    is_plain = isinstance(classes, np.ndarray) and len(classes) == count
    targets = [None] if count == 1 else classes.tolist() if is_plain else range(count)
    return np.stack([np.asarray(model.contributions(X, target=t, **options)) for t in targets], 1)


def assert_explains(model, X, expected, **options):
    """``expected`` has the columns and then the base value, for one target after another."""
    expected = np.asarray(expected)
    found = by_target(model, X, expected.shape[1] if expected.ndim == 3 else 1, **options)
    expected = expected.reshape(found.shape)
    scale = np.abs(expected.sum(axis=2)).max()
    assert np.abs(expected[..., :-1]).max() > 1e-3 * scale
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * scale)


def of_linear(function, X, background):
    """The values of a linear function: what changes if one column leaves the background's mean."""
    centre = np.mean(background, axis=0, keepdims=True)
    base, units = np.reshape(function(centre), -1), np.eye(X.shape[1], dtype=bool)
    steps = [np.reshape(function(np.where(u, X, centre)), (len(X), -1)) - base for u in units]
    return np.stack([*steps, np.broadcast_to(base, steps[0].shape)], axis=2)


def by_definition(worth, players):
    """Shapley's formula. ``worth`` takes a set of players, and gives an array."""
    sets = (c for n in range(players + 1) for c in itertools.combinations(range(players), n))
    worths = {frozenset(each): worth(set(each)) for each in sets}
    values = [
        sum(
            (worths[each | {player}] - own) / (players * math.comb(players - 1, len(each)))
            for each, own in worths.items()
            if player not in each
        )
        for player in range(players)
    ]
    return np.stack([*values, worths[frozenset()]], axis=-1)


def of_lightgbm(model, X):
    values = model.predict(X, pred_contrib=True)
    values = np.stack([v.toarray() for v in values], 1) if isinstance(values, list) else values
    values = values.toarray() if hasattr(values, "toarray") else values
    return np.reshape(values, (X.shape[0], -1, X.shape[1] + 1))


def of_xgboost(model, X, **options):
    import xgboost

    booster = model.get_booster() if hasattr(model, "get_booster") else model
    rows = xgboost.DMatrix(X, enable_categorical=True, missing=getattr(model, "missing", np.nan))
    values = booster.predict(rows, pred_contribs=True, **options)
    return values.reshape(X.shape[0], -1, X.shape[1] + 1)


def of_catboost(model, X):
    import catboost

    pool = catboost.Pool(X, cat_features=model.get_cat_feature_indices())
    values = model.get_feature_importance(pool, type="ShapValues", thread_count=1)
    return values.reshape(len(X), -1, X.shape[1] + 1)
