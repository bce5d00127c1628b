"""How each booster reads its input and orders its classes. conformance/ has the whole lists."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from onnxtransform import CastError, ModelError, OnnxClassifier, to_onnx
from tests.export.sources import assert_near, cat, fitted, lgbm, xgb

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 4, (200, 2)).astype(float)
Y = ((X[:, 0] > 1) ^ (RANDOM.random(200) < 0.1)).astype(int)
WORDS = np.array(["a", "b", "c", "d"])[X[:, 0].astype(int)]


def exported(source, table):
    """From the first row alone, and compared on all."""
    ours = OnnxClassifier(to_onnx(source, table[:1])).fit(table[:1])
    assert_near(ours.predict_proba(table), source.predict_proba(table))
    assert ours.predict(table).tolist() == np.ravel(source.predict(table)).tolist()
    return ours


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_lightgbm_reads_a_timestamp_behind_a_float32_column_as_a_double(library):
    table = library({"share": X[:, 1].astype("f"), "time": 1.7e9 + X[:, 0]})
    exported(fitted(lgbm(), table, Y), table)


def test_lightgbm_rounds_an_array_of_integers_to_float32():
    rows = 2**24 + X.astype(int)
    exported(fitted(lgbm(), rows * 1.0, X[:, 0] % 2), rows)


def test_the_margin_of_a_lightgbm_forest_is_the_sum_of_its_trees():
    forest = lgbm(boosting_type="rf", subsample=0.5, subsample_freq=1)
    if not hasattr(forest, "decision_function"):
        pytest.skip("this LightGBM gives no margins")
    source = FixedThresholdClassifier(forest, threshold=9, response_method="decision_function")
    assert 0 < exported(fitted(source, X, Y), X).predict(X).mean() < 1


def test_xgboost_tells_a_stored_zero_from_an_absent_cell():
    rows = scipy.sparse.csr_matrix(X)
    rows.data[rows.data == 3] = 0
    exported(fitted(xgb(), rows, Y), rows)


def test_a_stored_zero_that_cannot_be_marked_is_an_error():
    rows = scipy.sparse.csr_matrix(X + 1)
    ours = exported(fitted(make_pipeline(MaxAbsScaler(), xgb()), rows, Y), rows)
    rows.data[7] = 0
    with pytest.raises(CastError, match=r"Column 1 stores a zero in row 3"):
        ours.predict(rows)


def test_xgboost_takes_the_zero_of_an_imputer_as_stored():
    rows = scipy.sparse.csr_matrix(np.where(X == 3, np.nan, X))
    source = make_pipeline(SimpleImputer(strategy="constant", fill_value=0), xgb())
    exported(fitted(source, rows, Y), rows)


def test_xgboost_with_a_missing_category_by_position_is_refused():
    frame = pd.DataFrame({"word": pd.Categorical(WORDS)})
    with pytest.raises(ModelError, match=r"missing=0.*column 'word'.*\nHint: train with missing"):
        to_onnx(fitted(xgb(missing=0), frame, Y), frame[:1])


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ([0, 1], {"class_weights": {1: 3, 0: 1}}, [1, 0]),
        (["9", "10"], {}, ["9", "10"]),
        (["a", "c"], {"class_names": ["c", "b", "a"], "loss_function": "MultiClass"}, [*"cba"]),
    ],
)
def test_catboost_classes_keep_their_order(labels, options, classes):
    source = fitted(cat(**options), X, np.array(labels)[Y])
    assert exported(source, X).classes_.tolist() == classes


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_a_catboost_threshold_that_gives_every_row_one_class(threshold):
    (source := fitted(cat(), X, Y)).set_probability_threshold(threshold)
    assert set(exported(source, X).predict(X)) == {1 - threshold}


def test_catboost_on_a_polars_enum():
    frame = pl.DataFrame({"word": pl.Series(WORDS, dtype=pl.Enum([*"dcba"]))})
    exported(fitted(cat(cat_features=["word"], one_hot_max_size=9), frame, Y), frame)


@pytest.mark.parametrize("make", [lgbm, xgb])
def test_an_unknown_parameter_is_refused_until_it_is_unset(make):
    source = fitted(make(novel=1), X, Y)
    with pytest.raises(ModelError, match=r"novel=1.*\nHint: .*set_params\(novel=None\)"):
        to_onnx(source, X)
    exported(source.set_params(novel=None), X)


def test_lightgbm_predictions_that_stop_early_are_refused():
    with pytest.raises(ModelError, match="pred_early_stop=True"):
        to_onnx(fitted(lgbm(pred_early_stop=True), X, Y), X)
