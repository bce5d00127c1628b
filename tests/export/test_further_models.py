"""Projections, clusters and wrappers with their defaults, and the further methods of each."""

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster, decomposition, dummy, kernel_approximation, mixture
from sklearn.covariance import EllipticEnvelope
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import RFE
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, SGDOneClassSVM
from sklearn.multioutput import RegressorChain
from sklearn.neighbors import NearestCentroid
from sklearn.random_projection import SparseRandomProjection
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import OneClassSVM

from onnxtransform import accelerate
from tests.export import sources as s

_RANDOM = np.random.default_rng(0)
X, LATER = (pd.DataFrame(_RANDOM.lognormal(size=(90, 4)), columns=[*"abcd"]) for _ in range(2))
NUMBERS = np.c_[X.a - X.b, X.c * X.d]
WORDS = np.array(["low", "middle", "high"])[np.digitize(NUMBERS[:, 0], [0, 1])]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "y"),
    [
        (decomposition.FastICA(2, random_state=0), None),
        (decomposition.FactorAnalysis(2, rotation="varimax"), None),
        (SparseRandomProjection(3, random_state=0), None),
        (cluster.FeatureAgglomeration(), None),
        (kernel_approximation.Nystroem(n_components=9, random_state=0), None),
        (kernel_approximation.RBFSampler(n_components=9, random_state=0), None),
        (KernelRidge(kernel="rbf"), NUMBERS),
        (PLSRegression(), NUMBERS),
        (RegressorChain(Ridge(), order=[1, 0]), NUMBERS),
        (dummy.DummyRegressor(strategy="median"), NUMBERS),
        (dummy.DummyClassifier(), WORDS),
        (NearestCentroid(), WORDS),
        (RFE(LogisticRegression()), WORDS),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_export_equals_its_source(source, y):
    s.check(s.fitted(source, X, y), X[:1], LATER)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "source",
    [
        cluster.KMeans(3, random_state=0),
        mixture.GaussianMixture(3, random_state=0),
        mixture.BayesianGaussianMixture(n_components=3, covariance_type="diag", random_state=0),
        EllipticEnvelope(random_state=0),
        OneClassSVM(),
        SGDOneClassSVM(random_state=0),
        NearestCentroid(priors="empirical"),
        RFE(LogisticRegression()),
        SelfTrainingClassifier(LogisticRegression()),
    ],
    ids=lambda each: type(each).__name__,
)
def test_each_method_of_an_accelerated_model(source):
    fast = accelerate(s.fitted(source, X, (NUMBERS[:, 0] > 0).astype(int)), X)
    for name in ("predict", "predict_proba", "decision_function", "score_samples", "transform"):
        if hasattr(source, name):
            s.assert_near(getattr(fast, name)(LATER), getattr(source, name)(LATER))
