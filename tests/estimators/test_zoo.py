"""Exports from real converters, scored with no argument but the model, against their sources."""

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common import data_types as tool_types
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import (
    calibration,
    cluster,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline, make_union

from onnxtransform import OnnxTransformer
from tests.helpers import assert_close, columns

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
# Sixteenths are exact in float32, so no value sits on the wrong side of a tree's threshold.
X = pd.DataFrame(RANDOM.integers(-40, 40, (120, 4)) / 16, columns=list("abcd")).astype(np.float32)
BINARY = (X.a + X.b > 0).to_numpy(int)
WORDS = np.array(["low", "mid", "high"])[np.digitize(X.c, [-1, 1])]
TARGET = (X.a * 2 - X.d).to_numpy()
TWO = np.column_stack([TARGET, X.b])
Logistic = linear_model.LogisticRegression


def scaled(estimator):
    return make_pipeline(preprocessing.StandardScaler(), estimator)


def score(export, data, backend):
    return pd.DataFrame(columns(OnnxTransformer(export, backend=backend).fit_transform(data)))


def check_classifier(result, estimator, data):
    assert result.iloc[:, 0].tolist() == np.ravel(estimator.predict(data)).tolist()
    assert [name.rsplit("_", 1)[1] for name in result.columns[1:]] == [
        str(c) for c in estimator.classes_
    ]
    assert_close(result.iloc[:, 1:], estimator.predict_proba(data))


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (scaled(Logistic()), WORDS),
        (
            make_pipeline(
                preprocessing.PolynomialFeatures(), preprocessing.StandardScaler(), Logistic()
            ),
            BINARY,
        ),
        (scaled(neural_network.MLPClassifier((8,), max_iter=50, random_state=0)), WORDS),
        (ensemble.RandomForestClassifier(11, random_state=0), BINARY),
        (ensemble.ExtraTreesClassifier(5, random_state=0), WORDS),
        (ensemble.GradientBoostingClassifier(n_estimators=5), BINARY),
        (tree.DecisionTreeClassifier(max_depth=3), WORDS),
        (naive_bayes.GaussianNB(), WORDS),
        (discriminant_analysis.LinearDiscriminantAnalysis(), WORDS),
        (multiclass.OneVsRestClassifier(Logistic()), WORDS),
        (calibration.CalibratedClassifierCV(Logistic(), cv=2), BINARY),
        (ensemble.BaggingClassifier(Logistic(), 3, random_state=0), BINARY),
        (
            ensemble.VotingClassifier(
                [("a", Logistic()), ("b", naive_bayes.GaussianNB())],
                voting="soft",
                flatten_transform=False,
            ),
            BINARY,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_classifiers(backend, estimator, y):
    export = to_onnx(estimator.fit(X, y), X[:1].to_numpy())
    check_classifier(score(export, X, backend), estimator, X)


@pytest.mark.parametrize(
    ("estimator", "y", "methods"),
    [
        (linear_model.Ridge(), TARGET, ["predict"]),
        (scaled(svm.SVR()), TARGET, ["predict"]),
        (neighbors.KNeighborsRegressor(1), TARGET, ["predict"]),
        (ensemble.RandomForestRegressor(5, random_state=0), TWO, ["predict"]),
        (
            neural_network.MLPRegressor(hidden_layer_sizes=(8,), max_iter=20, random_state=0),
            TWO,
            ["predict"],
        ),
        (multioutput.MultiOutputRegressor(linear_model.Ridge()), TWO, ["predict"]),
        (decomposition.PCA(2), None, ["transform"]),
        (
            make_union(preprocessing.MinMaxScaler(), decomposition.TruncatedSVD(2)),
            None,
            ["transform"],
        ),
        (
            preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
            None,
            ["transform"],
        ),
        (cluster.KMeans(3, random_state=0), None, ["predict", "transform"]),
        (mixture.GaussianMixture(2, random_state=0), None, ["predict", "predict_proba"]),
        (
            ensemble.IsolationForest(n_estimators=5, random_state=0),
            None,
            ["predict", "decision_function"],
        ),
        (svm.OneClassSVM(nu=0.01, gamma=0.01, tol=10), None, ["predict", "decision_function"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_regressors_transformers_clusters_and_outliers(backend, estimator, y, methods):
    export = to_onnx(estimator.fit(X, y), X[:1].to_numpy(), target_opset={"": 18, "ai.onnx.ml": 3})
    fresh = X + np.float32(1 / 64)
    expected = np.column_stack([getattr(estimator, method)(fresh) for method in methods])
    assert_close(score(export, fresh, backend), expected)


@pytest.mark.parametrize("rows", [2, 120])
def test_a_multi_output_forest(backend, rows):
    y = np.column_stack([BINARY, X.c > 0])
    forest = ensemble.RandomForestClassifier(5, random_state=0).fit(X, y)
    export = to_onnx(forest, X[:1].to_numpy(), options={"zipmap": False})
    expected = np.hstack([forest.predict(X), *forest.predict_proba(X)])
    assert_close(score(export, X[:rows], backend), expected[:rows])


def test_a_multi_output_classifier(backend):
    both = multioutput.MultiOutputClassifier(Logistic()).fit(X, np.column_stack([BINARY, X.c > 0]))
    result = score(to_onnx(both, X[:1].to_numpy(), options={"zipmap": False}), X, backend)
    assert_close(result.iloc[:, :2], both.predict(X))
    assert_close(result.iloc[:, 2].tolist(), np.stack(both.predict_proba(X), axis=1))


def test_a_mixed_frame(table, backend):
    frame = X.assign(**{"home.dest": WORDS, "Pclass": BINARY + 1, "a": X.a.where(X.b > -2)})
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    features = make_column_transformer(
        (numbers, ["a", "b", "c", "d"]),
        (preprocessing.OneHotEncoder(), ["home.dest"]),
        (preprocessing.OrdinalEncoder(), ["Pclass"]),
    )
    pipeline = make_pipeline(features, Logistic()).fit(frame, (TARGET > 0).astype(int))
    export = to_onnx(pipeline, frame[:1].astype({"home.dest": object}))
    data = table({name: frame[name] for name in reversed(frame.columns)})
    check_classifier(score(export, data, backend), pipeline, frame)


@pytest.mark.parametrize(
    "kind", [feature_extraction.text.CountVectorizer, feature_extraction.text.TfidfVectorizer]
)
def test_text(table, backend, kind):
    texts = [
        " ".join(RANDOM.choice(["Good", "bad", "film", "plot"], count % 7)) for count in range(120)
    ]
    pipeline = make_pipeline(kind(ngram_range=(1, 2)), Logistic()).fit(texts, WORDS)
    export = to_onnx(pipeline, initial_types=[("text", StringTensorType([None, 1]))])
    check_classifier(score(export, table({"review": texts}), backend), pipeline, texts)
    plan = OnnxTransformer(export).fit(texts).plan_
    assert (plan.alone_because, plan.not_native) == (None, None)


def test_dicts(backend):
    cells = [
        {"a": float(a), "word": str(word)} if a > -2 else {}
        for a, word in zip(X.a, WORDS, strict=True)
    ]
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), Logistic()).fit(cells, BINARY)
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    export = to_onnx(pipeline, initial_types=[("cell", kind)])
    check_classifier(score(export, pd.Series(cells), backend), pipeline, cells)


def boosted(estimator, folder):
    types = [("input", tool_types.FloatTensorType([None, 4]))]
    if "LGBM" in type(estimator).__name__:
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if "XGB" in type(estimator).__name__:
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    estimator.save_model(str(folder / "m.onnx"), format="onnx")
    return folder / "m.onnx"


QUIET = {"verbose": False, "allow_writing_files": False}


@pytest.mark.parametrize("y", [BINARY, np.digitize(X.c, [-1, 1])], ids=["binary", "three"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: lightgbm.LGBMClassifier(n_estimators=5, verbose=-1),
        lambda: xgboost.XGBClassifier(n_estimators=5),
        lambda: catboost.CatBoostClassifier(5, **QUIET),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_boosted_classifiers(tmp_path, capfd, backend, make, y):
    estimator = make().fit(X.to_numpy(), y)
    export = boosted(estimator, tmp_path)
    capfd.readouterr()
    result = score(export, X, backend)
    assert capfd.readouterr().err == ""
    check_classifier(result, estimator, X.to_numpy())


@pytest.mark.parametrize(
    "estimator",
    [
        lightgbm.LGBMRegressor(n_estimators=5, verbose=-1),
        xgboost.XGBRegressor(n_estimators=5),
        catboost.CatBoostRegressor(5, **QUIET),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_boosted_regressors(tmp_path, backend, estimator):
    estimator.fit(X.to_numpy(), TARGET)
    assert_close(score(boosted(estimator, tmp_path), X, backend), estimator.predict(X.to_numpy()))
