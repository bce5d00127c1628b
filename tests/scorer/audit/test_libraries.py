"""The native categories of boosters, their saved files, and other libraries' encoders."""

import importlib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline

from onnxtransform import OnnxClassifier, to_onnx
from tests.scorer.audit.tables import SEEN, SPOILT, TRAIN, Y, counts

pytestmark = pytest.mark.slow
CATEGORICAL = {"city": "category", "size": "category"}
UNSURE = (1, None, None)


def made(path, **parameters):
    module, name = path.rsplit(".", 1)
    pytest.importorskip(module.partition(".")[0])
    return getattr(importlib.import_module(module), name)(**parameters)


def lightgbm():
    return made(
        "lightgbm.LGBMClassifier", n_estimators=3, min_data_per_group=2, verbose=-1, n_jobs=1
    )


def xgboost(**parameters):
    return made(
        "xgboost.XGBClassifier", n_estimators=3, enable_categorical=True, n_jobs=1, **parameters
    )


def export_and_file(source, X, folder):
    is_lightgbm = hasattr(source, "booster_")
    path = folder / ("model.txt" if is_lightgbm else "model.json")
    (source.booster_ if is_lightgbm else source).save_model(path)
    return OnnxClassifier(to_onnx(source, X)), OnnxClassifier(path)


@pytest.mark.parametrize("make", [lightgbm, xgboost])
def test_a_booster_knows_the_categories_of_its_frame(make, tmp_path):
    X = TRAIN.astype(CATEGORICAL)
    source = make().fit(X, Y)
    if make is xgboost and not hasattr(source.get_booster(), "get_categories"):
        pytest.skip("XGBoost keeps its categories since 3.1")
    if make is xgboost:  # before 3.4, its file has only ASCII intact
        X["city"] = X["city"].cat.rename_categories(lambda name: name.replace("ø", "o"))
        source.fit(X, Y)
    spoilt = SPOILT.assign(city=SPOILT["city"].str.replace("ø", "ø" if make is lightgbm else "o"))
    for step in export_and_file(source, X, tmp_path):
        assert counts(step.audit(spoilt.astype(CATEGORICAL))) == SEEN


def test_lightgbm_knows_the_codes_of_a_matrix(tmp_path):
    X = TRAIN[["size", "age"]].to_numpy()
    source = lightgbm().fit(X, Y, categorical_feature=[0])
    # It drops a fraction, and takes a negative number as missing.
    spoilt = np.array([[10.5, 1], [-3, 1], [11, 1], [np.nan, 1], [0, 1], [11, 1]])
    for step in export_and_file(source, X, tmp_path):
        assert counts(step.audit(spoilt)) == {0: (1, 3, [11, 0]), 1: (0, 0, [])}


def test_an_export_has_no_count_where_lightgbm_dropped_a_code_of_its_table():
    X = TRAIN[["size", "age"]].to_numpy()
    X[0, 0] = 99
    step = OnnxClassifier(to_onnx(lightgbm().fit(X, Y, categorical_feature=[0]), X))
    assert counts(step.audit(X))[0] == (0, None, None)
    assert counts(step.audit(X[1:]))[0] == (0, 0, [])


def test_xgboost_keeps_no_list_of_the_codes_of_a_matrix(tmp_path):
    X = TRAIN[["size", "age"]].to_numpy()
    for step in export_and_file(xgboost(feature_types=["c", "q"]).fit(X, Y), X, tmp_path):
        assert counts(step.audit(X)) == {0: (0, None, None), 1: (0, 0, [])}


@pytest.mark.parametrize(
    "one_hot, rows, expected",
    [(2, 120, SEEN["city"]), (2, 60, SEEN["city"]), (9, 120, SEEN["city"]), (9, 60, UNSURE)],
)
def test_catboost_knows_what_its_statistics_or_its_training_data_show(one_hot, rows, expected):
    source = made(
        "catboost.CatBoostClassifier",
        iterations=8,
        depth=2,
        cat_features=["city", "size"],
        one_hot_max_size=one_hot,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    ).fit(TRAIN, Y)
    X = TRAIN[:rows].copy()
    if rows < len(TRAIN):
        X.loc[0, "city"] = "oslo"  # which X has, but training had not
    assert counts(OnnxClassifier(to_onnx(source, X)).audit(SPOILT))["city"] == expected


@pytest.mark.parametrize(
    "path, parameters, expected",
    [
        ("category_encoders.TargetEncoder", {}, SEEN["city"]),
        ("category_encoders.CountEncoder", {"min_group_size": 30}, SEEN["city"]),
        ("category_encoders.BinaryEncoder", {"handle_unknown": "error"}, SEEN["city"]),
        ("feature_engine.encoding.OneHotEncoder", {}, SEEN["city"]),
        ("feature_engine.encoding.OneHotEncoder", {"drop_last": True}, UNSURE),
        ("skrub.TableVectorizer", {}, SEEN["city"]),
    ],
)
def test_the_encoders_of_other_libraries(path, parameters, expected):
    source = make_pipeline(made(path, **parameters), LogisticRegression()).fit(TRAIN, Y)
    assert counts(OnnxClassifier(to_onnx(source, TRAIN)).audit(SPOILT))["city"] == expected


def test_rare_labels_cannot_be_told_from_unknown_ones():
    rare = made("feature_engine.encoding.RareLabelEncoder", tol=0.2, n_categories=1)
    steps = rare, made("feature_engine.encoding.OrdinalEncoder"), LogisticRegression()
    step = OnnxClassifier(to_onnx(make_pipeline(*steps).fit(TRAIN, Y), TRAIN))
    assert counts(step.audit(SPOILT))["city"] == UNSURE
    assert counts(step.audit(TRAIN[:3]))["city"] == (0, 0, [])


def test_naive_bayes_knows_the_codes_up_to_the_greatest():
    X = np.array([[0], [2], [1], [2]])
    step = OnnxClassifier(to_onnx(CategoricalNB().fit(X, [0, 1, 0, 1]), X))
    assert counts(step.audit([[2], [3], [-1]])) == {0: (0, 2, [3, -1])}


def test_the_equality_splits_of_another_converter_have_no_list():
    tools = pytest.importorskip("onnxmltools")
    X, found = TRAIN[["size", "age"]].to_numpy("f"), []
    types = [("X", tools.convert.common.data_types.FloatTensorType([None, 2]))]
    for columns in ([0], []):
        source = lightgbm().fit(X, 1 * (X[:, 0] == 20), categorical_feature=columns)
        model = tools.convert_lightgbm(source, initial_types=types)
        found.append(OnnxClassifier(model).audit(X)["unknown"][0])
    assert found[0] is pd.NA and found[1] == 0
