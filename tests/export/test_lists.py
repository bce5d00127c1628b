"""What is on no list is refused by name, unless the user registered a converter for it."""

import numpy as np
import pytest
import skl2onnx
from skl2onnx.algebra.onnx_ops import OnnxAbs, OnnxNeg
from sklearn import preprocessing as p
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVR

from onnxtransform import ModelError, to_onnx
from tests.export import sources as s

X = np.random.default_rng(0).uniform(1, 2, (30, 3))
Y = X @ [1, 2, 3]


class Shifted(Ridge):
    def _decision_function(self, X):
        return super()._decision_function(X) + (X[:, 0] == 1.2345)


class Tuned(p.StandardScaler):
    def __init__(self, gain=2):
        super().__init__()
        self.gain = gain


class Rounding(Pipeline):
    def predict(self, X):
        return super().predict(X).round()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (Isomap(), "Isomap: no converter"),
        (SVR(kernel=lambda a, b: a @ b.T), "SVR: no converter handles kernel="),
        (KNeighborsRegressor(metric="canberra"), "metric='canberra'.\nHint: train with metric='"),
        (Shifted(), "Shifted: it has its own _decision_function"),
        (Tuned(), "Tuned: its parameter gain=2 is not known"),
        (Rounding([("a", Ridge())]), "Rounding: it has its own predict"),
    ],
)
def test_a_step_a_parameter_or_a_value_on_no_list(source, reason):
    with pytest.raises(ModelError, match=reason):
        to_onnx(source.fit(X, Y), X[:1])


@pytest.mark.parametrize(
    "options", [{"tokenizer": str.split}, {"analyzer": str.split}, {"token_pattern": r"\w(\w+)"}]
)
def test_a_vectorizer_with_code_or_a_pattern_of_its_own(options):
    with pytest.raises(ModelError, match=f"CountVectorizer: no converter handles {min(options)}="):
        to_onnx(s.fitted(CountVectorizer(**options), ["good food"]), ["good"])


def test_a_subclass_that_only_trains_in_its_own_way_is_exported():
    class Doubled(Ridge):
        def fit(self, X, y):
            return super().fit(X, 2 * y)

    s.check(Doubled().fit(X, Y), X[:1], X)


def registered(operator):
    class Negated(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.n_features_in_ = X.shape[1]
            return self

        def transform(self, X):
            return -np.abs(X)

    def shape(node):
        node.outputs[0].type = node.inputs[0].type

    def convert(scope, node, container):
        options = {"op_version": container.target_opset}
        inner = operator(node.inputs[0], **options) if operator else node.inputs[0]
        OnnxNeg(inner, output_names=node.outputs[:1], **options).add_to(scope, container)

    skl2onnx.update_registered_converter(Negated, f"Negated{bool(operator)}", shape, convert)
    return Negated().fit(X)


def test_a_registered_converter_is_used_and_checked():
    s.check(registered(OnnxAbs), X[:1], X - 1.5)
    with pytest.raises(ModelError, match=r"flipped signs.* is Negated"):
        to_onnx(registered(None), X[:1])


def test_xgboost_behind_a_sum_in_float32_is_refused_and_the_hint_works():
    source, narrow = make_pipeline(PCA(), s.xgb("Regressor")), X.astype(np.float32)
    with pytest.raises(ModelError, match=r"XGBRegressor.*last bit.*\nHint: train .* on float64"):
        to_onnx(source.fit(narrow, Y), narrow[:1])
    s.check(source.fit(X, Y), X[:1], X)


def test_bins_that_end_on_rounded_values_are_refused_and_midpoints_are_not():
    source = make_pipeline(
        p.Normalizer(), HistGradientBoostingRegressor(min_samples_leaf=2, max_iter=3)
    )
    s.check(source.fit(X, Y), X[:1], X)
    source.set_params(histgradientboostingregressor__max_bins=8)
    with pytest.raises(ModelError, match=r"HistGradientBoostingRegressor.*last bit"):
        to_onnx(source.fit(X, Y), X[:1])
