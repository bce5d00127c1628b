"""Code whose trace could go another way than the code itself, on a value that no check tries."""

import collections
import dataclasses
import datetime
import decimal
import functools
import types

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from onnxtransform import CastError, ModelError, OnnxTransformer, accelerate, to_onnx
from tests.export.feature_code import START, assert_same, check_code, exported

pytestmark = pytest.mark.slow
X = pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [3.0, 5.0, 6.0]})
LATER = X.assign(a=[1.0, 777.0, 4.0])


@dataclasses.dataclass(frozen=True)
class Mode:
    name: str

    def __str__(self):
        return self.name


class Settings:
    def __getitem__(self, key):
        return None

    def __contains__(self, key):
        return key == "clean"


class Clock:
    @staticmethod
    def year():
        return datetime.date.today().year


def helper():
    pass


MODE, SAME_MODE, SETTINGS, CLOCK = Mode("clean"), Mode("clean"), Settings(), Clock()
SCALER, ZERO, FROZEN = StandardScaler(), decimal.Decimal(0), types.MappingProxyType({})
HELPERS, BY_CLASS = {helper}, {pd.DataFrame: True, Mode: True}
NOW, IN_UTC = pd.Timestamp.now, functools.partial(datetime.datetime.now, datetime.UTC)


def cleans_if(condition):
    return lambda X: X.replace(777.0, 0.0) if condition(X) else X


def succeeds(action):
    try:
        action()
    except Exception:
        return False
    return True


@pytest.mark.parametrize(
    "condition",
    [
        lambda X: type(X) is pd.DataFrame,
        lambda X: issubclass(type(X), pd.DataFrame) and type(MODE) is Mode,
        lambda X: type(X).__name__ == X.__class__.__name__ == "DataFrame",
        lambda X: isinstance(SCALER, StandardScaler),
        lambda X: isinstance(len(X), int),
        lambda X: hasattr(X, "__array_priority__") and not hasattr(X, "__float__"),
        lambda X: not callable(MODE) and not callable(SCALER),
        lambda X: MODE == SAME_MODE,
        lambda X: f"{MODE}" == str(MODE) == "clean",
        lambda X: not ZERO and not FROZEN,
        lambda X: "clean" in SETTINGS,
        lambda X: helper in HELPERS and BY_CLASS.get(Mode) and BY_CLASS.get(type(X)),
        lambda X: "x" in pd.concat([X], axis=1, keys=["x"]),
    ],
)
def test_a_branch_on_objects_goes_as_in_the_code_itself(condition):
    assert condition(X)
    check_code(cleans_if(condition), X, LATER)


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        (lambda X: X.__class__ is pd.DataFrame, "__class__"),
        (lambda X: isinstance(X.index, pd.Index), "index"),
        (lambda X: len(X) in {17, 18}, "number of rows"),
        (lambda X: succeeds(lambda: float(ZERO)), "Decimal"),
        (lambda X: succeeds(lambda: X.copy().insert(0, "c", 1, True)), "insert"),
        (lambda X: START.today().year > 2000, "clock"),
        (lambda X: NOW().year > 2000, "clock"),
        (lambda X: IN_UTC().year > 2000, "clock"),
        (lambda X: type(CLOCK).year() > 2000, "clock"),
    ],
)
def test_a_branch_that_a_trace_cannot_follow_is_refused(condition, reason):
    with pytest.raises(ModelError, match=reason):
        exported(cleans_if(condition), X)


def test_a_count_in_a_dict_with_defaults_is_state():
    calls = collections.defaultdict(int)

    def is_warm(X):
        calls["all"] += 1
        return calls["all"] > 10_000

    with pytest.raises(ModelError, match="changes state"):
        exported(cleans_if(is_warm), X)
    check_code(cleans_if(lambda X: calls[len(calls)] == 0), X, LATER)


def test_the_number_of_rows_is_no_key():
    with pytest.raises(ModelError, match="other rows"):
        exported(lambda X: (X.a - 0.125).isin([len(X)]).to_frame(), X)


def test_categories_do_not_outlast_their_type():
    def codes(X):
        bands = pd.cut(X.a, [-np.inf, 0, np.inf], labels=["low", "high"])
        return bands.astype(object).astype("category").cat.codes.to_frame()

    with pytest.raises(ModelError, match="depend on the other rows"):
        exported(codes, X)


def overwrites(X):
    X[X * 2 == 1554] = 0
    return X


class Wrapper(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.step_ = FunctionTransformer(overwrites).fit(X)
        return self

    def transform(self, X):
        return self.step_.transform(X)


@pytest.mark.parametrize(
    ("source", "table"),
    [
        (
            VotingRegressor(
                [("a", make_pipeline(FunctionTransformer(overwrites), Ridge())), ("b", Ridge())]
            ),
            X,
        ),
        (
            make_column_transformer(
                (FunctionTransformer(overwrites), slice(0, 1)), (StandardScaler(), [0])
            ),
            X.to_numpy(),
        ),
        (Wrapper(), X),
    ],
)
def test_a_change_of_the_input_that_others_see_is_refused(source, table):
    with pytest.raises(ModelError, match="changes its input"):
        to_onnx(source.fit(table.copy(), X.b), table.copy())


def test_a_change_of_the_input_that_nothing_else_sees_is_traced():
    source = make_column_transformer(
        (FunctionTransformer(overwrites), [0]), (StandardScaler(), [0])
    )
    check_code(source, X.to_numpy(copy=True), LATER.to_numpy(copy=True))


COUNTS = pd.DataFrame({"d": [3, 200, 250]})


def squared(X):
    return X * X


@pytest.mark.parametrize("dtype", ["int16", "uint8", "Int16"])
def test_integers_that_may_wrap_around_in_a_narrower_type_are_refused(dtype):
    step, proto = exported(squared, COUNTS)
    later, ours = COUNTS.astype(dtype), OnnxTransformer(proto).fit(COUNTS)
    assert step.transform(later).d.tolist() != step.transform(COUNTS).d.tolist()
    with pytest.raises(CastError, match=r"'d'(?s:.*)astype\('int64'\)"):
        ours.transform(later)


def test_an_accelerated_pipeline_refuses_narrower_integers_too():
    source = make_pipeline(FunctionTransformer(squared), Ridge()).fit(COUNTS, X.a)
    with pytest.raises(CastError, match="int64"):
        accelerate(source, COUNTS).predict(COUNTS.astype("int16"))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_a_type_that_holds_all_integers_of_x_is_taken(dtype):
    step, proto = exported(squared, COUNTS.astype("int32"))
    later = COUNTS.astype(dtype)
    assert_same(OnnxTransformer(proto).fit(later).transform(later), step.transform(later))


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint8", "uint32", "uint64", "Int16"])
def test_the_type_of_x_itself_is_taken(dtype):
    check_code(lambda X: X.astype(float) / 2, (COUNTS // 2).astype(dtype))
    check_code(lambda X: X / 2, (COUNTS // 2).to_numpy(dtype.lower()))
