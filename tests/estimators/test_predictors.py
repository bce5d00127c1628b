import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import special
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, naive_bayes, neural_network, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import get_scorer
from sklearn.utils import estimator_checks

from onnxtransform import CastError, ExecutionError, OnnxClassifier, OnnxRegressor, SchemaError
from tests.estimators.test_zoo import BINARY, QUIET, TARGET, TWO, WORDS, X, boosted
from tests.helpers import assert_close, identity, model, weights

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "error:The y_prob values do not sum"
)
ARRAY = X.to_numpy()
W = weights(4, 3)
LOGITS = model(
    "(float[N,4] x) => (float[N,3] out) { m = MatMul(x, w) out = Add(m, b) }", w=W, b=W[0]
)
CODES = np.unique(WORDS, return_inverse=True)[1]
SOURCES = {
    "logistic": lambda: linear_model.LogisticRegression(),
    "forest": lambda: ensemble.RandomForestClassifier(5, random_state=0),
    "mlp": lambda: neural_network.MLPClassifier(8, max_iter=50, random_state=0),
    "bayes": naive_bayes.GaussianNB,
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=5, verbose=-1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=5),
    "catboost": lambda: catboost.CatBoostClassifier(5, **QUIET),
}


def exported(estimator, folder, **options):
    if type(estimator).__module__.startswith("sklearn"):
        return to_onnx(estimator, ARRAY[:1], options=options or None)
    return boosted(estimator, folder)


@pytest.mark.slow
@pytest.mark.parametrize("y", [BINARY, WORDS, CODES * 10 + 5], ids=["binary", "words", "tens"])
@pytest.mark.parametrize("name", SOURCES)
def test_a_classifier_scores_like_its_source(tmp_path, backend, name, y):
    classes, codes = np.unique(y, return_inverse=True)
    coded = name == "xgboost"  # which trains on codes only
    source = SOURCES[name]().fit(ARRAY, codes if coded else y)
    ours = OnnxClassifier(
        exported(source, tmp_path), classes=classes if coded else None, backend=backend
    )
    ours = pickle.loads(pickle.dumps(ours.fit(X, y)))
    assert ours.classes_.tolist() == classes.tolist()
    assert_close(ours.predict_proba(X), source.predict_proba(ARRAY))
    for scorer in map(get_scorer, ["accuracy", "neg_log_loss", "roc_auc_ovr"]):
        assert scorer(ours, X, y) == pytest.approx(
            scorer(source, ARRAY, codes if coded else y), abs=1e-3
        )


@pytest.mark.parametrize("name", ["logistic", "mlp", "bayes"])
def test_classes_are_found_without_a_zipmap(tmp_path, name):
    source = SOURCES[name]().fit(ARRAY, WORDS)
    ours = OnnxClassifier(exported(source, tmp_path, zipmap=False)).fit(X)
    assert ours.classes_.tolist() == source.classes_.tolist()
    assert ours.predict(X).tolist() == source.predict(ARRAY).tolist()


@pytest.mark.parametrize("y", [BINARY, WORDS], ids=["binary", "words"])
@pytest.mark.parametrize("make", [svm.LinearSVC, svm.SVC, linear_model.RidgeClassifier])
def test_margins_are_not_passed_off_as_probabilities(tmp_path, make, y):
    source = make().fit(ARRAY, y)
    ours = OnnxClassifier(exported(source, tmp_path)).fit(X, y)
    assert not hasattr(ours, "predict_proba")
    assert ours.predict(X).tolist() == source.predict(ARRAY).tolist()
    assert_close(ours.decision_function(X), source.decision_function(ARRAY))
    stack = ensemble.StackingClassifier([("onnx", ours)], cv=2).fit(ARRAY, y)
    assert_close(stack.transform(ARRAY), source.decision_function(ARRAY))


