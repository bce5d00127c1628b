"""A table whose types are not those of X gets the source's value, or an error with the fix."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PowerTransformer,
    StandardScaler,
)

from onnxtransform import CastError, OnnxClassifier, OnnxRegressor, accelerate, to_onnx
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, NONE_TEXT
from tests.export.sources import fitted, lgbm, xgb

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.normal(5, 1, 200).round(1), "b": RANDOM.normal(3, 1, 200).round(1)})
Y = X.a * X.b
OTHER = {"float32": "float64", "float64": "float32"}


def forest():
    return RandomForestRegressor(3, max_depth=5, random_state=0)


def exported(steps, table, y=Y):
    source = fitted(make_pipeline(*steps), table, y)
    return source, OnnxRegressor(to_onnx(source, table)).fit(table)


@pytest.mark.parametrize("width", OTHER)
@pytest.mark.parametrize(
    "last",
    [
        lambda: [xgb("Regressor")],
        pytest.param(lambda: [HistGradientBoostingRegressor(max_iter=5)], marks=pytest.mark.slow),
        pytest.param(lambda: [KBinsDiscretizer(), LinearRegression()], marks=pytest.mark.slow),
    ],
)
def test_another_width_is_refused_where_a_scaler_comes_before_thresholds(width, last):
    own, other = X.astype(width), X.astype(OTHER[width])
    source, ours = exported([StandardScaler(), *last()], own)
    for table in other, other.to_numpy(), pl.from_pandas(other), pd.concat([other] * 9):
        with pytest.raises(CastError, match=rf"(?s)in row 0.*astype\('{width}'\)"):
            ours.predict(table)
    converted = other.astype(width)
    np.testing.assert_allclose(ours.predict(converted), source.predict(converted), 1e-5)
    rows = other.to_dict("records")  # whose numbers have no width, and take that of X
    np.testing.assert_allclose(ours.predict(rows), source.predict(converted), 1e-5)
    np.testing.assert_allclose(ours.predict(rows[0]), source.predict(converted[:1]), 1e-5)


@pytest.mark.slow
def test_integers_and_lists_of_floats_count_as_doubles():
    _, narrow = exported([StandardScaler(), xgb("Regressor")], X.astype("float32"))
    source, wide = exported([StandardScaler(), xgb("Regressor")], X)
    for table in X.astype(int), [[5.0, 3.0]]:
        with pytest.raises(CastError, match="float32"):
            narrow.predict(table)
    np.testing.assert_allclose(wide.predict(X.astype(int)), source.predict(X.astype(int)), 1e-6)
    np.testing.assert_allclose(wide.predict(X.iloc[0].to_dict()), source.predict(X[:1]), 1e-6)


@pytest.mark.parametrize("width", OTHER)
@pytest.mark.parametrize(
    "steps",
    [
        lambda: [xgb("Regressor")],
        lambda: [SimpleImputer(), forest()],
        lambda: [MinMaxScaler(clip=True), LinearRegression()],
        lambda: [PowerTransformer(), LinearRegression()],
    ],
)
@pytest.mark.slow
def test_another_width_is_taken_where_it_changes_only_roundings(width, steps):
    source, ours = exported(steps(), X.astype(width))
    other = X.astype(OTHER[width])
    np.testing.assert_allclose(ours.predict(other), source.predict(other), 1e-5, 1e-5 * Y.median())


@pytest.mark.slow
def test_float32_goes_into_a_scaler_and_a_logistic_regression_of_float64():
    source = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y > 15)
    narrow = X.astype("float32")
    for ours in OnnxClassifier(to_onnx(source, X)), accelerate(source, X):
        np.testing.assert_allclose(
            ours.predict_proba(narrow), source.predict_proba(narrow), atol=1e-5
        )


@pytest.mark.slow
def test_lightgbm_takes_any_number_that_the_width_of_x_holds():
    narrow = X.astype("float32")
    source, ours = exported([SimpleImputer(), lgbm("Regressor")], X)
    np.testing.assert_allclose(ours.predict(narrow), source.predict(narrow), 1e-6)
    source, ours = exported([lgbm("Regressor")], narrow)
    np.testing.assert_allclose(ours.predict(narrow.astype(float)), source.predict(narrow), 1e-6)
    with pytest.raises(CastError, match="X of float64"):
        ours.predict(X)


TEXTS = pd.DataFrame({"c": ["a", "b", np.nan] * 20})
WITH_NA = [
    TEXTS.astype("string"),
    TEXTS.astype(pd.ArrowDtype(pa.string())),
    TEXTS.astype("string").astype(object),
    TEXTS.astype("string").astype("category"),
]


@pytest.mark.parametrize("last", [LinearRegression, forest])
def test_pd_na_is_an_unseen_category_to_an_encoder(last):
    source, ours = exported([OneHotEncoder(handle_unknown="ignore"), last()], TEXTS, [0, 1, 5] * 20)
    assert source.predict(WITH_NA[0])[2] != source.predict(TEXTS)[2]
    for table in TEXTS, *WITH_NA:
        for rows in table[2:3], pd.concat([table] * 9):
            np.testing.assert_allclose(ours.predict(rows), source.predict(rows), atol=1e-6)


@pytest.mark.slow
def test_pd_na_is_a_null_to_lightgbm():
    source, ours = exported([lgbm("Regressor")], TEXTS.astype("category"), [0, 1, 5] * 20)
    np.testing.assert_allclose(ours.predict(WITH_NA[3]), source.predict(WITH_NA[3]), 1e-6)


@pytest.mark.slow
def test_pd_na_that_an_imputer_refuses_gets_no_answer():
    steps = [SimpleImputer(strategy="most_frequent"), OrdinalEncoder(), forest()]
    source, ours = exported(steps, TEXTS, [0, 1, 5] * 20)
    with pytest.raises(TypeError):
        source.predict(WITH_NA[0])
    for table in WITH_NA:
        with pytest.raises(CastError, match=r"Column 'c' has pd\.NA in row 2"):
            ours.predict(table)
        np.testing.assert_allclose(ours.predict(table[:2]), source.predict(TEXTS[:2]), atol=1e-6)


@pytest.mark.parametrize("last", [LinearRegression, forest])
@pytest.mark.slow
def test_a_text_that_equals_a_marker_is_not_taken_for_a_null(last):
    _, ours = exported([OneHotEncoder(handle_unknown="ignore"), last()], TEXTS, [0, 1, 5] * 20)
    for marker, count in (MISSING_TEXT, 1), (MISSING_TEXT, 400), (NONE_TEXT, 400):
        table = pd.DataFrame({"c": ["a", None if count > 1 else "b"] * count + [marker]})
        for each in table, table.astype(object), table.astype("category"), pl.from_pandas(table):
            with pytest.raises(CastError, match="mark a null") as caught:
                ours.predict(each)
            assert (caught.value.column, caught.value.row) == ("c", 2 * count)


@pytest.mark.parametrize("first", [SimpleImputer, lambda: OneHotEncoder(handle_unknown="ignore")])
@pytest.mark.slow
def test_an_integer_that_equals_a_marker_is_not_taken_for_a_null(first):
    source, ours = exported([first(), LinearRegression()], X.astype(int))
    table = pd.DataFrame({"a": [np.nan, 5, MISSING_INTEGER], "b": 3})
    np.testing.assert_allclose(ours.predict(table[:2]), source.predict(table[:2]), 1e-6)
    for each, row in (table, 2), (table.astype("Int64"), 2), ({"a": MISSING_INTEGER, "b": 3}, 0):
        with pytest.raises(CastError, match="mark a null") as caught:
            ours.predict(each)
        assert (caught.value.column, caught.value.row) == ("a", row)


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [StandardScaler(), LinearRegression()],
        pytest.param(lambda: [lgbm("Regressor")], marks=pytest.mark.slow),
        pytest.param(lambda: [xgb("Regressor")], marks=pytest.mark.slow),
        pytest.param(lambda: [forest()], marks=pytest.mark.slow),
    ],
)
def test_a_column_of_integers_in_x_takes_fractions(steps):
    source, ours = exported(steps(), X.astype(int))
    np.testing.assert_allclose(ours.predict(X), source.predict(X), 1e-6)


@pytest.mark.slow
def test_a_column_of_integers_still_refuses_a_null_that_its_source_refuses():
    _, ours = exported([StandardScaler(), LinearRegression()], X.astype(int))
    for table in X.mask(X.a > 6), {"a": None, "b": 3}:
        with pytest.raises(CastError, match="Column 'a' has a null"):
            ours.predict(table)


@pytest.mark.slow
def test_an_export_of_an_earlier_release_takes_what_it_took():
    source = make_pipeline(OneHotEncoder(), LinearRegression()).fit(TEXTS, [0, 1, 5] * 20)
    proto, markers = (
        to_onnx(source, TEXTS),
        {"nan": MISSING_TEXT, "none": NONE_TEXT, "null": MISSING_TEXT},
    )
    proto.metadata_props[0].value = json.dumps({"missing": {"c": markers}, "limits": {}})
    np.testing.assert_allclose(OnnxRegressor(proto).predict(WITH_NA[0][:3]), [0, 1, 5], atol=1e-6)


@pytest.mark.slow
def test_pd_na_among_numbers_is_a_null_only_in_the_types_of_pandas():
    table = pd.DataFrame({"n": [1, 2, np.nan] * 20})
    steps = [OneHotEncoder(handle_unknown="ignore"), LinearRegression()]
    (source, ours), nullable = exported(steps, table, [0, 1, 5] * 20), table.astype("Int64")
    np.testing.assert_allclose(ours.predict(nullable), source.predict(nullable), atol=1e-6)
    assert source.predict(nullable.astype(object))[2] != source.predict(nullable)[2]
    with pytest.raises(CastError, match=r"pd\.NA in row 2"):
        ours.predict(nullable.astype(object))


@pytest.mark.slow
def test_a_threshold_that_float32_rounds_takes_only_the_width_of_x():
    narrow = X.astype("float32")
    source, ours = exported([Binarizer(threshold=5.3), LinearRegression()], narrow)
    assert np.abs(source.predict(narrow) - source.predict(narrow.astype(float))).max() > 1
    with pytest.raises(CastError, match="float32"):
        ours.predict(narrow.astype(float))
    source, ours = exported([Binarizer(threshold=5.0), LinearRegression()], X)
    np.testing.assert_allclose(ours.predict(narrow), source.predict(narrow), 1e-6)
