"""to_onnx finds its own faults, and says where they are. Sources are changed here to give it some."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from onnxtransform import ModelError, OnnxClassifier, OnnxRegressor, accelerate, to_onnx
from tests.export import sources as s

FRAME, SIGNAL = s.churn()
COMPLETE, Y = FRAME.dropna(), s.target(SIGNAL, "two")


@pytest.fixture
def source():
    numbers = make_pipeline(SimpleImputer(), p.StandardScaler())
    encoder = p.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = make_column_transformer((numbers, s.FLOATS), (encoder, s.TEXTS))
    return s.fitted(make_pipeline(columns, s.lgbm()), FRAME, Y)


def change(monkeypatch, step, before=lambda X: X, after=lambda X: X, methods=("transform",)):
    for name in methods:
        own = getattr(step, name)
        monkeypatch.setattr(step, name, lambda X, own=own, **more: after(own(before(X), **more)))


def test_a_difference_on_x_names_the_first_step(source, monkeypatch):
    change(monkeypatch, source[0].transformers_[0][1][1], after=lambda X: -X)
    with pytest.raises(
        ModelError,
        match=r"differs is StandardScaler \(columntransformer__pipeline__standardscaler\)\.\nHint: .*keep",
    ):
        to_onnx(source, FRAME)


def test_one_row_deep_in_x_is_found(source, monkeypatch):
    odd = FRAME.income[390]
    change(
        monkeypatch,
        source[0].transformers_[0][1][0],
        lambda X: X.replace(odd, 1e9 if odd < 2e4 else 0),
    )
    with pytest.raises(ModelError, match=r"in 1 of the first 400 rows.*row 390.*SimpleImputer"):
        to_onnx(source, FRAME)


@pytest.mark.parametrize("rows", [1, 300])
def test_a_null_that_x_does_not_have(source, monkeypatch, rows):
    change(monkeypatch, source[0].transformers_[0][1][0], lambda X: X.fillna({"spend": 500}))
    with pytest.raises(ModelError, match=r"agrees .* on X, but .* is SimpleImputer"):
        to_onnx(source, COMPLETE[:rows])


def test_an_unseen_category(source, monkeypatch):
    change(monkeypatch, source[0].transformers_[1][1], after=lambda X: np.where(X < 0, 99, X))
    with pytest.raises(ModelError, match=r"not seen in fit in column.* is OrdinalEncoder"):
        to_onnx(source, FRAME[:1])


def test_a_threshold_that_no_row_of_x_is_near(source, monkeypatch):
    methods = "predict", "predict_proba"
    change(monkeypatch, source[1], lambda X: X.astype(np.float32), methods=methods)
    with pytest.raises(ModelError, match=r"on the thresholds.* is LGBMClassifier"):
        to_onnx(source, FRAME[:1])


def test_a_lambda_that_cannot_be_traced_is_named_and_can_stay_in_front():
    days = p.FunctionTransformer(lambda X: X.assign(since=X.since.rank()))
    columns = make_column_transformer((SimpleImputer(), ["since", "income"]))
    source = s.fitted(make_pipeline(days, columns, s.lgbm()), FRAME, Y)
    with pytest.raises(
        ModelError,
        match=r"step FunctionTransformer \(functiontransformer\): .*X.since.rank\(\).*\nHint: .*accelerate",
    ):
        to_onnx(source, FRAME)
    fast = make_pipeline(days, OnnxClassifier(to_onnx(source[1:], days.transform(FRAME))))
    assert fast.fit(FRAME).predict(FRAME).tolist() == source.predict(FRAME).tolist()


POSITIVE = np.random.default_rng(0).uniform(1, 2, (40, 3))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (np.abs, "flipped signs"),
        (lambda X: X + ~np.any(X, axis=1, keepdims=True), "(zeros|0 in all columns)"),
        (lambda X: np.minimum(X, 1e3), "in column 'x0'"),
        (lambda X: np.nan_to_num(X, nan=0, posinf=np.inf), "nan in column"),
    ],
)
@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist, pl.DataFrame])
def test_a_fault_on_numbers_that_one_row_does_not_show(monkeypatch, fault, reason, convert):
    scaler = p.MaxAbsScaler().fit(POSITIVE)
    change(monkeypatch, scaler, lambda X: fault(np.asarray(X, float)))
    reason = reason.replace("x0", "column_0") if convert is pl.DataFrame else reason
    with pytest.raises(ModelError, match=f"on X, but .*{reason}.* is MaxAbsScaler"):
        to_onnx(scaler, convert(POSITIVE[:1]))


def test_a_fault_in_one_category_of_many(monkeypatch):
    frame = pd.DataFrame({"c": [f"c{number}" for number in range(900)]})
    encoder = p.OrdinalEncoder().fit(frame)
    change(monkeypatch, encoder, after=lambda X: np.where(X == 777, 0, X))
    with pytest.raises(ModelError, match="is OrdinalEncoder"):
        to_onnx(encoder, frame[:1])


@pytest.mark.parametrize("convert", [list, pd.Series])
@pytest.mark.parametrize(
    "fault",
    [
        lambda text: " ".join(dict.fromkeys(text.split(" "))),
        lambda text: text.replace("İ", "i"),
        lambda text: text.replace("\N{NO-BREAK SPACE}", "_"),
    ],
    ids=["repeats", "case", "spaces"],
)
def test_a_fault_on_texts_that_one_row_does_not_show(monkeypatch, fault, convert):
    counter = CountVectorizer().fit(["good food", "late parcel"])
    change(monkeypatch, counter, lambda texts: [*map(fault, texts)])
    with pytest.raises(ModelError, match=r"on X, but .* is CountVectorizer"):
        to_onnx(counter, convert(["good food"]))


def test_margins_that_differ_beside_equal_labels(monkeypatch):
    machine = LinearSVC().fit(POSITIVE, POSITIVE[:, 0] > 1.5)
    change(monkeypatch, machine, after=lambda X: X * 1.0001, methods=["decision_function"])
    with pytest.raises(ModelError, match="is LinearSVC"):
        to_onnx(machine, POSITIVE[:1])


def test_the_rounding_of_a_sum_in_float32_is_no_difference():
    rows = (POSITIVE * 3000).astype(np.float32)
    source = LinearRegression().fit(rows, rows[:, 0] - rows[:, 1])
    result = OnnxRegressor(to_onnx(source, rows[:1])).predict(rows)
    np.testing.assert_allclose(result, source.predict(rows), atol=8 * np.spacing(rows.max()))


def test_the_hint_for_a_step_inside_a_column_transformer_works():
    columns = make_column_transformer((NMF(1), ["score", "age"]), ("passthrough", ["income"]))
    pipeline = s.fitted(make_pipeline(columns, s.lgbm()), FRAME, Y)
    hint = r"accelerate\(estimator, X\), which keeps that step in Python"
    with pytest.raises(ModelError, match=rf"NMF \(columntransformer__nmf\).*\n.*{hint}"):
        to_onnx(pipeline, FRAME)
    fast = accelerate(pipeline, FRAME)
    assert [step.runs_in for step in fast.plan_.steps] == ["ONNX", "Python", "ONNX"]
    s.assert_near(fast.predict_proba(FRAME), pipeline.predict_proba(FRAME))