def test_logits_become_sorted_classes(table, backend):
    ours = OnnxClassifier(LOGITS, classes=["c", "a", "b"], backend=backend).fit(table(dict(X)))
    logits = ARRAY @ W + W[0]
    assert ours.classes_.tolist() == ["a", "b", "c"]
    assert ours.predict(table(dict(X))).tolist() == [["c", "a", "b"][i] for i in logits.argmax(1)]
    assert_close(ours.predict_proba(table(dict(X))), special.softmax(logits, 1)[:, [1, 2, 0]])
    assert ours.fit(X, CODES).predict(X).tolist() == [[2, 0, 1][i] for i in logits.argmax(1)]


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_one_score_stands_for_the_second_class(last):
    proto = model(
        f"(float[N,4] x) => (float[N,1] y) {{ m = MatMul(x, w) y = {last}(m) }}", w=W[:, :1]
    )
    ours = OnnxClassifier(proto).fit(X, BINARY == 1)
    assert ours.predict(X).dtype == bool
    assert_close(ours.predict_proba(X), special.expit(ARRAY @ W[:, :1] * [-1, 1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "lightgbm", "xgboost", "catboost", "logits"])
def test_inspection_calibration_and_stacking(tmp_path, name):
    classes = np.unique(WORDS)
    source = SOURCES.get(name, SOURCES["logistic"])().fit(ARRAY, CODES)
    export = (
        exported(source, tmp_path)
        if name != "logits"
        else model(
            "(float[N,4] x) => (float[N,3] logits) { logits = Gemm<transB=1>(x, w, b) }",
            w=source.coef_.astype("f"),
            b=source.intercept_.astype("f"),
        )
    )
    ours = OnnxClassifier(export, classes=classes).fit(ARRAY, WORDS)
    a, b = (
        permutation_importance(e, ARRAY, y, n_repeats=1, random_state=0)
        for e, y in ((ours, WORDS), (source, CODES))
    )
    assert_close(a.importances, b.importances, 1e-3)
    a, b = (
        partial_dependence(e, ARRAY, [2], grid_resolution=2, response_method="predict_proba")
        for e in (ours, source)
    )
    assert_close(a.average, b.average)
    for wrapped in (ours, FrozenEstimator(ours)):
        assert (
            CalibratedClassifierCV(wrapped, cv=2).fit(X.to_numpy(), WORDS).score(ARRAY, WORDS) > 0.9
        )
    stack = ensemble.StackingClassifier([("onnx", ours)], cv=2).fit(ARRAY, WORDS)
    assert_close(stack.transform(ARRAY), source.predict_proba(ARRAY))
    assert stack.score(ARRAY, WORDS) > 0.9


@pytest.mark.parametrize(
    ("make", "y"),
    [
        (linear_model.Ridge, TARGET),
        (linear_model.Ridge, TWO),
        (lambda: lightgbm.LGBMRegressor(n_estimators=5, verbose=-1), TARGET),
        (lambda: xgboost.XGBRegressor(n_estimators=5), TARGET),
        (lambda: catboost.CatBoostRegressor(5, **QUIET), TARGET),
    ],
)
def test_a_regressor_predicts_like_its_source(tmp_path, backend, make, y):
    source = make().fit(ARRAY, y)
    ours = OnnxRegressor(exported(source, tmp_path), backend=backend).fit(ARRAY, y)
    assert ours.predict(ARRAY).shape == y.shape
    assert_close(ours.predict(ARRAY), source.predict(ARRAY))
    assert_close(
        *(partial_dependence(e, ARRAY, [0], grid_resolution=2).average for e in (ours, source))
    )
    if y.ndim == 1:
        stack = ensemble.StackingRegressor([("onnx", ours)], cv=2).fit(ARRAY, y)
        assert_close(stack.transform(ARRAY), source.predict(ARRAY))


TWO_HEADS = model("(float[N,4] x) => (float[N,4] a, float[N,4] b) { a = Neg(x) b = Softmax(x) }")


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (OnnxClassifier(TWO_HEADS), None, "several outputs .* 'a', 'b'"),
        (OnnxRegressor(TWO_HEADS), None, "several outputs .* 'a', 'b'"),
        (OnnxClassifier(identity("float[N,4]")), None, "pass proba='y' or logits='y'"),
        (OnnxClassifier(TWO_HEADS, proba="b", logits="a"), None, "keep one"),
        (OnnxClassifier(LOGITS), WORDS, r"classes are 0, 1, 2.\nHint: .*classes=\[...\]"),
        (OnnxClassifier(LOGITS, classes=["a", "b"]), None, "has 2 names, but the model has 3"),
        (OnnxClassifier(LOGITS, classes="abc"), None, "pass a list"),
    ],
)
def test_what_is_unclear_is_asked_for(estimator, y, message):
    with pytest.raises(SchemaError, match=message):
        estimator.fit(X, y)
    assert not hasattr(estimator, "n_features_in_")


