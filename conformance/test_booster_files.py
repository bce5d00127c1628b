"""The files of LightGBM and XGBoost on hard rows, with the Booster that loads them as the judge."""

import lightgbm
import numpy as np
import pytest
import xgboost

from conformance import boosters as b
from conformance.boosters import HARD, X
from onnxtransform import OnnxTransformer, describe
from onnxtransform._model.boosters import lightgbm as lightgbm_reader
from onnxtransform._model.boosters import xgboost as xgboost_reader
from tests.boosters import assert_same, predictions, saved, train_lightgbm, train_xgboost

FINITE = np.clip(HARD, -1e30, 1e30)


def assert_agrees(booster, table, form="json"):
    data, expected = saved(booster, form), predictions(booster, table)
    name = [*describe(data).outputs][-1]
    if getattr(booster, "save_config", None) and "multi:softmax" in booster.save_config():
        name = "label"
    found = np.asarray(OnnxTransformer(data, outputs=name).fit_transform(table), float)
    assert_same(found[:, -1] if expected.ndim == 1 else found, expected)


@pytest.mark.parametrize(
    "objective", sorted({*lightgbm_reader._LINKS, *lightgbm_reader._CLASSIFIERS})
)
def test_each_objective_of_lightgbm(objective):
    several, ranks = "multi" in objective, "rank" in objective
    y = b.THREE if several or ranks else b.TWO if objective == "binary" else b.SHARE
    rows = lightgbm.Dataset(X, y, group=np.bincount(b.GROUPS) if ranks else None)
    if objective == "custom":
        objective = lambda raw, _: (raw - y, np.ones_like(y))  # noqa: E731
    settings = {"objective": objective, "num_class": 1 + 2 * several, "num_threads": 1}
    assert_agrees(lightgbm.train({**settings, "verbose": -1}, rows, 5), HARD)


@pytest.mark.parametrize("form", ["json", "ubj"])
@pytest.mark.parametrize("objective", xgboost_reader._LINKS)
def test_each_objective_of_xgboost(objective, form):
    several, ranks = "multi" in objective, "rank" in objective
    y = b.THREE if several else b.TWO if ranks or "binary" in objective else b.SHARE
    bounds = {"label_lower_bound": b.POSITIVE, "label_upper_bound": b.POSITIVE + 1}
    rows = xgboost.DMatrix(X, y, qid=b.GROUPS if ranks else None, **bounds)
    settings = {"objective": objective, "num_class": 3 * several, "quantile_alpha": 0.3}
    assert_agrees(xgboost.train({**settings, "verbosity": 0, "nthread": 1}, rows, 5), FINITE, form)


@pytest.mark.parametrize("options", [{"zero_as_missing": True}, {"use_missing": False}], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_what_lightgbm_takes_for_missing(options, dtype):
    assert_agrees(train_lightgbm(X, b.SIGNAL, **options), FINITE.astype(dtype))


@pytest.mark.parametrize("train", [train_lightgbm, train_xgboost])
@pytest.mark.parametrize("dtype", [each for each in b.COLUMN_TYPES if each != "u8"])
@pytest.mark.parametrize("library", b.TABLES)
def test_each_type_of_column_in_each_kind_of_table(library, dtype, train):
    table, y = b.typed_table(library, dtype)
    assert_agrees(train(table, y), table)


@pytest.mark.parametrize(
    ("train", "library"),
    [
        (train_lightgbm, "pandas"),
        *((train_xgboost, each) for each in ("pandas", "polars", "arrow")),
    ],
)
def test_categories_in_another_order_than_in_training(train, library):
    booster = train(b.categorical_table(library), b.CODES % 3)
    assert_agrees(booster, b.categorical_table(library, order=slice(None, None, -1)))
