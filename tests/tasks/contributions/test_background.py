"""Covers and means from a table, for our exports and for the files of other converters."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skl2onnx
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm, convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from onnxtransform import (
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformError,
    SchemaError,
    to_onnx,
)
from tests.export.explained import assert_explains, exported, of_lightgbm, of_linear, of_xgboost
from tests.helpers import assert_close
from tests.tasks.contributions.cases import (
    AMOUNT,
    NUMBERS,
    OTHERS,
    PEOPLE,
    THREE,
    TWO,
    boosted,
    of_tree,
    without_record,
)

TREE = DecisionTreeRegressor(max_depth=5, random_state=0).fit(NUMBERS, AMOUNT)
X, ROWS = NUMBERS.to_numpy(), OTHERS.to_numpy()
MATRIX = [("X", FloatTensorType([None, 3]))]
KINDS = {
    "pandas": lambda frame: frame[["c", "a", "b"]].assign(id="x"),
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "records": lambda frame: frame.to_dict("records"),
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "reader": lambda frame: pa.table(frame).to_reader(7),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_background_of_any_kind_replaces_the_files_covers(kind):
    assert not np.ravel(TREE.decision_path(OTHERS).sum(axis=0)).all()
    model, expected = exported(TREE, NUMBERS), of_tree(TREE, NUMBERS, OTHERS)
    assert_explains(model, NUMBERS, expected, background=KINDS[kind](OTHERS))
    assert_explains(model, NUMBERS, of_tree(TREE, NUMBERS))


def test_a_background_that_was_changed_in_place_is_read_again():
    model, background = exported(TREE, NUMBERS), OTHERS.copy()
    model.contributions(NUMBERS, background=background)
    background.iloc[:30, 0] = -1
    assert_explains(model, NUMBERS, of_tree(TREE, NUMBERS, background), background=background)


def test_a_linear_model_without_means_asks_for_them():
    source = Ridge().fit(X, AMOUNT)
    model = exported(source, X)
    with pytest.raises(SchemaError, match=r"(?s)means of its features.*background=X_train"):
        model.contributions(X)
    assert_explains(model, X, of_linear(source.predict, X, ROWS), background=ROWS)


def test_a_bad_background_is_named_and_spoils_nothing():
    model, spoilt = OnnxClassifier(boosted()[0]).fit(PEOPLE), PEOPLE.copy()
    spoilt.loc[150, "city"] = "Rome"
    for background, words in [
        (PEOPLE[:0], "background has no rows"),
        (PEOPLE[["age", "spend"]], r"(?s)background.*'city'"),
        (spoilt, "150 of the background"),
        (pa.table(spoilt).to_reader(40), "150 of the background"),
        ("train.csv", "background"),
        (5, "background"),
    ]:
        with pytest.raises(OnnxTransformError, match=words):
            model.contributions(PEOPLE, background=background)
    assert_explains(model, PEOPLE, boosted()[2], background=PEOPLE)


def test_rows_that_propagate_their_nulls_are_left_out_of_the_means():
    source, holed = Ridge().fit(X, AMOUNT), np.vstack([[[np.nan, 50, 50]], ROWS]).astype("f")
    model = exported(source, X).set_params(handle_missing="propagate")
    assert_explains(model, X, of_linear(source.predict, X, ROWS), background=holed)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_older_export_needs_a_background(classes):
    proto, _, expected = boosted(classes)
    model = OnnxClassifier(without_record(proto)).fit(PEOPLE)
    with pytest.raises(SchemaError, match=r"(?s)need a background.*to_onnx"):
        model.contributions(PEOPLE)
    assert_explains(model, PEOPLE, expected, background=PEOPLE)


@pytest.mark.parametrize("y", [TWO, THREE])
def test_an_older_export_of_a_linear_model(y):
    source = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    model = OnnxClassifier(without_record(to_onnx(source, X))).fit(X)
    assert_explains(model, X, of_linear(source.decision_function, X, ROWS), background=ROWS)


def test_an_older_export_whose_softmax_is_spelled_out():
    """The first trees have equal Hessians, so their covers are in proportion to their rows."""
    y = AMOUNT[:198].argsort().argsort() // 66
    source = XGBClassifier(n_estimators=1, max_depth=3, n_jobs=1).fit(X[:198], y)
    model = OnnxClassifier(without_record(to_onnx(source, X))).fit(X)
    assert_explains(model, X, of_xgboost(source, X), background=X[:198])


def test_an_older_export_that_hides_which_features_are_one_to_catboost_is_refused():
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    source = CatBoostClassifier(iterations=10, cat_features=["city"], **options)
    proto = without_record(
        to_onnx(source.fit(PEOPLE, PEOPLE.age + (PEOPLE.city == "Oslo") > 0), PEOPLE)
    )
    with pytest.raises(ModelError, match="export of an earlier release"):
        OnnxClassifier(proto).contributions(PEOPLE, background=PEOPLE)


def test_the_covers_of_1_that_skl2onnx_writes_are_not_taken_as_real():
    source = RandomForestRegressor(3, max_depth=4, random_state=0).fit(X, AMOUNT)
    model = OnnxRegressor(skl2onnx.to_onnx(source, X)).fit(X)
    with pytest.raises(SchemaError, match="need a background"):
        model.contributions(X)
    expected = np.mean([of_tree(each, X, ROWS) for each in source.estimators_], axis=0)
    assert_explains(model, X, expected, background=ROWS)


@pytest.mark.parametrize("y", [TWO, THREE])
def test_a_forest_from_skl2onnx(y):
    source = RandomForestClassifier(3, max_depth=4, random_state=0).fit(X, y)
    expected = np.mean([of_tree(each, X, ROWS) for each in source.estimators_], axis=0)
    assert_explains(
        OnnxClassifier(skl2onnx.to_onnx(source, X)).fit(X), X, expected, background=ROWS
    )


@pytest.mark.parametrize("y", [TWO, THREE])
def test_gradient_boosting_from_skl2onnx(y):
    source = GradientBoostingClassifier(n_estimators=3, random_state=0).fit(X, y)
    values = [np.hstack([of_tree(each, X, ROWS) for each in own]) for own in source.estimators_]
    expected = 0.1 * np.sum(values, axis=0)
    expected[..., -1] = source.decision_function(X).reshape(200, -1) - expected[..., :-1].sum(
        axis=2
    )
    assert_explains(
        OnnxClassifier(skl2onnx.to_onnx(source, X)).fit(X), X, expected, background=ROWS
    )


@pytest.mark.parametrize("y", [TWO, THREE])
def test_a_linear_pipeline_from_skl2onnx_adds_up_its_one_hot_columns(y):
    people = PEOPLE.astype({"age": "f", "spend": "f"})
    steps = (OneHotEncoder(), ["city"]), (StandardScaler(), ["age", "spend"])
    source = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(people, y)
    features = source[0].transform(people)
    own = of_linear(source[-1].decision_function, features, features[:50])
    expected = np.stack([own[..., 3], own[..., :3].sum(axis=2), own[..., 4], own[..., 5]], axis=2)
    model = OnnxClassifier(skl2onnx.to_onnx(source, people[:1])).fit(people)
    assert_explains(model, people, expected, background=people[:50])


@pytest.mark.parametrize("y", [TWO, THREE])
def test_lightgbm_from_onnxmltools(y):
    source = LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1).fit(X, y)
    model = OnnxClassifier(convert_lightgbm(source, initial_types=MATRIX)).fit(X)
    expected = of_lightgbm(source, X)
    assert_explains(model, X, expected, background=X)
    chosen = source.predict_proba(X).argmax(axis=1) if y is THREE else 0
    for rows in (X, X[:3]):
        found = model.contributions(rows, background=X)
        assert_close(found, expected[np.arange(200), chosen][: len(rows)], 1e-5)


def test_xgboost_from_onnxmltools():
    source = XGBRegressor(n_estimators=4, max_depth=3, n_jobs=1).fit(X, AMOUNT)
    model = OnnxRegressor(convert_xgboost(source, initial_types=MATRIX)).fit(pd.DataFrame(X))
    assert_explains(model, X, of_xgboost(source, X), background=X)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (KNeighborsClassifier(), "no sum of trees"),
        (make_pipeline(PolynomialFeatures(), RandomForestClassifier(2)), "several columns"),
    ],
)
def test_a_foreign_file_that_is_no_sum_over_columns_is_refused(source, words):
    proto = skl2onnx.to_onnx(source.fit(X, TWO), X)
    with pytest.raises(ModelError, match=f"no exact contributions.*{words}"):
        OnnxClassifier(proto).contributions(X, background=X)
