"""Each setting of CatBoost's target statistics, with CatBoost as the judge."""

import numpy as np
import polars as pl
import pytest

from conformance.boosters import agrees
from onnxtransform import ModelError, to_onnx
from tests.export.sources import fitted, target
from tests.export.test_catboost_statistics import CODED, LATER, SIGNAL, TWO, X, statistics


def both(*described):
    return {"simple_ctr": [*described], "combinations_ctr": [*described]}


def judge(source, frame=X, later=LATER):
    agrees(source, frame, later, sizes=[None])


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize(
    "options",
    [
        both("Borders:TargetBorderCount=4"),
        both("Borders:CtrBorderCount=255:Prior=-2/1:Prior=0.3/1:Prior=7/1"),
        both("Buckets:TargetBorderCount=3"),
        both("BinarizedTargetMeanValue:TargetBorderCount=5"),
        both("Counter:Prior=0.5/1:Prior=0/1"),
        both("Borders", "Buckets", "Counter", "BinarizedTargetMeanValue"),
        {"per_feature_ctr": ["1:Buckets:Prior=0/1", "2:Buckets:Prior=3/1"]},
        {"ctr_target_border_count": 3},
        {"ctr_leaf_count_limit": 3},
        {"ctr_leaf_count_limit": 5, "store_all_simple_ctr": True},
        {"one_hot_max_size": 0},
        {"one_hot_max_size": 4},
        {"nan_mode": "Max", "depth": 8},
        {"grow_policy": "Depthwise"},
        {"grow_policy": "Lossguide"},
        {"boosting_type": "Ordered", "has_time": True},
        {"ignored_features": [1]},
    ],
    ids=str,
)
def test_each_setting(options, task):
    y = target(SIGNAL, "words") if task == "Classifier" else SIGNAL
    judge(fitted(statistics(task, iterations=12, **options), X, y))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_each_type_of_a_column_of_strings(dtype):
    frame, later = (each.astype({"shop": dtype}) for each in (X, LATER))
    judge(fitted(statistics(), frame, TWO), frame, later)


@pytest.mark.parametrize("dtype", ["i1", "Int64", object, "category"])
def test_each_type_of_a_column_of_integers(dtype):
    frame, later = (each.astype({"region": dtype}) for each in (X, LATER))
    judge(fitted(statistics(), frame, TWO), frame, later)


def test_polars_arrays_and_another_order_of_the_columns():
    source = fitted(statistics(), X, TWO)
    judge(source, pl.from_pandas(X), pl.from_pandas(LATER))
    judge(source, X[["price", "region", "shop", "member"]], LATER)
    source = fitted(statistics(cat_features=[0, 1]), codes := X[CODED[1:]].to_numpy(int), TWO)
    judge(source, codes, LATER[CODED[1:]].to_numpy(int))


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_a_model_that_was_loaded_from_a_file(form, tmp_path):
    (source := fitted(statistics(), X, TWO)).save_model(path := str(tmp_path / "model"), form)
    judge(type(source)().load_model(path, form))


def test_a_model_that_was_shrunk_or_trained_on():
    source = fitted(statistics(), X, TWO)
    judge(fitted(statistics(), X[:200], TWO[:200], init_model=source))
    source.shrink(9, 2)
    judge(source)


def test_counters_that_include_the_evaluation_set_need_its_categories():
    source = statistics(counter_calc_method="Full", use_best_model=False, **both("Counter"))
    fitted(source, X, TWO, eval_set=(LATER, TWO))
    judge(source, LATER, X)
    with pytest.raises(ModelError, match="that X does not have"):
        to_onnx(source, X)


def test_tables_that_catboost_does_not_save_are_refused():
    twice = statistics("Regressor", **both("Borders", "Borders:TargetBorderCount=3"))
    with pytest.raises(ModelError, match="two kinds of target statistics of the type Borders"):
        to_onnx(fitted(twice, X, SIGNAL), X)
    twice = statistics("Regressor", per_feature_ctr=["1:Borders:Prior=0/1,Borders:Prior=1/1"])
    with pytest.raises(ModelError, match="two kinds of target statistics of the type Borders"):
        to_onnx(fitted(twice, X, SIGNAL), X)
    several = statistics("Regressor", loss_function="MultiRMSE")
    with pytest.raises(ModelError, match="target statistics of several targets"):
        to_onnx(fitted(several, X, np.c_[SIGNAL, X.member]), X)
