"""Logistic regression, projections and perceptrons equal their source, and need no skl2onnx."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from onnxtransform import ExecutionError, OnnxClassifier, OnnxRegressor, accelerate, to_onnx
from tests.export.sources import check, fitted, plain_feeds
from tests.helpers import plain_ort

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(3, 2, (200, 5)), columns=[*"abcde"])
SIGNAL = (X.a - X.b + RANDOM.normal(size=200)).to_numpy()
TWO, THREE = SIGNAL > 0, np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-1, 1])]
LABELS = np.c_[TWO, X.c > 3].astype(int)
slow = pytest.mark.slow


def perceptron(kind=MLPClassifier, layers=(7,), **options):
    return kind(
        hidden_layer_sizes=layers, max_iter=20, learning_rate_init=0.05, random_state=0, **options
    )


SOURCES = {
    "two classes": ([LogisticRegression()], TWO),
    "three classes": ([LogisticRegression()], THREE),
    "whitened": ([PCA(3, whiten=True), LogisticRegression()], TWO),
    "incremental": ([IncrementalPCA(2)], None),
    "truncated": ([TruncatedSVD(3), GaussianRandomProjection(2, random_state=0)], None),
    "relu": ([perceptron(layers=(7, 4))], TWO),
    "tanh": ([perceptron(activation="tanh")], THREE),
    "logistic": ([perceptron(MLPRegressor, activation="logistic")], SIGNAL),
    "two targets": ([perceptron(MLPRegressor, activation="identity")], np.c_[SIGNAL, X.c]),
}


@slow
@pytest.mark.parametrize("name", SOURCES)
def test_it_equals_its_source_and_runs_as_one_native_step(name):
    steps, y = SOURCES[name]
    ours = check(fitted(make_pipeline(StandardScaler(), *steps), X, y), X[:20], X * 3)
    assert list(ours.plan_.native) == ["Dense"]


@slow
@pytest.mark.parametrize("name", ["three classes", "whitened", "relu"])
def test_float32_columns_give_the_probabilities_of_the_source(name):
    narrow, (steps, y) = X.astype(np.float32), SOURCES[name]
    source = fitted(make_pipeline(MinMaxScaler(), *steps), narrow, y)
    proto, expected = to_onnx(source, narrow[:20]), source.predict_proba(narrow)
    plain = plain_ort(proto, plain_feeds(proto, narrow))[1]
    assert plain.dtype == np.float32
    np.testing.assert_allclose(plain, expected, 0, 1e-5)
    np.testing.assert_allclose(OnnxClassifier(proto).predict_proba(narrow), expected, 0, 1e-5)


@slow
def test_a_long_sum_of_float32_is_as_near_to_the_exact_one_as_float32_allows():
    wide = np.random.default_rng(0).random((300, 400), np.float32) + 3
    source = make_pipeline(StandardScaler(), Ridge()).fit(wide, wide[:, 0] * 50)
    exact = source[0].transform(wide * 9).astype(float) @ source[1].coef_ + source[1].intercept_
    found = OnnxRegressor(to_onnx(source, wide[:5])).predict(wide * 9)
    np.testing.assert_allclose(found, exact, 1e-7)


def test_the_commonest_pipeline_needs_no_skl2onnx(monkeypatch):
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    source = make_pipeline(StandardScaler(), PCA(2), LogisticRegression()).fit(X, THREE)
    assert [each.name for each in to_onnx(source, X[:5]).graph.output] == ["label", "probabilities"]


@slow
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "kind",
    [LogisticRegression, LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis, BernoulliNB],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_the_logarithm_of_a_tiny_probability_is_that_of_the_source(kind, y):
    source, far = kind().fit(X, y), X.assign(b=X.b + np.geomspace(40, 4000, len(X)))
    fast = accelerate(source, X[:20])
    assert "Python" not in str(fast.plan_)
    expected = source.predict_log_proba(far)
    usual = ~((expected > -746) & (expected < -709))  # a subnormal number has few digits
    np.testing.assert_allclose(fast.predict_log_proba(far)[usual], expected[usual], 1e-9, 1e-12)


@slow
@pytest.mark.parametrize("source", [perceptron(), RidgeClassifier()], ids=["MLP", "ridge"])
def test_several_labels_give_the_indicator_matrix(source):
    proto = to_onnx(fitted(source, X, LABELS), X[:20])
    np.testing.assert_array_equal(plain_ort(proto, plain_feeds(proto, X))[0], source.predict(X))
    np.testing.assert_array_equal(OnnxClassifier(proto).predict(X), source.predict(X))


def with_many_categories(model, y, after=(), **options):
    table = X.assign(word=[f"w{i % 90}" for i in range(200)], code=np.arange(200) % 70)
    parts = make_column_transformer(
        (OneHotEncoder(**options), ["word", "code"]), remainder=MinMaxScaler()
    )
    return fitted(make_pipeline(parts, *after, model), table, y), table


@slow
@pytest.mark.parametrize(
    ("model", "y", "after", "options"),
    [
        (LogisticRegression(), THREE, [], {}),
        (Ridge(), SIGNAL, [StandardScaler()], {"sparse_output": False, "drop": "first"}),
        (MultinomialNB(), TWO, [], {}),
        (perceptron(), TWO, [], {"min_frequency": 2}),
    ],
    ids=["logistic", "scaled", "bayes", "perceptron"],
)
def test_many_categories_are_gathered_and_never_one_hot(model, y, after, options):
    source, table = with_many_categories(model, y, after, handle_unknown="ignore", **options)
    ours = check(source, table[:20], table, table.assign(word="new"), table.assign(code=-1))
    assert "OneHotEncoder" not in {node.op_type for node in ours.model.graph.node}
    assert "Dense" in ours.plan_.native


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_strict_encoder_of_many_categories_names_the_column_and_the_row(backend):
    source, table = with_many_categories(LogisticRegression(), TWO)
    ours = OnnxClassifier(to_onnx(source, table[:5]), backend=backend).fit(table)
    table.loc[7, "word"] = "new"
    with pytest.raises(ExecutionError, match="column 'word'") as caught:
        ours.predict(table)
    assert caught.value.row == 7


@slow
def test_twenty_thousand_categories_and_eight_classes_run_natively():
    table = pd.DataFrame({"word": [f"w{i}" for i in range(20_000)]})
    source = make_pipeline(OneHotEncoder(), LogisticRegression(max_iter=3))
    ours = check(fitted(source, table, np.arange(20_000) % 8), table[:5], table)
    assert list(ours.plan_.native) == ["Dense"]
