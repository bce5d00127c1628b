"""A rare row that has no single answer fails, and does not keep its model from being exported."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import (
    KNeighborsClassifier,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

from onnxtransform import ExecutionError, ModelError, OnnxClassifier, to_onnx
from tests.export import sources as s

X, Y = load_iris(return_X_y=True)
LATER = X + np.random.default_rng(0).normal(0, 0.1, X.shape)


def test_neighbours_on_iris_fail_on_the_rows_whose_tie_is_between_classes():
    source = KNeighborsClassifier().fit(X, Y)
    distances, places = source.kneighbors(X, 20)
    tied = np.isclose(distances, distances[:, [4]], rtol=1e-12, atol=0)
    undecided = tied[:, 5] & (tied & (Y[places] != Y[places[:, [4]]])).any(axis=1)
    assert undecided.any()
    ours = OnnxClassifier(to_onnx(source, X))
    for table in (X[~undecided], LATER):
        s.assert_near(ours.predict_proba(table), source.predict_proba(table))
    for row in X[undecided]:
        with pytest.raises(ExecutionError, match="equally near"):
            ours.predict(row[None])


def test_ties_that_are_common_in_training_or_in_x_are_refused():
    with pytest.raises(ModelError, match=r"in its training data, \d+ of 150 rows"):
        to_onnx(KNeighborsClassifier().fit(X.round(), Y), LATER)
    source = KNeighborsClassifier(1).fit([[0.0], [2], [4]], [0, 1, 0])
    with pytest.raises(ModelError, match="in X, 2 of 3 rows"):
        to_onnx(source, np.array([[0.0], [1], [3]]))


@pytest.mark.slow
def test_many_copies_of_a_training_row_are_no_tie():
    copies = np.vstack([LATER, np.tile(LATER[0], (40, 1))])
    s.check(KNeighborsClassifier().fit(copies, np.append(Y, [0] * 40)), copies, LATER + 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_a_row_without_neighbours_in_the_radius_is_nan_as_in_the_source(weights):
    source = RadiusNeighborsRegressor(0.25, weights=weights).fit(LATER, X[:, 0])
    s.check(source, LATER[:1], LATER, X)


@pytest.mark.slow
def test_a_classifier_fails_without_neighbours_and_on_the_radius_itself():
    training = np.array([[0.0], [0.4], [3], [3.2]])
    ours = s.check(RadiusNeighborsClassifier().fit(training, [0, 1, 1, 1]), training)
    for value, reason in ((9.0, "no training row within"), (1.0, "the radius itself")):
        with pytest.raises(ExecutionError, match=reason):
            ours.predict(np.array([[value]]))


@pytest.mark.slow
def test_gaussian_bayes_with_pixels_that_were_always_blank():
    pixels, digits = load_digits(return_X_y=True)
    ours = s.check(GaussianNB().fit(pixels[:900], digits[:900]), pixels[:200], pixels[900:])
    with pytest.raises(ExecutionError, match="rounding decides"):
        ours.predict(np.c_[1e6, pixels[:1, 1:]])
