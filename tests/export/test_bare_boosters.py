"""A Booster that was trained without scikit-learn exports as its own predict computes."""

import copy
import json
import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

from onnxtransform import ModelError, OnnxClassifier, OnnxRegressor, to_onnx
from onnxtransform._export.bare_boosters import as_estimator
from tests.boosters import (
    NUMBERS,
    assert_same,
    customers,
    labels_for,
    predictions,
    train_lightgbm,
    train_xgboost,
)
from tests.export.sources import plain_feeds
from tests.helpers import plain_ort

X, Y = customers()
X["city"] = X.city.cat.rename_categories({"<missing>": "Bari"})
both = pytest.mark.parametrize("train", [train_lightgbm, train_xgboost])


@both
def test_a_regressor_equals_its_booster_through_us_and_through_plain_onnx_runtime(train):
    booster = train(X, Y)
    model, expected = to_onnx(booster, X[:50]), predictions(booster, X)
    assert_same(OnnxRegressor(model).predict(X), expected)
    assert_same(plain_ort(model, plain_feeds(model, X))[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "objective", "count"),
    [
        (train_lightgbm, "binary", 1),
        (train_lightgbm, "multiclass", 3),
        (train_lightgbm, "multiclassova", 3),
        (train_xgboost, "binary:logistic", 1),
        (train_xgboost, "binary:hinge", 1),
        (train_xgboost, "multi:softprob", 2),
        (train_xgboost, "multi:softmax", 3),
    ],
)
def test_the_objective_makes_it_a_classifier(train, objective, count):
    booster = train(X, labels_for(Y, max(count, 2)), objective=objective, num_class=count)
    ours, expected = OnnxClassifier(to_onnx(booster, X)).fit(X), predictions(booster, X)
    if objective == "multi:softmax":
        assert_same(ours.predict(X), expected)
    else:
        assert_same(ours.predict_proba(X)[:, -count:], expected)
    assert ours.classes_.tolist() == [*range(max(count, 2))]


@pytest.mark.slow
def test_lightgbm_stops_at_its_best_iteration_and_xgboost_does_not():
    table = X[NUMBERS]
    first, second = train_lightgbm(table, Y), train_xgboost(table, Y)
    everything = predictions(first, table)
    first.best_iteration = second.best_iteration = 2
    assert not np.allclose(predictions(first, table), everything)
    for booster in (first, second):
        expected = predictions(booster, table)
        assert_same(OnnxRegressor(to_onnx(booster, table)).predict(table), expected)
        assert_same(copy.deepcopy(as_estimator(booster)).predict(table), expected)


@pytest.mark.slow
def test_splits_that_list_nearly_all_of_many_categories_stay_small():
    random = np.random.default_rng(0)
    codes = np.r_[-1, np.arange(12_000), random.integers(-1, 50, 2000)]
    table = pd.DataFrame({"shop": pd.Categorical.from_codes(codes, range(12_000))})
    booster = train_xgboost(table, random.normal(size=len(codes)) - 3 * (codes < 20), rounds=2)
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    assert max(trees[0]["categories_sizes"]) > 10_000
    for model in (to_onnx(booster, table[:100]), booster.save_raw()):
        assert_same(OnnxRegressor(model, backend="ort").predict(table), predictions(booster, table))


def test_a_booster_of_lightgbm_rounds_an_array_of_objects():
    table = 2.0**24 + np.arange(40).repeat(5)[:, None]
    booster, objects = train_lightgbm(table, table[:, 0] % 4, num_leaves=40), table.astype(object)
    assert not np.allclose(booster.predict(objects), booster.predict(table))
    assert_same(OnnxRegressor(to_onnx(booster, objects)).predict(objects), booster.predict(objects))


@pytest.mark.slow
@both
def test_a_sparse_matrix_is_read_as_the_booster_reads_it(train):
    matrix = sparse.csr_matrix(np.nan_to_num(X[NUMBERS].to_numpy()))
    booster = train(matrix, Y)
    model = to_onnx(booster, matrix)
    assert_same(OnnxRegressor(model).predict(matrix), predictions(booster, matrix))


@pytest.mark.parametrize(
    ("train", "objective"), [(train_lightgbm, "binary"), (train_xgboost, "binary:logistic")]
)
def test_the_wrapper_pickles_and_predicts_from_any_table(train, objective):
    frame = X[NUMBERS].fillna(1).replace(0, 1)
    booster = train(frame, labels_for(Y, 2), objective=objective)
    wrapper = pickle.loads(pickle.dumps(clone(as_estimator(booster)).fit(frame, Y)))
    expected, array = predictions(booster, frame), frame.to_numpy()
    assert is_classifier(wrapper)
    assert wrapper.feature_names_in_.tolist()[1:] == NUMBERS[1:]
    tables = frame, pl.from_pandas(frame), pa.table(frame), array, sparse.csr_array(array)
    for table in tables:
        assert_same(wrapper.predict_proba(table)[:, 1], expected)
        assert wrapper.predict(table).tolist() == (expected > 0.5).tolist()


def test_what_cannot_be_exported_is_refused_by_name():
    class Doubling(lightgbm.Booster):
        def predict(self, data):
            return 2 * super().predict(data)

    table = X[NUMBERS]
    linear = lightgbm.train({"linear_tree": True, "verbose": -1}, lightgbm.Dataset(table, Y), 2)
    doubling = Doubling(model_str=train_lightgbm(table, Y).model_to_string())
    for booster, cause in [(linear, "linear_tree"), (doubling, "its own predict")]:
        with pytest.raises(ModelError, match=cause):
            to_onnx(booster, table)
    assert_same(as_estimator(linear).predict(table), predictions(linear, table))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["RMSE", "Poisson", "Logloss", "MultiClass"])
def test_a_plain_catboost_is_exported_by_its_loss(loss):
    settings = {"iterations": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    table = X[NUMBERS]
    source = catboost.CatBoost({"loss_function": loss, **settings}).fit(table, labels_for(Y, 2))
    model = to_onnx(source, table)
    if loss in ("RMSE", "Poisson"):
        assert_same(OnnxRegressor(model).predict(table), source.predict(table))
    else:
        expected = source.predict(table, prediction_type="Probability")
        assert_same(OnnxClassifier(model).predict_proba(table), expected)
