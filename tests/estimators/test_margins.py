"""A classifier has ``decision_function`` beside ``predict_proba`` where its source has both."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    AdaBoostClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import ExecutionError, OnnxClassifier, to_onnx
from tests.helpers import assert_close, rows_of

slow = pytest.mark.slow
X = rows_of(90, 3).astype(float)
TARGETS = {2: (X[:, 0] + X[:, 1] > 0) * 1, 3: np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])}


def assert_same_margins(step, source, rows=X):
    expected, found = source.decision_function(rows), step.decision_function(rows)
    assert (found.shape, found.dtype) == (expected.shape, np.float64)
    assert_close(found, expected, 1e-6)


def lightgbm(**parameters):
    library = pytest.importorskip("lightgbm", "4.7")
    return library.LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1, **parameters)


@pytest.fixture(scope="module")
def linear():
    source = LogisticRegression().fit(X, TARGETS[2])
    return source, to_onnx(source, X)


@slow
@pytest.mark.parametrize("classes", TARGETS)
@pytest.mark.parametrize(
    "source",
    [
        GradientBoostingClassifier(n_estimators=4),
        HistGradientBoostingClassifier(max_iter=4),
        AdaBoostClassifier(n_estimators=4),
    ],
    ids=lambda source: type(source).__name__,
)
def test_the_margins_equal_those_of_the_source(source, classes):
    step = OnnxClassifier(to_onnx(source.fit(X, TARGETS[classes]), X)).fit(X)
    assert_same_margins(step, source)
    assert_close(step.predict_proba(X), source.predict_proba(X), 1e-6)


@slow
@pytest.mark.parametrize(
    "classes, parameters",
    [
        (2, {"sigmoid": 2.5}),
        (2, {"objective": "multiclass", "num_class": 2}),
        (2, {"boosting_type": "rf", "subsample": 0.8, "subsample_freq": 1}),
        (3, {}),
    ],
)
def test_lightgbm_gives_its_raw_scores_also_from_its_file(classes, parameters, tmp_path):
    source = lightgbm(**parameters).fit(X, TARGETS[classes])
    source.booster_.save_model(tmp_path / "model.txt")
    for model in (to_onnx(source, X), tmp_path / "model.txt"):
        assert_same_margins(OnnxClassifier(model), source)


@slow
def test_a_source_without_the_method_gives_none(tmp_path):
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2, n_jobs=1)
    booster.fit(X, TARGETS[2]).save_model(tmp_path / "model.json")
    forest = RandomForestClassifier(2).fit(X, TARGETS[2])
    assert not hasattr(booster, "decision_function")
    for model in (to_onnx(booster, X), tmp_path / "model.json", to_onnx(forest, X)):
        assert not hasattr(OnnxClassifier(model), "decision_function")
        assert not hasattr(OnnxClassifier(model).fit(X), "decision_function")


def test_the_method_is_there_before_fit_and_after_a_pickle(linear):
    source, model = linear
    assert_same_margins(OnnxClassifier(model), source)
    assert_same_margins(pickle.loads(pickle.dumps(OnnxClassifier(model).fit(X))), source, X[:1])


@slow
@pytest.mark.parametrize("setting", ["cache", "memory_limit"])
def test_margins_and_probabilities_take_turns(linear, setting, tmp_path):
    source, model = linear
    value = {"cache": tmp_path, "memory_limit": "96MiB"}[setting]
    step = OnnxClassifier(model, **{setting: value}).fit(X)
    for rows in (X, X[:1], X):
        assert_close(step.predict_proba(rows), source.predict_proba(rows), 1e-6)
        assert_same_margins(step, source, rows)


def test_the_probabilities_do_not_compute_the_margins(linear):
    step = OnnxClassifier(linear[1]).fit(X)
    step.decision_function(X)
    assert [*step._engine().schema.requests] == ["label", "proba"]


@pytest.mark.parametrize("names, order", [(["z", "a"], None), (["m", "z", "a"], [2, 0, 1])])
def test_the_margins_follow_classes_that_were_renamed(names, order):
    source = LogisticRegression().fit(X, TARGETS[len(names)])
    step = OnnxClassifier(to_onnx(source, X), classes=names).fit(X)
    expected = source.decision_function(X)
    assert step.classes_.tolist() == sorted(names)
    assert_close(step.decision_function(X), expected[:, order] if order else -expected, 1e-6)


@slow
def test_several_labels_have_a_margin_each():
    source = OneVsRestClassifier(LogisticRegression()).fit(X, X[:, :2] > 0)
    assert_same_margins(OnnxClassifier(to_onnx(source, X)), source)


def lowered(frame):
    return pd.DataFrame({"is_a": frame["word"].str.lower() == "a"})


@slow
def test_a_row_without_probabilities_has_no_margin():
    frame = pd.DataFrame({"word": [*"aAbb"]})
    source = make_pipeline(FunctionTransformer(lowered), LogisticRegression())
    step = OnnxClassifier(to_onnx(source.fit(frame, [1, 1, 0, 0]), frame)).fit(frame)
    for method in (step.predict_proba, step.decision_function):
        with pytest.raises(ExecutionError, match="row 1"):
            method(pd.DataFrame({"word": ["a", "Ä"]}))


def test_a_null_gives_a_null_margin_if_it_propagates(linear):
    step = OnnxClassifier(linear[1], handle_missing="propagate").fit(X)
    found = step.decision_function([X[0], [np.nan] * 3])
    assert np.isnan(found).tolist() == [False, True]


def test_a_calibrator_treats_the_export_as_it_treats_the_source(linear):
    source, model = linear
    ours, theirs = (
        CalibratedClassifierCV(FrozenEstimator(each)).fit(X, TARGETS[2]).predict_proba(X)
        for each in (OnnxClassifier(model).fit(X), source)
    )
    assert_close(ours, theirs, 1e-6)


@pytest.mark.parametrize("fitted", [True, False])
def test_an_older_pickle_does_not_gain_the_method(linear, fitted):
    """Its calibrator was fitted on probabilities, and would now be handed margins."""
    step = OnnxClassifier(linear[1])
    state = (step.fit(X) if fitted else step).__getstate__()
    state["attributes"].pop("_margins_", None)
    (older := OnnxClassifier.__new__(OnnxClassifier)).__setstate__({**state, "format": 6})
    assert not hasattr(older, "decision_function")
    assert hasattr(older.fit(X), "decision_function")
