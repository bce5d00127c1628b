"""A row that the source refuses gets no answer from its export, and all others still do."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostRegressor, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import CastError, ExecutionError, OnnxRegressor, to_onnx
from tests.export import sources as s

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (40, 3)), columns=["a", "b", "c"])
Y = X @ [1, 2, 3]


def tree():
    return DecisionTreeRegressor(max_depth=3)


def boosted():
    return HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=4)


@pytest.mark.parametrize(
    ("steps", "refused", "taken"),
    [
        ([tree()], [np.inf, -np.inf, 1e39], [np.nan, 3e38]),
        ([Ridge()], [np.inf], [1e300]),
        ([p.StandardScaler(), boosted()], [-np.inf], [np.nan, 1e300]),
        ([boosted()], [], [np.nan, np.inf]),
        ([p.Binarizer(threshold=1.5), tree()], [np.nan, np.inf], [1e300]),
        ([AdaBoostRegressor(n_estimators=2)], [np.nan], [0]),
        ([p.PowerTransformer("box-cox"), boosted()], [0, -1], [np.nan, 1e-9]),
        ([p.FunctionTransformer(np.log1p), p.MinMaxScaler(), boosted()], [-1], [-2, -0.5]),
    ],
)
def test_a_number_that_the_source_refuses_names_its_column_and_row(steps, refused, taken):
    source = make_pipeline(*steps).fit(X, Y)
    ours = OnnxRegressor(to_onnx(source, X[:1]))
    with np.errstate(all="ignore"):
        for value in refused:
            rows = X[:3].assign(b=[1, 1, value])
            with pytest.raises(ValueError):
                source.predict(rows)
            with pytest.raises(CastError) as caught:
                ours.predict(rows)
            assert (caught.value.column, caught.value.row) == ("b", 2)
        rows = X[: len(taken)].assign(b=taken)
        s.assert_near(ours.predict(rows), source.predict(rows))


@pytest.mark.parametrize("steps", [[Ridge()], [SimpleImputer(), p.StandardScaler(), Ridge()]])
def test_an_infinity_is_refused_in_a_column_that_had_integers(steps):
    whole = X.assign(b=range(len(X)))
    source = make_pipeline(*steps).fit(whole, Y)
    ours = OnnxRegressor(to_onnx(source, whole))
    with pytest.raises(CastError) as caught:
        ours.predict(X[:3].assign(b=[1, 1, np.inf]))
    assert (caught.value.column, caught.value.row) == ("b", 2)
    s.assert_near(ours.predict(X), source.predict(X))


@pytest.mark.parametrize("cell", [b"Oslo", ["Oslo"]])
def test_a_cell_that_is_no_text_is_blamed_among_texts(cell):
    cities = pd.DataFrame({"city": ["Oslo", "Lima"] * 20})
    source = make_pipeline(p.OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(cities, Y)
    ours = OnnxRegressor(to_onnx(source, cities)).fit(cities)
    with pytest.raises(CastError) as caught:
        ours.predict([{"city": cell}, {"city": "Lima"}])
    assert (caught.value.column, caught.value.row) == ("city", 0)


def test_each_column_of_an_array_has_its_own_limits():
    columns = make_column_transformer((SimpleImputer(), [0]), (p.Binarizer(), [1]))
    source = make_pipeline(columns, tree()).fit(X.to_numpy(), Y)
    ours, row = OnnxRegressor(to_onnx(source, X.to_numpy()[:1])), np.array([[np.nan, 1, np.inf]])
    s.assert_near(ours.predict(row), source.predict(row))
    with pytest.raises(CastError):
        ours.predict(np.array([[1, np.nan, 1]]))


def test_nan_that_shows_in_the_result_is_not_refused():
    ours = OnnxRegressor(to_onnx(Ridge().fit(X, Y), X))
    assert np.isnan(ours.predict(X[:2].assign(a=[1, np.nan]))).tolist() == [False, True]


def test_a_nan_that_arises_inside_the_graph_fails_its_row():
    encoder = p.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    frame = pd.DataFrame({"city": ["Oslo", "Lima"] * 20})
    source = make_pipeline(encoder, p.Binarizer(), tree()).fit(frame, Y)
    with pytest.raises(ExecutionError, match=r"row 1: .*Binarizer \(binarizer\) refuses a NaN"):
        OnnxRegressor(to_onnx(source, frame)).predict(pd.DataFrame({"city": ["Oslo", "Rome"]}))


def test_a_logarithm_behind_a_projection_fails_where_the_source_does():
    steps = PCA(1), p.MinMaxScaler((1, 2)), p.FunctionTransformer(np.log), p.Binarizer(), tree()
    source = make_pipeline(*steps).fit(X, Y)
    ours = s.check(source, X)
    far = X[:1] - 99 * source[0].components_
    with pytest.raises(ExecutionError, match="row 0"):
        ours.predict(far)


def test_a_square_that_would_wrap_around_is_refused():
    frame = pd.DataFrame({"n": np.array([3, 46_340, 46_341], np.int32)})
    source = make_pipeline(p.FunctionTransformer(np.square), Ridge()).fit(frame[:2], [0, 1])
    with pytest.raises(CastError, match="row 2"):
        s.check(source, frame[:1], frame[:2]).predict(frame)
