"""Columns are found by the names that the model knows, whatever came before."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    Input,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    SchemaError,
    to_onnx,
)
from onnxtransform._estimators.base import OnnxEstimator
from tests.helpers import assert_close, columns, identity, model, save

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "c"])
Y = np.where(X.a - 2 * X.c > 0, "yes", "no")
SOURCE = LogisticRegression().fit(X, Y)
EXPECTED = SOURCE.predict_proba(X)
SHUFFLED = X[["c", "a", "b"]]
DIFFERENCE = model("(float[N] a, float[N] b) => (y) { y = Sub(a, b) }")


@pytest.fixture(params=["frame", "array"], scope="module")
def export(request):
    return to_onnx(SOURCE, X if request.param == "frame" else X.to_numpy())


def test_no_call_of_an_unfitted_classifier_depends_on_an_earlier_one(export):
    fast = OnnxClassifier(export)
    assert list(fast.classes_) == ["no", "yes"]
    fast.predict(np.zeros((1, 3)))
    for data in (SHUFFLED, X.to_numpy(), SHUFFLED.assign(other=1), X.to_dict("records"), X):
        assert_close(fast.predict_proba(data), EXPECTED, 1e-6)
    assert set(fast.set_params(classes=["N", "Y"]).predict(X)) == {"N", "Y"}
    assert not hasattr(pickle.loads(pickle.dumps(fast)), "n_features_in_")


def test_an_unfitted_predictor_opens_an_export_once_for_like_calls(export, monkeypatch):
    fits, fit = [], OnnxEstimator._fit
    monkeypatch.setattr(OnnxEstimator, "_fit", lambda *given: fits.append(1) or fit(*given))
    fast = OnnxClassifier(export)
    assert [fast.predict(X[row : row + 1])[0] for row in range(3)] == [*SOURCE.predict(X[:3])]
    assert len(fits) == 1


@pytest.mark.parametrize("change", ["in place", "overwritten", "renamed"])
def test_an_unfitted_predictor_takes_the_model_as_it_is_now(tmp_path, change):
    first, second = (to_onnx(LinearRegression().fit(X, X[name]), X) for name in "ab")
    path = save(first, tmp_path / "m.onnx")
    fast = OnnxRegressor(first if change == "in place" else path)
    assert_close(fast.predict(X), X.a, 1e-6)
    if change == "in place":
        first.CopyFrom(second)
    elif change == "overwritten":
        save(second, path)
    else:
        os.replace(save(second, tmp_path / "new.onnx"), path)
    assert_close(fast.predict(X), X.b, 1e-6)


@pytest.mark.parametrize("fitted_on", [X, SHUFFLED, X.to_numpy()])
def test_a_frame_binds_by_the_names_of_the_source(export, fitted_on):
    fast = OnnxClassifier(export).fit(fitted_on)
    for data in (X, SHUFFLED, SHUFFLED.assign(other=1)):
        assert_close(fast.predict_proba(data), EXPECTED, 1e-6)
    with pytest.raises(SchemaError, match="lacks 'b'"):
        fast.predict(SHUFFLED.rename(columns={"b": "d"}))


def test_a_matrix_is_not_fed_against_the_names_of_its_source():
    export = to_onnx(SOURCE, X.to_numpy())
    with pytest.raises(SchemaError, match="lacks 'b', which the exported estimator"):
        OnnxClassifier(export).fit(X.rename(columns={"b": "d"}))
    with pytest.raises(SchemaError, match="column 'c' where the exported estimator had 'a'"):
        OnnxClassifier(export, inputs=["c", "a", "b"]).fit(X)
    renamed = X.set_axis(["p", "q", "r"], axis=1)
    fast = OnnxClassifier(export, inputs=["p", "q", "r"]).fit(renamed)
    assert_close(fast.predict_proba(renamed), EXPECTED, 1e-6)
    assert_close(OnnxClassifier(export).predict_proba(pd.DataFrame(X.to_numpy())), EXPECTED, 1e-6)


def test_the_inputs_of_any_model_bind_a_table_after_a_fit_on_an_array(table):
    step = OnnxTransformer(DIFFERENCE).fit(np.zeros((1, 2)))
    assert columns(step.transform(table({"B": [1], "a": [5]}))) == {"y": [4]}
    assert columns(step.transform(table({"p": [1], "q": [5]}))) == {"y": [-4]}
    with pytest.raises(SchemaError, match="'b' in other places"):
        step.transform(table({"b": [1], "q": [5]}))


def test_an_array_may_have_the_columns_that_the_source_drops():
    source = make_pipeline(make_column_transformer(("passthrough", ["b", "c"])), LinearRegression())
    fast = OnnxRegressor(to_onnx(source.fit(X, X.c), X))
    assert_close(fast.predict(X.to_numpy()), X.c, 1e-6)


@pytest.mark.parametrize("fitted_on", [None, X, X.to_numpy()])
def test_a_series_that_has_the_columns_is_one_row(export, fitted_on):
    fast = OnnxClassifier(export) if fitted_on is None else OnnxClassifier(export).fit(fitted_on)
    assert_close(fast.predict_proba(SHUFFLED.assign(note="text").iloc[7]), EXPECTED[7:8], 1e-6)


def test_a_series_stays_a_column_for_a_model_of_one_column():
    frame = pd.DataFrame({"id": ["x", "y"], "x": [1, 2]}, index=["x", "id"])
    step = OnnxTransformer(identity("float[N]")).fit(frame)
    assert step.transform(frame.x).y.tolist() == [1, 2]
    assert step.transform(frame.reset_index(drop=True).iloc[1]).y.to_dict() == {1: 2}


@pytest.mark.parametrize("second", [{"a": 1, "bb": 2}, {"a": 1}, {"b": 2}, {}])
@pytest.mark.parametrize("handle_missing", ["error", "propagate"])
def test_a_dict_that_lacks_a_key_is_an_error_beside_others_as_it_is_alone(second, handle_missing):
    first = {"a": 1, "b": 2}
    step = OnnxTransformer(DIFFERENCE, handle_missing=handle_missing)
    for each in (step, OnnxTransformer(identity("float[N,2]"), inputs=Input(["a", "b"], fill=0))):
        for fit in (lambda step: step, lambda step: step.fit([first])):
            with pytest.raises(SchemaError, match=r"lacks '[ab]' in row 1") as raised:
                fit(each).transform([first, second])
            assert raised.value.row == 1
            assert raised.value.column not in second
        with pytest.raises(SchemaError):
            each.transform([second])


def test_none_is_a_null_and_a_key_that_is_not_used_may_be_absent():
    rows = [{"a": 3, "b": 2, "note": "x"}, {"b": None, "a": 1}]
    np.testing.assert_equal(OnnxTransformer(DIFFERENCE).fit_transform(rows), [[1], [np.nan]])


def test_another_column_in_the_place_of_one_that_the_model_names_is_not_fed():
    proto = model("(float[N] age, float[N] income) => (y) { y = Sub(age, income) }")
    step = OnnxTransformer(proto).fit(np.ones((1, 2)))
    with pytest.raises(SchemaError, match="lacks 'income'"):
        step.transform(pd.DataFrame({"age": [1.0], "zip": [2.0]}))
