import functools
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.validation import check_is_fitted, validate_data

from onnxtransform import CastError, ExecutionError, OnnxRegressor, OnnxTransformer, to_onnx
from tests.export.expressions import EXACT, ROUNDED
from tests.export.feature_code import check_code, exported, feeds, orders, side_by_side
from tests.export.sources import assert_near, fitted, lgbm
from tests.helpers import plain_ort

X, HARD = orders(), orders(300, 1, hard=True)
TRAINING = orders(400, 2)
SIGNAL = TRAINING.a + TRAINING.n % 5 + TRAINING.when.dt.hour % 7 + (TRAINING.plan == "pro")
QUICK = ("comparisons", "moves")


@pytest.mark.parametrize(
    "topic",
    [each if each in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in EXACT],
)
def test_an_expression_gives_the_very_bits_of_pandas_and_numpy(topic):
    check_code(side_by_side(*EXACT[topic]), X, HARD)


@pytest.mark.slow
@pytest.mark.parametrize("topic", ["nulls", "texts", "rows", "dates"])
def test_the_export_does_not_depend_on_the_nulls_or_the_type_of_text_in_x(topic):
    check_code(
        side_by_side(*EXACT[topic]), orders(40, 3, hard=True, text=object), orders(text=object)
    )


@pytest.mark.slow
def test_functions_that_onnx_runtime_rounds_agree_to_twelve_digits():
    check_code(side_by_side(*ROUNDED), X, HARD, rtol=1e-12)


def ratio(X, top, bottom="b"):
    return pd.concat([X[top], X[top] / X[bottom]], axis=1)


def written_in_place(X):
    import pandas

    out = pandas.DataFrame()
    if isinstance(X, pd.DataFrame) and hasattr(X, "columns") and len(X) > 0:
        X = X.copy()
    X.loc[X.a < 0, "a"] = 0
    X.loc[X.flag, "b"] = X.loc[X.flag, "b"] * 2
    X.loc[X.n > 3, "size"] = "large"
    X.loc[X.k == 1, ["a", "b"]] = np.nan
    X["n"] += 1
    X.fillna({"b": -1}, inplace=True)
    X.insert(0, "twice", X.pop("k") * 2)
    del X["city"]
    try:
        X = X.drop(columns="absent")
    except KeyError:
        print("no such column")
    for name in X.select_dtypes(exclude="datetime").columns:
        out[f"new_{name}"] = X[name]
    return out


def through_views(X):
    X = np.array(X, dtype=float)
    first = X[:, 0]
    first *= 2
    X[:, 1] += first
    X[np.isnan(X)] = 0
    X[X[:, 2] > 1, 2] = 1
    out = np.zeros((X.shape[0], 2), dtype=np.float32)
    out[:, 1] = X[:, 0]
    X[:, 2] = np.divide(X[:, 0], X[:, 2], out=np.zeros_like(first), where=X[:, 2] != 0)
    return np.concatenate([X, out, first.reshape(len(X), 1)], axis=1)


def test_writes_into_a_frame_are_followed():
    check_code(written_in_place, X, HARD)


def test_a_write_into_an_array_shows_in_its_views():
    check_code(through_views, *(each[["a", "b", "f"]].to_numpy() for each in (X, HARD)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(ratio, kw_args={"top": "a"}),
        FunctionTransformer(functools.partial(ratio, top="b", bottom="a")),
        FunctionTransformer(lambda X: X[:, :1] * X[:, 1:], validate=True),
        FunctionTransformer(np.clip, kw_args={"a_min": 0, "a_max": 2}),
        FunctionTransformer(pd.DataFrame.abs),
        FunctionTransformer(lambda X: X.values + 1, feature_names_out="one-to-one").set_output(
            transform="pandas"
        ),
    ],
)
def test_the_options_of_a_function_transformer_are_followed(step):
    check_code(step, X[["a", "b"]], TRAINING[["a", "b"]])


