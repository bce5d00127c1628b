"""Classifiers that give a row several labels."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import ExecutionError, OnnxClassifier, accelerate, to_onnx
from tests.estimators.acceleration.answers import assert_same_answers, places
from tests.export import sources as s
from tests.helpers import plain_ort

RANDOM = np.random.default_rng(0)
X, LATER = RANDOM.normal(size=(2, 80, 4))
INDICATORS = (X[:, :3] + RANDOM.normal(size=(80, 3)) > 0).astype(int)
WORDS = np.column_stack([s.target(X[:, 0], "words"), np.where(X[:, 1] > 0, "yes", "no")])
SOURCES = {
    "one against the rest": (OneVsRestClassifier(LogisticRegression()), INDICATORS),
    "margins": (OneVsRestClassifier(LinearSVC()), INDICATORS),
    "sparse": (OneVsRestClassifier(DecisionTreeClassifier()), sparse.csr_array(INDICATORS)),
    "one for each": (MultiOutputClassifier(LogisticRegression()), INDICATORS),
    "one for each, without scores": (MultiOutputClassifier(LinearSVC()), INDICATORS),
    "words": (MultiOutputClassifier(DecisionTreeClassifier()), WORDS),
    "chain": (ClassifierChain(LogisticRegression(), order=[2, 0, 1]), INDICATORS),
    "chain of scores": (ClassifierChain(LogisticRegression(), chain_method="predict_proba"), INDICATORS),
    "forest": (RandomForestClassifier(4), INDICATORS),
    "forest of words": (RandomForestClassifier(4), WORDS),
    "ridge": (RidgeClassifier(), INDICATORS),
    "network": (MLPClassifier(8, max_iter=30), INDICATORS),
    "neighbours": (KNeighborsClassifier(), INDICATORS),
    "XGBoost": (s.xgb(), INDICATORS),
    "CatBoost": (s.cat(loss_function="MultiLogloss"), INDICATORS),
}  # fmt: skip
QUICK = ("one against the rest", "forest of words")


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in SOURCES]
)
def test_each_row_gets_the_labels_of_the_source(name):
    np.random.seed(0)
    source = s.fitted(SOURCES[name][0], X, SOURCES[name][1])
    proto, labels = to_onnx(source, X), source.predict(LATER)
    labels = (labels.toarray() if sparse.issparse(labels) else labels).tolist()
    ours = pickle.loads(pickle.dumps(OnnxClassifier(proto).fit(X)))
    assert ours.predict(LATER).tolist() == plain_ort(proto, {"X": LATER})[0].tolist() == labels
    assert [*map(np.ravel, ours.classes_)][1].tolist() == np.ravel(source.classes_[1]).tolist()
    method = next((m for m in ("predict_proba", "decision_function") if hasattr(source, m)), None)
    assert hasattr(ours, "predict_proba") == (method == "predict_proba")
    if method:
        found, expected = (getattr(each, method)(LATER) for each in (ours, source))
        assert type(found) is type(expected)
        for pair in zip(found, expected, strict=True):
            s.assert_near(*pair)
    fast = accelerate(source, X)
    assert_same_answers(fast, source, LATER)
    assert name == "neighbours" or set(places(fast).values()) == {"ONNX"}


def test_a_row_with_nan_gets_no_labels():
    model = to_onnx(OneVsRestClassifier(LogisticRegression()).fit(X, INDICATORS), X)
    rows = np.array([X[0], [np.nan] * 4])
    with pytest.raises(ExecutionError, match="row 1 are NaN"):
        OnnxClassifier(model).predict(rows)
    assert OnnxClassifier(model, handle_missing="propagate").predict(rows)[1].tolist() == [None] * 3
