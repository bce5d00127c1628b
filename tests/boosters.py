"""Small boosters that are trained without scikit-learn, and the table that they learn from."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost

NUMBERS = ["net income", "age", "score"]


def customers(rows=300, seed=0):
    """A table with nulls, zeros, and categories of text and of numbers, and a signal."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "net income": random.normal(size=rows) * (random.random(rows) > 0.2),
            "city": pd.Categorical(random.choice(["Oslo", "Lima", "Pune", "<missing>"], rows)),
            "age": random.integers(18, 80, rows),
            "shop": pd.Categorical(random.choice([30, 2, 10, 0], rows)),
            "score": random.random(rows).astype(np.float32),
        }
    )
    signal = X["net income"] + X.age / 30 + X.score + X.city.isin(["Oslo", "<missing>"]) * 2
    signal += X.shop.isin([2, 30]) * 2
    for name in ("net income", "city", "shop"):
        missing = random.random(rows) < 0.1
        X[name], signal = X[name].mask(missing), signal + missing
    return X, signal.to_numpy()


def labels_for(signal, classes):
    return np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def train_lightgbm(X, y, rounds=6, categorical_feature="auto", **parameters):
    settings = {"verbose": -1, "num_threads": 1, "num_leaves": 8, "min_data_in_leaf": 5}
    settings |= {"min_data_per_group": 5, "cat_smooth": 1, **parameters}
    rows = lightgbm.Dataset(X, y, categorical_feature=categorical_feature)
    return lightgbm.train(settings, rows, rounds)


def train_xgboost(X, y, rounds=6, **parameters):
    settings = {"nthread": 1, "max_depth": 4, "max_cat_to_onehot": 1, **parameters}
    return xgboost.train(settings, xgboost.DMatrix(X, y, enable_categorical=True), rounds)


def predictions(booster, X):
    if isinstance(booster, xgboost.Booster):
        X = xgboost.DMatrix(X, enable_categorical=True, nthread=1)
        return booster.predict(X, validate_features=False)
    return booster.predict(X, num_threads=1)


def saved(booster, form="json"):
    if isinstance(booster, xgboost.Booster):
        return bytes(booster.save_raw(form))
    return booster.model_to_string().encode()


def assert_same(found, expected):
    np.testing.assert_allclose(np.reshape(found, expected.shape), expected, 1e-6, 1e-6)
