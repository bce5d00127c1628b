import datetime
import inspect
import random
import time
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import ModelError, to_onnx
from tests.export.feature_code import exported, orders

X = orders(12)
GENERATOR, START, CALLS = np.random.default_rng(0), pd.Timestamp("2020-01-01"), []

LINES = [
    (lambda X: X.a - X.a.mean(), "other rows"),
    (lambda X: X.a / np.max(X.a), "other rows"),
    (lambda X: X.a.fillna(X.a.median()), "other rows"),
    (lambda X: X.a / len(X), "number of rows"),
    (lambda X: X.a * (X.shape[0] > 5), "number of rows"),
    (lambda X: X.a.rank(), "other rows"),
    (lambda X: X.a.shift(), "other rows"),
    (lambda X: X.groupby("plan").a.transform("mean"), "other rows"),
    (lambda X: X.plan.astype("category").cat.codes, "other rows"),
    (lambda X: pd.get_dummies(X.plan), "other rows"),
    (lambda X: pd.qcut(X.a, 2, labels=False), "other rows"),
    (lambda X: pd.cut(X.a, 3, labels=False), "other rows"),
    (lambda X: X.a.isin(X.b), "other rows"),
    (lambda X: X.iloc[:10_000, :2], "picks rows"),
    (lambda X: X.a.values[::-1], "picks rows"),
    (lambda X: X.a + pd.Series(X.b.values), "index"),
    (lambda X: X.a * X.index, "index"),
    (lambda X: X.a.apply(abs), "single values"),
    (lambda X: X.a.map(abs), "each value"),
    (lambda X: np.array([2 * each for each in X.a]), "loops"),
    (lambda X: np.float64(X.a), "values"),
    (lambda X: X.city.str.title(), "str.title"),
    (lambda X: X.a.fillna(0, limit=1), "limit"),
    (lambda X: X.a.astype(str), "as text"),
    (lambda X: X.city.str.contains("^O"), "pattern"),
    (lambda X: X.n.astype("Int64") > 1, "Int64"),
    (lambda X: np.sin(X.a) > 0.5, "last bit"),
    (lambda X: (np.log(X.b) + X.a).round(1), "last bit"),
    (lambda X: (pd.Timestamp.now() - X.when).dt.days, "clock"),
    (lambda X: (pd.to_datetime("today") - X.when).dt.days, "clock"),
    (lambda X: datetime.datetime.now().year - X.n, "clock"),
    (lambda X: date.today().year - X.n, "clock"),
    (lambda X: START.today().year - X.n, "clock"),
    (lambda X: X.when < "now", "clock"),
    (lambda X: X.a + time.time() // 1e9, "clock"),
    (lambda X: X.a + np.random.rand(), "random"),
    (lambda X: X.a + GENERATOR.normal(), "random"),
    (lambda X: X.a + random.random(), "random"),
]


def refusal(code, table=X):
    with pytest.raises(ModelError) as caught:
        exported(code, table)
    return str(caught.value)


@pytest.mark.parametrize(("code", "reason"), LINES)
def test_what_cannot_be_traced_names_its_line(code, reason):
    (text,), number = inspect.getsourcelines(code)
    before, place, after = refusal(code).partition(f"{__file__}, line {number}, `{text.strip()}`")
    assert place, before
    assert reason in after


def test_a_branch_on_values_names_its_line_in_a_helper():
    def helper(column):
        if column.isna().to_frame().any(axis=1).values:
            return column.fillna(0)
        return column

    assert "`if column.isna()" in refusal(lambda X: helper(X.a).to_frame(), X[:1])


def test_the_code_cannot_catch_the_end_of_its_trace():
    def forgiving(X):
        try:
            return X[["a"]] / X.a.max()
        except BaseException:
            return X[["a"]]

    assert '`return X[["a"]] / X.a.max()`' in refusal(forgiving)


def test_an_error_that_depends_on_the_values_cannot_be_caught():
    def numbers_if_possible(X):
        try:
            return X[["plan"]].astype(float)
        except ValueError:
            return X[["plan"]]

    assert "for some rows" in refusal(numbers_if_possible)


class Counting(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.calls_ = 0
        return self

    def transform(self, X):
        self.calls_ += 1
        return X[["a"]] * self.calls_


def test_code_that_keeps_state_is_refused():
    def logs(X):
        CALLS.append("called")
        return X[["a"]]

    assert "`self.calls_ += 1`" in refusal(Counting())
    assert "changes state" in refusal(logs)


def test_a_trace_leaves_the_users_objects_as_they_are():
    class Remembers(Counting):
        def transform(self, X):
            self.last_ = X
            CALLS.append(X)
            return X[["a"]]

    step = Remembers()
    refusal(step)
    assert {type(each) for each in (step.last_, *CALLS)} <= {pd.DataFrame, str}


def test_a_rounded_result_that_trees_would_split_on_is_refused():
    code = FunctionTransformer(lambda X: (np.log(X.b) - X.a).to_frame())
    source = make_pipeline(code, DecisionTreeRegressor()).fit(X, X.a)
    with pytest.raises(ModelError, match=r"np\.log\(X\.b\) - X\.a.*last bit"):
        to_onnx(source, X)


def test_a_change_of_the_input_that_other_branches_see_is_refused():
    def doubles(X):
        X["a"] = X.a * 2
        return X

    union = make_union(FunctionTransformer(doubles), FunctionTransformer(lambda X: X + 1))
    assert "FeatureUnion" in refusal(union, X[["a"]])


def test_polars_code_is_refused_by_name():
    step = FunctionTransformer(lambda X: X.with_columns(pl.col("a") * 2))
    frame = pl.DataFrame({"a": [1.0, 2.0]})
    with pytest.raises(ModelError, match="Polars"):
        to_onnx(step.fit(frame), frame)