class Centered(TransformerMixin, BaseEstimator):
    def __init__(self, columns=("a", "b")):
        self.columns = columns

    def fit(self, X, y=None):
        self.means_ = X[list(self.columns)].mean()
        return self

    @staticmethod
    def _joined(*tables):
        return pd.concat(tables, axis=1)

    @property
    def _names(self):
        return list(self.columns)

    def transform(self, X):
        check_is_fitted(self)
        self.seen_columns_ = list(X.columns)
        return self._joined(X[self._names].fillna(self.means_) - self.means_, X[["city"]])

    def get_feature_names_out(self, names=None):
        return np.array([*self.columns, "city"], object)


class WithShares(Centered):
    def fit(self, X, y=None):
        self.shares_ = {"city": X.city.value_counts(normalize=True)}
        return super().fit(X)

    def transform(self, X):
        X = super().transform(X)
        return X.assign(city=X.city.map(self.shares_["city"]).fillna(0))


class Winsorizer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.ends_ = np.percentile(validate_data(self, X), [10, 90], axis=0)
        return self

    def transform(self, X):
        return np.clip(validate_data(self, X, reset=False), *self.ends_)


class HoldsOthers(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.scaler_ = StandardScaler().fit(X[["b", "n"]])
        self.encoders_ = {"plan": LabelEncoder().fit(X.plan)}
        self.table_ = X.groupby("city", as_index=False).agg(b=("b", "mean"), rows=("n", "size"))[1:]
        return self

    def transform(self, X):
        X = X.drop(columns=["when", "until"])
        X[["b", "n"]] = self.scaler_.transform(X[["b", "n"]])
        for name, encoder in self.encoders_.items():
            X[name] = encoder.transform(X[name])
        return X.merge(self.table_, on="city", how="left")[[*list(X)[2:], "b_x", "b_y", "rows"]]


@pytest.mark.slow
def test_a_custom_transformer_may_hold_fitted_steps_and_tables():
    ours = check_code(HoldsOthers(), X, TRAINING.assign(city=TRAINING.city.mask(TRAINING.flag)))
    with pytest.raises(ExecutionError, match="plan"):
        ours.transform(X.assign(plan="new"))


def test_a_custom_transformer_is_traced_with_what_it_learned():
    check_code(WithShares().set_output(transform="pandas"), X, HARD)


@pytest.mark.slow
def test_a_row_that_a_custom_transformer_refuses_gets_no_answer():
    ours = check_code(Winsorizer(), X[["a", "b"]], TRAINING[["a", "b"]])
    with pytest.raises((CastError, ExecutionError)):
        ours.transform(pd.DataFrame({"a": [np.inf], "b": [1.0]}))


@pytest.mark.slow
def test_a_trace_changes_neither_pandas_nor_the_globals_of_the_code():
    seen, before = [], pd.concat

    def watch(frame, event, argument):
        if frame.f_code is ratio.__code__:
            seen.append((pd.concat, ratio.__globals__["pd"]))

    sys.setprofile(watch)
    try:
        exported(functools.partial(ratio, top="a"), X[["a", "b"]])
    finally:
        sys.setprofile(None)
    assert set(seen) == {(before, sys.modules["pandas"])}


def features(X):
    hour = X.when.dt.hour
    return X.assign(
        hour=np.sin(2 * np.pi * hour / 24),
        phase=np.cos(2 * np.pi * X.n / 24),
        age=(X.until - X.when).dt.days,
        size=np.log1p(X.b),
        order=np.log(X.a.clip(lower=0)).replace(-np.inf, np.nan) * 2,
        filled=np.log1p(X.a).fillna(1),
        share=X.a / X.b,
        band=pd.cut(X.a, [-np.inf, 0, 3, np.inf], labels=["low", "middle", "high"]),
        plan=X.plan.astype("category"),
    ).drop(columns=["when", "until", "city", "a", "b", "n"])


def check_predictions(source, *tables):
    proto = to_onnx(fitted(source, TRAINING, SIGNAL), X)
    for table in tables:
        expected = source.predict(table)
        assert_near(OnnxRegressor(proto).predict(table), expected)
        assert_near(plain_ort(proto, feeds(proto, table))[0], expected)
    return {node.op_type for node in proto.graph.node}


@pytest.mark.slow
def test_trees_behind_feature_code_reach_the_same_leaves_without_its_rounded_functions():
    source = make_pipeline(FunctionTransformer(features), lgbm("Regressor"))
    assert not check_predictions(source, TRAINING, HARD) & {"Sin", "Cos", "Log"}


@pytest.mark.slow
def test_encoders_and_vectorizers_take_the_columns_of_feature_code():
    def groups(X):
        band = pd.cut(X.n, [-99, 0, 9, 99], labels=["low", "middle", "high"])
        return pd.DataFrame({"band": band, "day": X.when.dt.dayofweek, "big": X.b > 3})

    words = FunctionTransformer(lambda X: X.city.fillna("") + " " + X.plan.fillna(""))
    columns = make_column_transformer(
        (
            make_pipeline(FunctionTransformer(groups), OneHotEncoder(handle_unknown="ignore")),
            ["n", "when", "b"],
        ),
        (make_pipeline(words, CountVectorizer()), ["city", "plan"]),
        (FunctionTransformer(lambda s: (s % 3).to_frame()), "k"),
    )
    check_predictions(make_pipeline(columns, Ridge()), TRAINING, HARD)


@pytest.mark.slow
def test_the_inverse_function_of_a_target_is_traced():
    model = TransformedTargetRegressor(
        Ridge(), func=lambda y: np.log10(y + 50), inverse_func=lambda y: 10**y - 50
    )
    check_predictions(make_pipeline(FunctionTransformer(lambda X: X[["a", "n"]]), model), TRAINING)


@pytest.mark.slow
def test_a_null_that_the_code_makes_is_refused_as_the_next_step_refuses_it():
    code = FunctionTransformer(lambda X: X[["a", "b"]].replace(999, np.nan))
    source = make_pipeline(code, GradientBoostingRegressor(n_estimators=2)).fit(TRAINING, SIGNAL)
    with pytest.raises(ExecutionError):
        OnnxRegressor(to_onnx(source, X)).predict(X.assign(a=999.0))


@pytest.mark.slow
def test_columns_that_no_tensor_holds_pass_through():
    frame = TRAINING.assign(odd=[{"a": 1j}] * len(TRAINING))
    first = FunctionTransformer(lambda X: X.assign(c=X.a * X.b))
    picks = make_column_transformer((StandardScaler(), ["c", "n"]))
    source = make_pipeline(first, picks, DecisionTreeRegressor(max_depth=3)).fit(frame, SIGNAL)
    assert_near(OnnxRegressor(to_onnx(source, frame)).predict(frame), source.predict(frame))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "cells"),
    [
        (lambda X: X.k * 1000, {"k": np.int32(2**22)}),
        (lambda X: X.n * X.n, {"n": 2**32}),
        (lambda X: X.n % 7, {"n": 2**53 + 1}),
        (lambda X: X.n // 2, {"n": 2.5}),
        (lambda X: X.n // X.k, {"k": np.int32(0)}),
        (lambda X: X.a.astype(int) > 0, {"a": np.nan}),
        (lambda X: (X.a / X.b).astype(int), {"b": 0.0}),
        (lambda X: X.city.str.lower() == "évry", {"city": "Évry"}),
        (lambda X: X.city.str.strip(), {"city": "Oslo\t"}),
        (lambda X: X.city.str.len(), {"city": "x" * 1024}),
        (lambda X: X.plan.replace({"basic": 0, "plus": 1, "pro": 2}), {"plan": "new"}),
    ],
)
def test_a_row_on_which_the_graph_would_differ_gets_no_answer(code, cells):
    _, proto = exported(side_by_side(code), X)
    with pytest.raises((CastError, ExecutionError)):
        OnnxTransformer(proto).transform(X[:1].assign(**cells))
