"""Steps that other converters get wrong, on rows that X does not have. conformance/ has many more."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import (
    ExecutionError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    to_onnx,
)
from tests.export import sources as s

X, LATER = np.random.default_rng(0).normal(size=(2, 60, 3))
TWO, THREE = X[:, 0] > X[:, 1], np.digitize(X[:, 0] + X[:, 2], [-0.5, 0.5])
TEXTS = ["the service was good", "Service good, good", "İstanbul ΟΔΟΣ", "crème brûlée x", "stanbul"]


def transformed(source, X, rows):
    return np.asarray(OnnxTransformer(to_onnx(source, X)).fit(X).transform(rows), float)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    ("norm", "expected"), [("max", [-1, 0.75]), ("l1", [-4 / 7, 3 / 7]), ("l2", [-0.8, 0.6])]
)
def test_a_normalizer_takes_sizes_and_leaves_zeros(norm, expected, convert):
    ones = convert(np.ones((1, 2)))
    result = transformed(p.Normalizer(norm).fit(ones), ones, convert(np.array([[-8.0, 6], [0, 0]])))
    s.assert_near(result, [expected, [0, 0]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stop_words": "english", "ngram_range": (1, 2), "sublinear_tf": True},
        {"analyzer": "char_wb", "ngram_range": (2, 3)},
        {"token_pattern": r"\b\w+\b", "strip_accents": "unicode"},
    ],
    ids=str,
)
def test_a_vectorizer_on_texts_unlike_its_one_row(options):
    source = TfidfVectorizer(**options).fit(TEXTS)
    later = [*TEXTS, "service was good", "goodé ΟΔΟΣ. οδοσ", "GOOD\tgood  good", ""]
    s.assert_near(transformed(source, ["good"], later), source.transform(later))


def test_texts_share_a_batch_and_reach_the_leaves_of_xgboost():
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice([f"w{n}" for n in range(30)], 9)) for _ in range(200)]
    frame = pd.DataFrame({"t": texts})
    words = make_column_transformer((TfidfVectorizer(ngram_range=(1, 2)), "t"))
    source = make_pipeline(words, s.xgb()).fit(frame, frame.t.str.contains("w1 "))
    assert s.check(source, frame[:1], frame)._schema.batching.alone_because is None


@pytest.mark.parametrize(
    ("source", "y"),
    [
        (LinearDiscriminantAnalysis(), TWO),
        (SVC(probability=True), THREE),
        (KNeighborsClassifier(6, weights="distance"), TWO),
    ],
)
def test_probabilities(source, y):
    s.check(s.fitted(source, X, y), X[:1], X, LATER)


@pytest.mark.parametrize(
    ("source", "y"),
    [
        (SVC(), THREE),
        (OneVsRestClassifier(SVC()), TWO),
        (OneVsOneClassifier(LinearSVC()), THREE + 5),
        (FixedThresholdClassifier(LinearSVC(), threshold=1.0), TWO),
    ],
)
def test_margins(source, y):
    ours = OnnxClassifier(to_onnx(source.fit(X, y), X[:1]))
    assert ours.predict(LATER).tolist() == source.predict(LATER).tolist()
    s.assert_near(ours.decision_function(LATER), source.decision_function(LATER))


def test_neighbours_whose_training_rows_tie_are_refused():
    with pytest.raises(ModelError, match="KNeighborsClassifier: in its training data"):
        to_onnx(KNeighborsClassifier().fit(X.round(), TWO), LATER[:1])


def test_a_row_fails_only_if_its_tied_neighbours_disagree():
    points = np.array([[0.0], [2], [6]])
    ours = OnnxClassifier(to_onnx(KNeighborsClassifier(1).fit(points, ["a", "a", "b"]), points))
    assert ours.predict(np.array([[1.0], [4.1]])).tolist() == ["a", "b"]
    with pytest.raises(ExecutionError, match=r"row 1: .*equally near"):
        ours.predict(np.array([[1.0], [4]]))
    source = make_pipeline(p.MaxAbsScaler(), KNeighborsClassifier(1)).fit(points, ["a", "a", "b"])
    with pytest.raises(ModelError, match=r"KNeighborsClassifier .*: in X, 1 of 1 rows"):
        to_onnx(source, np.array([[4.0]]))


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(strategy="most_frequent", add_indicator=True), DecisionTreeRegressor()],
        [SimpleImputer(), DecisionTreeRegressor()],
        [p.OneHotEncoder(handle_unknown="ignore"), Ridge()],
        [MissingIndicator(features="all"), Ridge()],
    ],
)
@pytest.mark.parametrize("rows", [1, 6])
def test_none_and_nan_in_a_column_of_integers_as_objects(steps, rows):
    frame = pd.DataFrame({"n": np.array([1, 1, None, 5, np.nan, 1], object)}, dtype=object)
    training = frame if isinstance(steps[0], p.OneHotEncoder) else frame.drop(2)
    source = make_pipeline(*steps).fit(training, training.index**2)
    s.assert_near(
        OnnxRegressor(to_onnx(source, frame[:rows])).predict(frame), source.predict(frame)
    )


@pytest.mark.parametrize("dtype", ["Int64", "int64", object])
def test_categories_that_a_double_cannot_tell_apart(dtype):
    frame = pd.DataFrame({"id": pd.Series([7, 2**53 + 1, 2**53, 2**53 + 3], dtype=dtype)})
    source = p.OneHotEncoder(handle_unknown="ignore").fit(frame)
    s.assert_near(transformed(source, frame[:1], frame), source.transform(frame))


def test_a_step_that_works_in_place_leaves_x_as_it_is():
    source, rows = make_pipeline(p.StandardScaler(copy=False), LinearSVC()), LATER.copy()
    proto = to_onnx(source.fit(X + 5, TWO), rows)
    np.testing.assert_array_equal(rows, LATER)
    s.assert_near(OnnxClassifier(proto).decision_function(LATER), source.decision_function(rows))


def test_an_array_keeps_the_names_that_the_source_was_fitted_on():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    source = Ridge().fit(frame, THREE)
    proto, swapped = to_onnx(source, X), frame[["b", "a", "c"]]
    assert json.loads(proto.metadata_props[0].value)["columns"] == ["a", "b", "c"]
    s.assert_near(OnnxRegressor(proto).fit(swapped).predict(swapped), source.predict(frame))


def test_the_inputs_are_in_the_order_of_fit():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    source = Ridge().fit(frame, THREE)
    columns = make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), Ridge())
    proto = to_onnx(columns.fit(frame, THREE), frame[["c", "a", "b"]])
    s.assert_near(OnnxRegressor(proto).predict(X), source.predict(frame))
