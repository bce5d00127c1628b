"""to_onnx finds its own faults, and says where they are. Sources are changed here to give it some."""

import numpy as np
import pytest
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline

from onnxtransform import ModelError, OnnxClassifier, OnnxTransformWarning, to_onnx
from tests.estimators.export import sources as s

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
        match=r"differs is StandardScaler \(columntransformer__pipeline__standardscaler\)\.\nHint: keep",
    ):
        to_onnx(source, FRAME)


def test_one_row_deep_in_x_is_found(source, monkeypatch):
    odd = FRAME.income[390]
    change(
        monkeypatch,
        source[0].transformers_[0][1][0],
        lambda X: X.replace(odd, 1e9 if odd < 2e4 else 0),
    )
    with pytest.warns(
        OnnxTransformWarning, match=r"in 1 of the first 400 rows.*row 390.*SimpleImputer"
    ):
        to_onnx(source, FRAME)


def test_a_null_that_x_does_not_have(source, monkeypatch):
    change(monkeypatch, source[0].transformers_[0][1][0], lambda X: X.fillna({"spend": 500}))
    with pytest.warns(OnnxTransformWarning, match=r"nan in column 'spend'.* is SimpleImputer"):
        to_onnx(source, COMPLETE)


def test_an_unseen_category(source, monkeypatch):
    change(monkeypatch, source[0].transformers_[1][1], after=lambda X: np.where(X < 0, 99, X))
    with pytest.warns(OnnxTransformWarning, match=r"not seen in fit in column.* is OrdinalEncoder"):
        to_onnx(source, FRAME)


def test_a_threshold_that_no_row_of_x_is_near(source, monkeypatch):
    methods = "predict", "predict_proba"
    change(monkeypatch, source[1], lambda X: X.astype(np.float32), methods=methods)
    with pytest.warns(OnnxTransformWarning, match=r"on the thresholds.* is LGBMClassifier"):
        to_onnx(source, FRAME)


def test_a_lambda_is_named_and_can_stay_in_front():
    days = p.FunctionTransformer(lambda X: X.assign(since=X.since.dt.dayofyear))
    columns = make_column_transformer((SimpleImputer(), ["since", "income"]))
    source = s.fitted(make_pipeline(days, columns, s.lgbm()), FRAME, Y)
    with pytest.raises(
        ModelError,
        match=r"step FunctionTransformer \(functiontransformer\): .*<lambda>.*\nHint: .*in front of ours",
    ):
        to_onnx(source, FRAME)
    fast = make_pipeline(days, OnnxClassifier(to_onnx(source[1:], days.transform(FRAME))))
    assert fast.fit(FRAME).predict(FRAME).tolist() == source.predict(FRAME).tolist()


def test_a_step_that_skl2onnx_converts_to_an_invalid_model_is_named():
    source = make_pipeline(KNNImputer(), s.lgbm())
    with pytest.raises(ModelError, match=r"step KNNImputer \(knnimputer\)"):
        to_onnx(s.fitted(source, FRAME[s.FLOATS], Y), FRAME[s.FLOATS])
