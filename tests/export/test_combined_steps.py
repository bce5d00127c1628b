"""Steps that are right alone, and whose combination differs on rows that X need not have."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import skrub
from sklearn.cluster import FeatureAgglomeration
from sklearn.compose import make_column_transformer
from sklearn.decomposition import FastICA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import MissingIndicator
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    QuantileTransformer,
    SplineTransformer,
)
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import (
    ExecutionError,
    ModelError,
    OnnxClassifier,
    SchemaError,
    accelerate,
    to_onnx,
)
from onnxtransform._export.converters.catboost_models.statistics import check_statistics
from onnxtransform._export.step import Declined
from tests.export.sources import assert_near, check, fitted, xgb

RANDOM = np.random.default_rng(0)
PRICES, NOISE = RANDOM.lognormal(1, 1, (600, 2)).round(2) + 0.01, RANDOM.normal(size=600)
SHOPS = pd.DataFrame({"city": ["Oslo", "Lima", "Lima"] * 20, "size": np.arange(60.0)})
LARGE = SHOPS["size"] > 30


def histograms():
    return HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2)


def logarithm():
    return FunctionTransformer(np.log1p)


@pytest.mark.parametrize("method", ["box-cox", "yeo-johnson"])
def test_a_power_transform_keeps_each_training_row_on_its_side_of_a_threshold(method):
    source = fitted(make_pipeline(PowerTransformer(method), histograms()), PRICES, NOISE)
    check(source, PRICES[:2], PRICES)


@pytest.mark.parametrize(
    "between",
    [
        PolynomialFeatures(),
        SplineTransformer(),
        Normalizer("max"),
        FeatureAgglomeration(1),
        FunctionTransformer(np.negative),
        FunctionTransformer(np.square),
    ],
    ids=repr,
)
def test_a_logarithms_last_bit_is_not_forgotten_in_the_next_step(between):
    source = fitted(make_pipeline(logarithm(), between, histograms()), PRICES, NOISE)
    with pytest.raises(ModelError, match=r"step HistGradientBoostingRegressor.*last bit"):
        to_onnx(source, PRICES[:2])


def test_xgboost_minds_such_a_last_bit_only_in_float32():
    source = make_pipeline(logarithm(), SplineTransformer(), xgb("Regressor"))
    narrow = PRICES.astype(np.float32)
    check(fitted(source, PRICES, NOISE), PRICES[:2], PRICES)
    with pytest.raises(ModelError, match=r"step XGBRegressor.*last bit"):
        to_onnx(fitted(source, narrow, NOISE), narrow[:2])


@pytest.mark.slow
def test_accelerate_answers_where_a_last_bit_stops_the_export():
    steps = PowerTransformer(), SplineTransformer(), histograms()
    source = fitted(make_pipeline(*steps), PRICES, NOISE)
    assert_near(accelerate(source, PRICES[:2]).predict(PRICES), source.predict(PRICES))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (PowerTransformer(), OneHotEncoder(handle_unknown="ignore")),
        (logarithm(), QuantileTransformer(n_quantiles=100)),
        (FastICA(random_state=0), KBinsDiscretizer(7)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_step_that_jumps_at_a_training_value_takes_no_rounded_one(first, second):
    source = fitted(make_pipeline(first, second), whole := np.ceil(PRICES))
    with pytest.raises(ModelError, match=f"step {type(second).__name__}.* rounds in"):
        to_onnx(source, whole[:1])


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder(), None], ids=repr)
def test_a_strict_encoder_refuses_in_a_column_that_no_tree_splits_on(encoder):
    X, later = SHOPS, SHOPS[:2].assign(city=["Oslo", "Pune"])
    if encoder is None:
        source, X, later = xgb(), *(each.astype({"city": "category"}) for each in (X, later))
    else:
        columns = make_column_transformer((encoder, ["city"]), remainder="passthrough")
        source = make_pipeline(columns, DecisionTreeClassifier())
    with pytest.raises(ValueError, match="categor"):
        fitted(source, X, LARGE).predict(later)
    ours = check(source, X)
    for method in (ours.predict, ours.predict_proba):
        with pytest.raises(ExecutionError, match=r"row 1.*'city'"):
            method(later)


def test_xgboost_behind_a_sparse_result_of_an_array_takes_no_sparse_table():
    counts = np.floor(PRICES / 3)
    union = make_union("passthrough", MissingIndicator(features="all", sparse=True))
    source = fitted(make_pipeline(union, xgb()), counts, counts[:, 0] == 0)
    ours, sparse = OnnxClassifier(to_onnx(source, counts)), scipy.sparse.csr_matrix(counts)
    assert_near(ours.predict_proba(counts), source.predict_proba(counts))
    sparse.data[:] = 0
    assert (source.predict_proba(sparse) != source.predict_proba(sparse.toarray())).any()
    with pytest.raises(SchemaError, match="sparse matrix"):
        ours.predict_proba(sparse)


@pytest.mark.slow
def test_drop_similar_keeps_the_columns_that_it_chose():
    X = SHOPS.assign(code=(SHOPS.city == "Oslo") * 1.0)
    steps = skrub.DropSimilar(0.9), skrub.TableVectorizer()
    source = fitted(make_pipeline(*steps), X)
    assert len(source[0].to_drop_) == 1
    check(source, X, X.assign(code=7.0), X.assign(city="Pune"))


@pytest.mark.parametrize("kind", ["FeatureFreq", "FloatTargetMeanValue"])
def test_catboosts_statistics_of_a_gpu_are_declined_by_name(kind):
    with pytest.raises(Declined, match=kind):
        check_statistics([{"ctr_type": kind}], {})
