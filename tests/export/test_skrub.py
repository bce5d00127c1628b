"""skrub's steps export with the values that skrub gives, from pandas and from Polars."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from onnxtransform import (
    CastError,
    ExecutionError,
    ModelError,
    OnnxRegressor,
    OnnxTransformer,
    to_onnx,
)
from tests.export.skrub_tables import NULL_STRINGS, assert_agrees, assert_same_bits, staff
from tests.export.sources import fitted, lgbm, xgb

skrub = pytest.importorskip("skrub")
slow = pytest.mark.slow


def tables(columns=None, text="str"):
    (X, y), (later, _) = staff(text=text), staff(seed=1, later=True, text=text)
    return (X[columns], y, later[columns]) if columns else (X, y, later)


def small_boosting():
    return HistGradientBoostingRegressor(max_iter=8, min_samples_leaf=4)


@pytest.mark.parametrize(
    "text", ["str", *(pytest.param(t, marks=slow) for t in ("object", "polars"))]
)
def test_null_strings_and_blank_ones_are_nulls_but_not_among_categories(text):
    X, _, later = tables(["city", "shift", "team"], text)
    assert_same_bits(skrub.TableVectorizer().fit(X), X, later)


@slow
@pytest.mark.parametrize("text", ["str", "polars"])
def test_the_default_vectorizer_gives_the_very_bits_of_skrub(text):
    X, _, later = tables(text=text)
    assert_same_bits(skrub.TableVectorizer().fit(X), X, later)


@slow
@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (small_boosting(), ["city", "team", "title", "hired"]),
        (RandomForestRegressor(4, random_state=0), ["city", "income"]),
        (lgbm("Regressor"), ["city", "shift", "bonus"]),
        (LogisticRegression(), ["city", "income", "remote", "hired"]),
    ],
    ids=["boosting", "forest", "lightgbm", "linear"],
)
def test_a_tabular_pipeline_predicts_as_in_skrub(model, columns):
    X, y, later = tables(columns)
    y = y > np.median(y) if hasattr(model, "predict_proba") else y
    assert_agrees(fitted(skrub.tabular_pipeline(model), X, y), X, later)


@slow
@pytest.mark.parametrize("model", [lgbm("Regressor"), xgb("Regressor")], ids=["lgbm", "xgb"])
def test_a_booster_takes_its_native_categories_from_to_categorical(model):
    X, y, _ = tables(["city", "team", "age"])
    X = X.assign(city=X.city.mask(X.index < 12, "Oslo"))
    vectorizer = skrub.TableVectorizer(low_cardinality=skrub.ToCategorical())
    later = X.assign(city=X.city.mask(X.age < 30, " \t"))
    assert_agrees(fitted(make_pipeline(vectorizer, model), X, y), X, later)


@pytest.mark.parametrize("text", ["str", pytest.param("object", marks=slow)])
def test_the_native_trees_read_cleaned_strings_themselves(text):
    X, y, later = tables(["city", "income"], text)
    pipeline = fitted(make_pipeline(skrub.TableVectorizer(), lgbm("Regressor")), X, y)
    ours = OnnxRegressor(to_onnx(pipeline, X)).fit(X)
    assert later.city.isin(NULL_STRINGS[-3:]).any()
    np.testing.assert_allclose(ours.predict(later), pipeline.predict(later), 1e-6)
    assert "native Trees" in str(ours.plan_)
    assert "for each distinct value" not in str(ours.plan_)  # as ONNX Runtime would find blanks


@pytest.mark.parametrize("library", [pd, pytest.param(pl, marks=slow)])
def test_strings_are_read_as_numbers_and_any_other_is_nan(library):
    random = np.random.default_rng(0)
    numbers = random.normal(size=300) * 10.0 ** random.integers(-12, 20, 300)
    texts = [*map(str, numbers), *(f"{each:.2f}" for each in numbers[np.abs(numbers) < 1e8])]
    texts += ["16777217", "8388608.5", "-inf", "Infinity", "1e99", "1-2", "ten", "N/A", None, "1e"]
    X = library.DataFrame({"amount": ["1", "2.5"]})
    assert_same_bits(skrub.TableVectorizer().fit(X), X, library.DataFrame({"amount": texts}))


def test_a_string_whose_float32_depends_on_the_parser_fails_on_its_row():
    X = pd.DataFrame({"amount": ["1", "2.5"]})
    ours = OnnxTransformer(to_onnx(skrub.TableVectorizer().fit(X), X)).fit(X)
    with pytest.raises(ExecutionError, match=r"(?s)row 1.*amount|amount.*row 1"):
        ours.transform(pd.DataFrame({"amount": ["1", "16777217.000000000000000001"]}))


@slow
@pytest.mark.parametrize("values", [[1, 2, -30], [1.0, 2.0, np.nan], [True, False, True]])
def test_categories_that_are_no_strings_are_spelled_as_in_pandas(values):
    X = pd.DataFrame({"grade": pd.Series(values * 3, dtype="category")})
    later = X.assign(grade=X.grade.mask(X.index == 1))
    proto = to_onnx(vectorizer := skrub.TableVectorizer().fit(X), X)
    found = OnnxTransformer(proto).fit(X).transform(later)
    np.testing.assert_array_equal(found, vectorizer.transform(later))


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=slow)])
def test_squashing_follows_skrub_in_constant_and_rare_columns_and_at_the_extremes(dtype):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=60), random.random(60) < 0.1, np.full(60, 3)].astype(dtype)
    most = np.finfo(dtype).max
    later = np.repeat([[np.inf, -np.inf, np.nan, most, -1e25, 0, 1]], 3, 0).T.astype(dtype)
    scaler = skrub.SquashingScaler().fit(X)
    ours = OnnxTransformer(to_onnx(scaler, X)).fit(X)
    with np.errstate(all="ignore"):
        for table in (X, later):
            np.testing.assert_array_equal(ours.transform(table), scaler.transform(table))


@slow
def test_columns_are_chosen_and_transformed_by_name():
    X, y, later = tables(["income", "age", "city", "shift", "hired"])
    pipeline = make_pipeline(
        skrub.DropCols("hired"),
        skrub.Cleaner(),
        skrub.ApplyToCols(StandardScaler(), "age", keep_original=True),
        skrub.ApplyToCols(skrub.ToCategorical(), allow_reject=True),
        skrub.SelectCols(~skrub.selectors.glob("shi*")),
        small_boosting(),
    )
    assert_agrees(fitted(pipeline, X, y), X, later)


@slow
def test_specific_transformers_get_their_columns_uncleaned():
    X, y, later = tables(["city", "shift", "age", "income"])
    specific = [(TargetEncoder(), ["city"]), ("drop", ["income"]), (PCA(1), ["age"])]
    assert_agrees(fitted(skrub.TableVectorizer(specific_transformers=specific), X, y), X, later)


def test_a_number_that_float32_makes_infinite_is_refused_where_the_source_refuses_it():
    X, y, _ = tables(["income", "age"])
    pipeline = fitted(skrub.tabular_pipeline(LogisticRegression()), X, y > np.median(y))[:-1]
    ours, later = OnnxTransformer(to_onnx(pipeline, X)).fit(X), X.assign(income=1e39)
    with pytest.raises(ValueError, match="infinity"), np.errstate(over="ignore"):
        pipeline.transform(later)
    with pytest.raises(CastError, match="income"):
        ours.transform(later)


def test_a_strict_encoder_refuses_an_unseen_string_but_takes_a_blank_one():
    X = pd.DataFrame({"city": ["Oslo", "N/A", "Lima"]})
    vectorizer = skrub.TableVectorizer(low_cardinality=OneHotEncoder(sparse_output=False)).fit(X)
    ours, blank = OnnxTransformer(to_onnx(vectorizer, X)).fit(X), X.assign(city=" \t\t ")
    np.testing.assert_array_equal(ours.transform(blank), vectorizer.transform(blank))
    with pytest.raises(ExecutionError, match="city"):
        ours.transform(X.assign(city="Bari"))


def test_an_encoder_that_cannot_be_exact_is_refused_with_its_column():
    X, y, _ = tables(["title", "age"])
    vectorizer = skrub.TableVectorizer(high_cardinality=skrub.MinHashEncoder(n_components=2))
    with pytest.raises(ModelError, match=r"MinHashEncoder \(tablevectorizer__title__"):
        to_onnx(fitted(make_pipeline(vectorizer, lgbm("Regressor")), X, y), X)


@slow
def test_accelerate_keeps_only_that_column_in_python():
    from onnxtransform import accelerate

    X, y, later = tables(["title", "city", "age"])
    vectorizer = skrub.TableVectorizer(high_cardinality=skrub.MinHashEncoder(n_components=2))
    pipeline = fitted(make_pipeline(vectorizer, lgbm("Regressor")), X, y)
    stored = pickle.dumps(accelerate(pipeline, X))
    assert b"MinHashEncoder" in stored
    assert b"sklearn.preprocessing._encoders" not in stored
    np.testing.assert_allclose(pickle.loads(stored).predict(later), pipeline.predict(later), 1e-6)