def test_a_models_own_classes_cannot_be_swapped(tmp_path):
    export = exported(SOURCES["logistic"]().fit(ARRAY, WORDS), tmp_path)
    with pytest.raises(SchemaError, match="own order is 'high', 'low', 'mid'"):
        OnnxClassifier(export, classes=["low", "mid", "high"]).fit(X)
    with pytest.raises(SchemaError, match="OnnxClassifier"):
        OnnxRegressor(export).fit(X)


def test_scores_that_are_no_probabilities_name_their_row():
    ours = OnnxClassifier(identity("float[N,2]"), proba="y").fit([[0.5, 0.5]])
    with pytest.raises(ExecutionError, match=r"row 1.*\nHint: pass logits='y'"):
        ours.predict_proba([[0.2, 0.8], [0.9, 0.9]])


def test_a_row_without_scores_gets_no_class():
    data = pd.DataFrame({"a": [1, np.nan], "b": 0})
    ours = OnnxClassifier(identity("float[N,2]"), logits="y").fit(data[:1])
    with pytest.raises(ExecutionError, match="row 1 are NaN"):
        ours.predict(data)
    assert ours.set_params(handle_missing="propagate").predict(data).tolist() == [0, None]


@pytest.mark.parametrize("source", [linear_model.LogisticRegression, svm.LinearSVC])
def test_a_label_that_was_picked_from_nan_is_no_prediction(source):
    trained, rows = source().fit(ARRAY, WORDS), ARRAY[:2].copy()
    rows[1, 0] = np.nan
    ours = OnnxClassifier(exported(trained, None)).fit(rows[:1])
    with pytest.raises(CastError, match="a null in row 1"):
        ours.predict(rows)
    with pytest.raises(ExecutionError, match="row 1 are NaN"):
        OnnxClassifier(identity("float[N,2]"), logits="y").predict(rows[:, :2])
    ours.set_params(handle_missing="propagate")
    assert ours.predict(rows).tolist() == [trained.predict(rows[:1])[0], None]


ANY_WIDTH = "(double[N,W] X) => (double[N,K] logits) { n = IsNaN(X) x = Where(n, zero, X) s = ReduceSum(x, one) logits = Mul(s, w) }"
NEEDS_TRAINING = {
    "OnnxClassifier": {
        "check_classifiers_train": "it demands an accuracy of 0.83 on data that the model never saw",
        "check_classifiers_classes": "it demands that classes_ is learnt from each new y",
        "check_classifiers_one_label": "it demands that a y of one class is learnt",
    },
    "OnnxRegressor": {
        "check_regressors_train": "it demands a score of 0.5 on data that the model never saw"
    },
}


@estimator_checks.parametrize_with_checks(
    [
        OnnxClassifier(
            model(ANY_WIDTH, one=[1], zero=0.0, w=[-0.1, 0, 0.1, 0.2]).SerializeToString()
        ),
        OnnxRegressor(model(ANY_WIDTH, one=[1], zero=0.0, w=[1.0]).SerializeToString()),
    ],
    expected_failed_checks=lambda estimator: NEEDS_TRAINING[type(estimator).__name__],
)
def test_estimator_checks(estimator, check):
    check(estimator)
