"""Splines and quantiles, on and beside their knots."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, SplineTransformer

from onnxtransform import CastError, ModelError, to_onnx
from tests.export import sources as s
from tests.helpers import plain_ort

_RANDOM = np.random.default_rng(0)
X = np.c_[_RANDOM.lognormal(size=300), _RANDOM.poisson(1, 300), np.ones(300)]
Y = np.sin(3 * X[:, 0]) + X[:, 1] + _RANDOM.normal(size=300)
LATER = np.vstack([1.7 * X - 1, np.nextafter(X, -np.inf), np.nextafter(X, np.inf)])
HOLED = np.where(_RANDOM.random(X.shape) < 0.1, np.nan, X)


@pytest.mark.parametrize("way", ["constant", "linear", "continue", "periodic"])
def test_splines_on_repeated_knots_and_beyond_them(way):
    source = SplineTransformer(knots="quantile", extrapolation=way, include_bias=False)
    s.check(source.fit(X), X[:1], X, LATER)


def test_a_missing_value_has_no_splines():
    if "handle_missing" not in SplineTransformer().get_params():
        pytest.skip("This scikit-learn takes no missing values there.")
    s.check(SplineTransformer(handle_missing="zeros").fit(HOLED), X[:1], HOLED, LATER)


def test_strict_splines_refuse_a_value_beyond_their_knots():
    ours = s.check(SplineTransformer(extrapolation="error").fit(X), X[:1], X)
    with pytest.raises(CastError, match="row 1"):
        ours.transform(np.array([X[0], [1, X[:, 1].max() + 1e-9, 1]]))


def test_splines_that_treat_each_column_in_another_way_are_refused():
    source = SplineTransformer(degree=1, extrapolation="linear")
    with pytest.raises(ModelError, match="extrapolates from other knots"):
        to_onnx(source.fit(X), X)
    s.check(source.fit(X[:, :1]), X[:1, :1], LATER[:, :1])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_quantiles_that_repeat_with_nan_and_beyond_the_ends(distribution, dtype):
    source = QuantileTransformer(n_quantiles=100, output_distribution=distribution)
    tables = [each.astype(dtype) for each in (HOLED, LATER, X + 5e-8, X - 5e-8)]
    s.check(source.fit(tables[0]), tables[0][:1], *tables)


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_trees_move_their_thresholds_back_through_quantiles(distribution):
    ranks = QuantileTransformer(n_quantiles=100, output_distribution=distribution)
    source = make_pipeline(ranks, s.lgbm("Regressor"))
    s.check(source.fit(HOLED, Y), X[:1], HOLED, LATER)
    assert "LessOrEqual" not in {node.op_type for node in to_onnx(source, X[:1]).graph.node}


def test_bins_that_end_on_training_values_take_uniform_quantiles_and_not_normal_ones():
    trees = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2)
    source = make_pipeline(QuantileTransformer(n_quantiles=100), trees)
    s.check(source.fit(X, Y), X[:1], X, LATER)
    source.set_params(quantiletransformer__output_distribution="normal")
    with pytest.raises(ModelError, match="last bit of normal quantiles"):
        to_onnx(source.fit(X, Y), X[:1])


@pytest.mark.parametrize("beyond", ["nan", "clip"])
def test_an_isotonic_curve_beyond_its_ends(beyond):
    source = IsotonicRegression(out_of_bounds=beyond).fit(X[:, 1], Y)
    (found,) = plain_ort(to_onnx(source, X[:1, 1:2]), {"X": LATER[:, 1:2]})
    s.assert_near(found, source.predict(LATER[:, 1]))
