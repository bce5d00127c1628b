"""The imputers that fill a cell from the rest of its row, and one over text and integers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import CastError, ExecutionError, ModelError, OnnxTransformer, to_onnx
from tests.export import sources as s


def holed(seed, rows=80):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4)) + random.normal(size=(rows, 1))
    X[random.random(X.shape) < 0.2] = np.nan
    return X[np.isfinite(X[:, [0, 2, 3]]).any(axis=1)]


X, LATER, BLANK = holed(0), holed(1), np.full((1, 4), np.nan)
EMPTY = X * [1, np.nan, 1, 1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"weights": "distance", "add_indicator": True}, marks=pytest.mark.slow),
        pytest.param({"n_neighbors": 200}, marks=pytest.mark.slow),
    ],
)
def test_donors_fill_a_cell(options):
    s.check(KNNImputer(**options).fit(X), X[:1], LATER, BLANK)


@pytest.mark.slow
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("imputer", [KNNImputer(), IterativeImputer(max_iter=2)])
def test_a_column_that_was_empty_in_training(imputer, keep):
    s.check(s.fitted(imputer.set_params(keep_empty_features=keep), EMPTY), X[:1], LATER)


def test_a_row_whose_donors_tie_fails_only_if_they_disagree():
    training = np.array([[0, 1], [2, 5], [4, 5], [9, 7]], float)
    source = KNNImputer(n_neighbors=1).fit(training)
    ours = s.check(source, training, np.array([[3, np.nan], [0.9, np.nan]]))
    with pytest.raises(ExecutionError, match=r"row 1.*donors tie"):
        ours.transform(np.array([[0, 0], [1, np.nan]]))


@pytest.mark.slow
def test_splits_on_the_last_bit_of_a_filled_mean_are_refused_and_the_hint_works():
    rounded, y = X.round(4), np.nan_to_num(X).sum(axis=1)
    with pytest.raises(ModelError, match=r"LGBMRegressor.*last bit of means"):
        to_onnx(s.fitted(make_pipeline(KNNImputer(), s.lgbm("Regressor")), rounded, y), rounded)
    source = make_pipeline(KNNImputer(), DecisionTreeRegressor(random_state=0))
    s.check(source.fit(rounded, y), rounded, LATER.round(4))


def test_donors_that_often_tie_are_refused():
    with pytest.raises(ModelError, match=r"in its training data, \d+ of \d+ rows"):
        to_onnx(KNNImputer().fit(X.round()), X[:1])


@pytest.mark.parametrize(
    "options",
    [
        {"min_value": -0.5, "max_value": [1, 2, np.inf, 0], "add_indicator": True},
        pytest.param({"estimator": DecisionTreeRegressor(max_depth=3)}, marks=pytest.mark.slow),
        pytest.param({"max_iter": 0, "initial_strategy": "median"}, marks=pytest.mark.slow),
    ],
)
def test_regressors_fill_a_cell_in_turn(options):
    s.check(s.fitted(IterativeImputer(**{"max_iter": 2} | options), X), X[:1], LATER)


@pytest.mark.slow
def test_a_row_without_any_value_fails_since_the_source_has_two_answers_for_it():
    source, table = s.fitted(IterativeImputer(max_iter=1), X), np.vstack([BLANK, X])
    assert not np.allclose(source.transform(BLANK), source.transform(table)[:1])
    with pytest.raises(ExecutionError, match=r"row 0.*without any value"):
        OnnxTransformer(to_onnx(source, table)).fit(X).transform(table)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"sample_posterior": True}, "sample_posterior=True"),
        ({"estimator": KNeighborsRegressor()}, "KNeighborsRegressor"),
    ],
)
def test_a_fill_that_is_drawn_or_may_tie_is_refused(options, reason):
    with pytest.raises(ModelError, match=reason):
        to_onnx(s.fitted(IterativeImputer(max_iter=1, **options), X), X[:1])


@pytest.mark.slow
def test_one_constant_for_text_and_integers_is_an_unseen_category_among_the_integers():
    frame = pd.DataFrame({"city": ["Oslo", None, "Lima"] * 8, "floor": [1, 2, 3, 3] * 6})
    later = frame.assign(floor=frame.floor.mask(frame.index % 5 == 0))
    imputer = SimpleImputer(strategy="constant", fill_value="missing")
    source = make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    s.check(source.fit(frame, frame.floor > 1), frame, later)
    with pytest.raises(CastError, match="'floor'"):  # no column of numbers can hold the text
        OnnxTransformer(to_onnx(imputer, frame)).fit(frame).transform(later)
