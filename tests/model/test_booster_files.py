"""A file that LightGBM or XGBoost saved gives what the library predicts."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy import sparse

from onnxtransform import (
    CastError,
    ExecutionError,
    MemoryLimitError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    SchemaError,
    compress,
    describe,
)
from tests.boosters import (
    NUMBERS,
    assert_same,
    customers,
    labels_for,
    predictions,
    saved,
    train_lightgbm,
    train_xgboost,
)

X, Y = customers()
LATER = customers(seed=1)[0]
both = pytest.mark.parametrize("train", [train_lightgbm, train_xgboost])


def regressed(booster, table, **settings):
    return OnnxRegressor(saved(booster), **settings).predict(table)


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize(
    ("train", "name"),
    [(train_lightgbm, "model.txt"), (train_xgboost, "model.json"), (train_xgboost, "model.ubj")],
)
def test_a_file_is_read_with_its_names_and_categories(train, name, backend, tmp_path):
    (booster := train(X, Y)).save_model(tmp_path / name)
    ours = OnnxRegressor(tmp_path / name, backend=backend).fit(X)
    shuffled = LATER.astype({"city": object, "shop": float})[LATER.columns[::-1]].assign(more=1)
    for table in (LATER, shuffled):
        assert_same(ours.predict(table), predictions(booster, LATER))
    assert ("trees" in str(ours.plan_).lower()) == (backend == "auto")


@pytest.mark.parametrize(
    ("train", "parameters"),
    [
        (train_lightgbm, {"objective": "binary", "sigmoid": 2}),
        (train_lightgbm, {"objective": "multiclass", "num_class": 3}),
        (train_lightgbm, {"objective": "multiclassova", "num_class": 2}),
        (train_xgboost, {"objective": "binary:logistic"}),
        (train_xgboost, {"objective": "multi:softprob", "num_class": 2}),
        (train_xgboost, {"objective": "multi:softprob", "num_class": 3, "booster": "dart"}),
    ],
)
def test_a_classifier_gives_the_probabilities_of_its_library(train, parameters):
    booster = train(X, labels_for(Y, count := parameters.get("num_class", 2)), **parameters)
    expected, ours = predictions(booster, LATER), OnnxClassifier(saved(booster)).fit(X)
    expected = np.column_stack([1 - expected, expected]) if expected.ndim == 1 else expected
    assert_same(ours.predict_proba(LATER), expected)
    assert ours.classes_.tolist() == [*range(count)]
    assert ours.predict(LATER).tolist() == expected.argmax(axis=1).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "parameters"),
    [
        (train_lightgbm, {"objective": "poisson"}),
        (train_lightgbm, {"objective": "cross_entropy"}),
        (train_lightgbm, {"reg_sqrt": True}),
        (train_lightgbm, {"zero_as_missing": True}),
        (train_lightgbm, {"use_missing": False}),
        (train_lightgbm, {"min_data_in_leaf": 10_000}),
        (train_lightgbm, {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}),
        (train_xgboost, {"objective": "reg:logistic"}),
        (train_xgboost, {"objective": "reg:gamma", "num_parallel_tree": 2}),
        (train_xgboost, {"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1]}),
        (train_xgboost, {"booster": "dart", "rate_drop": 0.5}),
    ],
)
def test_a_regressor_gives_the_predictions_of_its_library(train, parameters):
    booster = train(X, 1 / (1 + np.exp(3 - Y)), **parameters)
    assert_same(regressed(booster, LATER), predictions(booster, LATER))


@pytest.mark.parametrize("form", ["json", "ubj"])
def test_pruned_trees_and_leaves_with_several_targets_are_read(form):
    targets, table = np.column_stack([Y, -(Y**2)]), X[NUMBERS]
    for booster in (
        train_xgboost(table, Y, tree_method="exact", gamma=8),
        train_xgboost(table, targets, multi_strategy="multi_output_tree"),
    ):
        assert_same(OnnxRegressor(saved(booster, form)).predict(table), predictions(booster, table))


@both
def test_an_array_or_a_sparse_matrix_is_read_as_its_library_does(train):
    dense = X[NUMBERS].to_numpy()
    matrix = sparse.csr_matrix(np.nan_to_num(dense))
    matrix.data[::7] = 0
    for booster in (train(matrix, Y), train(X[NUMBERS], Y)):
        for table in (dense, dense.astype(np.float32), matrix):
            assert_same(regressed(booster, table), predictions(booster, table))


def test_lightgbm_rounds_an_array_of_integers_and_not_a_frame_of_them():
    table = 2**24 + np.arange(40).repeat(5)[:, None]
    booster = train_lightgbm(table.astype(float), table[:, 0] % 4, num_leaves=40)
    frame = pd.DataFrame(table)
    assert not np.allclose(predictions(booster, table), predictions(booster, frame))
    for each in (table, table.tolist(), frame):
        assert_same(regressed(booster, each), predictions(booster, each))


def test_categorical_features_without_names_take_codes_and_refuse_text_and_categories():
    codes = X.assign(city=X.city.cat.codes, shop=X.shop.cat.codes)
    rows = xgboost.DMatrix(codes.to_numpy() % 99, Y, feature_types=[*"qcqcq"])
    rows.feature_names = list(X.columns)
    odd = codes.assign(city=np.resize([-1, -0.5, 0, 0.5, 1.9, 2, 3, 7, np.nan, 1e12], len(X)))
    for booster in (
        train_lightgbm(codes, Y, categorical_feature=["city", "shop"]),
        xgboost.train({"nthread": 1}, rows, 4),
    ):
        ours = OnnxRegressor(saved(booster)).fit(codes)
        assert_same(ours.predict(odd), predictions(booster, odd.to_numpy()))
        with pytest.raises(CastError, match="'city'"):
            ours.predict(codes.assign(city="Oslo"))
        with pytest.raises(CastError, match=r"'shop'.*codes"):
            ours.predict(codes.assign(shop=X.shop))


def test_an_unseen_category_is_missing_to_lightgbm_and_an_error_to_xgboost():
    table = LATER.assign(city=pd.Categorical(["Oslo", "Lima", "Bari"] * 100))
    assert_same(regressed(booster := train_lightgbm(X, Y), table), predictions(booster, table))
    with pytest.raises(ExecutionError, match="city") as caught:
        regressed(train_xgboost(X, Y), table)
    assert caught.value.row == 2


@pytest.mark.parametrize(
    ("train", "values"),
    [
        (train_lightgbm, ["São Paulo", "Köln", "東京"]),
        (train_lightgbm, [0.1, 2.5, 1e-9]),
        (train_lightgbm, [True, False]),
        (train_xgboost, np.array([1, 200, 7], np.uint8)),
        (train_xgboost, np.array([1, 2**53 + 1, 7])),
        (train_xgboost, np.array([-100, 100, 7], np.int8)),
    ],
)
def test_categories_of_each_type_are_found_by_value(train, values):
    table = pd.DataFrame({"kind": pd.Categorical(np.resize(values, len(X))), "score": X.score})
    booster = train(table, np.resize([5, 0, 2][: len(values)], len(X)) + X.score)
    for form in ("json", "ubj"):
        assert_same(OnnxRegressor(saved(booster, form)).predict(table), predictions(booster, table))


def test_categories_that_xgboost_may_have_cut_short_are_refused():
    table = X.assign(city=X.city.cat.rename_categories({"Lima": "São Paulo"}))
    if xgboost.__version__ >= "3.4":
        pytest.skip("This release keeps them whole.")
    with pytest.raises(ModelError, match=r"'city' are not ASCII(.|\n)*to_onnx"):
        describe(saved(train_xgboost(table, Y)))


def test_lists_of_categories_find_ordered_columns_and_pass_over_plain_ones():
    size = pd.Categorical(np.resize([*"SML"], len(X)), [*"SML"], ordered=True)
    table = X.assign(flag=X.age % 2, size=size, unused=pd.Categorical(["a"] * len(X)))
    for declared in ("auto", ["city", "age", "shop", "unused"]):
        booster = train_lightgbm(table, Y + size.codes, categorical_feature=declared)
        assert_same(regressed(booster, table), predictions(booster, table))


def test_a_list_that_fits_two_columns_equally_is_refused():
    size = pd.Categorical(np.resize([*"SML"], len(X)), [*"SML"], ordered=True)
    booster = train_lightgbm(pd.DataFrame({"calls": X.age % 3, "size": size}), Y)
    with pytest.raises(ModelError, match="those of 'calls' or of 'size'"):
        describe(saved(booster))


def test_numbers_that_may_be_those_of_another_column_need_a_categorical_one():
    table = pd.DataFrame({"shop": X.shop, "flag": X.age % 2})
    assert_same(regressed(booster := train_lightgbm(table, Y), table), predictions(booster, table))
    # This file says the same, though its categorical column is the second.
    other = pd.DataFrame({"shop": X.age % 4, "flag": X.shop})
    misleading = train_lightgbm(other, Y, categorical_feature=["shop"])
    for each in (other, other.astype(float)):
        with pytest.raises((SchemaError, CastError), match=r"'shop' is not categorical|'flag'"):
            regressed(misleading, each)


def test_numbers_that_the_library_would_read_as_codes_are_refused():
    table = X[["shop", "score"]].dropna()
    plain, y = table.astype({"shop": int}), Y[table.index]
    lightgbm, other = train_lightgbm(table, y), train_xgboost(table, y)
    for booster, each in [(lightgbm, pl.from_pandas(plain)), (other, plain.to_numpy())]:
        with pytest.raises(SchemaError, match="as their codes"):
            regressed(booster, each)
    assert_same(regressed(lightgbm, plain.to_dict("records")), predictions(lightgbm, table))


def test_xgboost_stops_at_its_best_iteration_only_if_its_scikit_learn_class_saved_it(tmp_path):
    source = xgboost.XGBRegressor(early_stopping_rounds=3, n_jobs=1, enable_categorical=True)
    source.fit(X, Y, eval_set=[(X, -Y)], verbose=False).save_model(tmp_path / "wrapped.json")
    booster = source.get_booster()
    assert not np.allclose(source.predict(X), predictions(booster, X))
    assert_same(OnnxRegressor(tmp_path / "wrapped.json").predict(X), source.predict(X))
    assert_same(regressed(booster, X), predictions(booster, X))


def test_a_file_as_people_save_it_gives_the_same_result(tmp_path):
    lightgbm, other = train_lightgbm(X, Y), train_xgboost(X, Y)
    indented = json.dumps(dict(reversed(json.loads(saved(other)).items())), indent=4).encode()
    for booster, data, name in [
        (lightgbm, saved(lightgbm), "MODEL.TXT"),
        (lightgbm, saved(lightgbm), "lightgbm.model"),
        (other, indented, "model.txt"),
    ]:
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n")
        assert_same(OnnxRegressor(tmp_path / name).predict(X), predictions(booster, X))


@pytest.mark.slow
@both
def test_a_large_file_is_pickled_cached_and_written_as_onnx(train, tmp_path):
    path, booster = tmp_path / "saved", train(X, Y, rounds=150)
    path.write_bytes(saved(booster))
    expected, ours = predictions(booster, X), OnnxTransformer(path, cache=tmp_path / "cache").fit(X)
    written = compress(path, tmp_path / "model.onnx", weights="float16")
    assert_same(OnnxRegressor(written).predict(X), expected)
    pickled = pickle.dumps(ours)
    for _ in range(2):
        assert_same(ours.transform(X), expected)
    path.unlink()
    assert_same(pickle.loads(pickled).set_params(cache=None).transform(X), expected)


@pytest.mark.slow
@both
def test_a_file_that_would_break_the_limit_is_refused_with_one_that_works(train):
    booster = train(*customers(2000), rounds=250, max_depth=7, **_many_leaves(train))
    with pytest.raises(MemoryLimitError, match="to convert") as caught:
        regressed(booster, X, memory_limit="24MiB")
    limit = str(caught.value).partition("memory_limit='")[2].partition("'")[0]
    assert_same(regressed(booster, X, memory_limit=limit), predictions(booster, X))


def _many_leaves(train):
    return {"num_leaves": 100} if train is train_lightgbm else {"eta": 0.02}


def test_describe_lists_the_features_with_their_types():
    info = describe(saved(train_lightgbm(X, Y)))
    assert {name: str(kind.dtype) for name, kind in info.inputs.items()} == {
        "net_income": "float64",
        "city": "object",
        "age": "float64",
        "shop": "int64",
        "score": "float64",
    }
    assert (info.metadata["producer"], list(info.outputs)) == ("LightGBM", ["prediction"])
