"""A step in Python may give a later table something else than it gave X. That is never silent."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from onnxtransform import CastError, SchemaError, accelerate, configure
from onnxtransform._export.parts import our_steps
from tests.estimators.acceleration.answers import assert_same, assert_same_answers

X = pd.DataFrame({"size": np.arange(12.0), "city": ["Oslo", "Lima", "Pune"] * 4})
Y = X["size"] + 5 * (X.city == "Pune")


def with_branch(function, table=X, output="default"):
    parts = (FunctionTransformer(function), ["city"]), (StandardScaler(), ["size"])
    columns = make_column_transformer(*parts).set_output(transform=output)
    source = make_pipeline(columns, Ridge()).fit(table, Y.to_numpy())
    return source, accelerate(source, table)


@pytest.mark.parametrize("in_branch", [False, True])
def test_other_columns_from_a_python_step_are_an_error(in_branch):
    whole = make_pipeline(FunctionTransformer(pd.get_dummies), Ridge())
    fast = with_branch(pd.get_dummies)[1] if in_branch else accelerate(whole.fit(X, Y), X)
    for cities in (["Oslo", "Lima", "Kobe"] * 4, ["Oslo", "Lima", "Pune", "Rome"] * 3):
        with pytest.raises(SchemaError, match=r"result of .*functiontransformer has the columns"):
            fast.predict(X.assign(city=cities))


def test_a_row_keeps_the_categories_of_x():
    table = X.astype({"city": "category"})
    source, fast = with_branch(lambda d: d.city.cat.codes.to_frame(), table)
    for row in (X.iloc[2].to_dict(), pa.table(X[2:3].reset_index(drop=True))):
        assert_same(fast.predict(row), source.predict(table[2:3]))


def test_a_row_becomes_a_polars_frame_for_a_step_that_was_fitted_on_one():
    table = pl.from_pandas(X)
    source, fast = with_branch(lambda d: d.select(pl.col("city") == "Pune"), table)
    assert_same(fast.predict({"city": "Pune", "size": 2}), source.predict(table[2]))
    assert_same(fast.predict(X), source.predict(table))


def test_a_branch_that_the_source_aligns_by_index_may_not_move_its_rows():
    source, fast = with_branch(lambda d: d.sort_index().map(lambda t: ord(t[0])), output="pandas")
    assert_same_answers(fast, source, X)
    with pytest.raises(SchemaError, match="another index"):
        fast.predict(X[::-1])


def test_large_integers_of_a_branch_are_not_rounded():
    parts = (FunctionTransformer(lambda d: d.cumsum()), ["id"]), (OrdinalEncoder(dtype=int), ["n"])
    small = pd.DataFrame({"id": [1, 2, 3], "n": [4, 5, 6]})
    large, source = small.assign(id=[1, 2**60, 3]), make_column_transformer(*parts).fit(small)
    assert accelerate(source, large).transform(large).tolist() == source.transform(large).tolist()
    with pytest.raises(SchemaError, match="row 1 that a float64 cannot hold"):
        accelerate(source, small).transform(large)


def test_columns_without_names_of_text_keep_their_order():
    table = pd.DataFrame({1: X["size"], 0: Y})
    with pytest.raises(SchemaError, match="table has the columns 0, 1"):
        accelerate(Ridge().fit(table, Y), table).predict(table[[0, 1]])


def test_a_function_that_reads_all_columns_misses_none():
    source = make_pipeline(FunctionTransformer(lambda d: d.sum(axis=1).to_frame()), Ridge())
    fast = accelerate(source.fit(X[["size"]], Y), X[["size"]])
    with pytest.raises(SchemaError, match="table has the columns 'size', 'more'"):
        fast.predict(X[["size"]].assign(more=1.0))


class Remembering(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.last_ = None
        return self

    def transform(self, X):
        self.last_ = X.to_dict()
        return X[["size"]].rank()


def test_no_rows_get_into_a_step_that_stays():
    source = make_pipeline(Remembering(), Ridge()).fit(X, Y)
    source[0].last_ = None
    assert b"Pune" not in pickle.dumps(accelerate(source, X))


def test_a_clone_has_settings_of_its_own():
    fast = accelerate(Ridge().fit(X[["size"]], Y), X[["size"]])
    assert {step.threads for step in our_steps(configure(clone(fast), threads=1))} == {1}
    assert {step.threads for step in our_steps(fast)} == {None}


def test_scikit_learns_setting_for_the_output_is_followed():
    source, table = OrdinalEncoder().fit(X), X[::-1]
    fast = accelerate(source, table)
    with sklearn.config_context(transform_output="pandas"):
        assert_same(fast.transform(table), source.transform(table))


def test_another_float_width_does_not_reach_a_python_step_unnoticed():
    columns = make_column_transformer((OneHotEncoder(), ["city"]), (StandardScaler(), ["size"]))
    source = make_pipeline(columns, FunctionTransformer(np.cumsum, kw_args={"axis": 0}))
    fast = accelerate(source.fit(X), X)
    with pytest.raises(CastError, match=r"'size'.*float64"):
        fast.transform(X.astype({"size": "float32"}))


def test_a_first_row_that_lacks_a_key_is_not_filled_with_a_null():
    fast = with_branch(lambda d: d.rank().fillna(0))[1]
    with pytest.raises(SchemaError, match="lacks 'city' in row 0"):
        fast.predict([{"size": 1.0}, {"size": 2.0, "city": "Oslo"}])
