"""Each classifier and outlier detector that the converters export means what its source does."""

import json
import pickle
import warnings

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx._supported_operators import sklearn_operator_name_map
from sklearn import base, cluster, ensemble, linear_model, multiclass, neighbors, svm, tree
from sklearn.utils import all_estimators

from onnxtransform import ExecutionError, ModelError, OnnxClassifier, OnnxTransformWarning, to_onnx
from tests.helpers import ROOT, assert_close, model, plain_ort, save, skip_up_to

RANDOM = np.random.default_rng(0)
X = (RANDOM.integers(0, 640, (150, 4)) / 128).astype(np.float32)  # exact in float32
SIGNAL = X[:, 0] - X[:, 1] + RANDOM.normal(0, 1, len(X))
TWO, THREE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-1, 1])
TARGETS = {
    "0 1": TWO,
    "1 2": TWO + 1,
    "-1 1": TWO * 2 - 1,
    "strings": np.array(["no", "yes"])[TWO],
    "three": THREE * 2 + 1,
}
LOGISTIC, TREE = linear_model.LogisticRegression(), tree.DecisionTreeClassifier(max_depth=3)
MEMBERS = [("logistic", LOGISTIC), ("tree", TREE)]
SMALL = {"n_estimators": 5, "max_iter": 30, "random_state": 0, "radius": 3.0}
ARGUMENTS = {
    "OneVsOneClassifier": {"estimator": LOGISTIC},
    "OneVsRestClassifier": {"estimator": LOGISTIC},
    "FixedThresholdClassifier": {"estimator": LOGISTIC},
    "TunedThresholdClassifierCV": {"estimator": LOGISTIC},
    "StackingClassifier": {"estimators": MEMBERS},
    "VotingClassifier": {"estimators": MEMBERS, "voting": "soft", "flatten_transform": False},
}
SEVERAL_TARGETS = ("MultiOutputClassifier", "ClassifierChain")


def small(kind, **arguments):
    estimator = kind(**ARGUMENTS.get(kind.__name__, {}), **arguments)
    return estimator.set_params(**{k: v for k, v in SMALL.items() if k in estimator.get_params()})


SOURCES = {
    **{
        name: small(kind)
        for name, kind in all_estimators("classifier")
        if kind in sklearn_operator_name_map and name not in SEVERAL_TARGETS
    },
    "SVC with probabilities": svm.SVC(probability=True, random_state=0),
    "SGDClassifier with log loss": small(linear_model.SGDClassifier, loss="log_loss"),
    "SGDClassifier with modified Huber loss": small(
        linear_model.SGDClassifier, loss="modified_huber"
    ),
    "OneVsRestClassifier of SVC": multiclass.OneVsRestClassifier(svm.SVC()),
    "OneVsRestClassifier of LinearSVC": multiclass.OneVsRestClassifier(svm.LinearSVC()),
    "LGBMClassifier": lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
    "XGBClassifier": xgboost.XGBClassifier(n_estimators=5, n_jobs=1),
    "CatBoostClassifier": catboost.CatBoostClassifier(
        5, verbose=0, allow_writing_files=False, thread_count=1
    ),
}
BINARY = ("0 1", "1 2", "-1 1", "strings")
CONVERTER_FAULTS = {
    "GaussianProcessClassifier": dict.fromkeys(TARGETS, FAILS := ["fails"]),
    "LinearDiscriminantAnalysis": {classes: ["predict_proba"] for classes in BINARY},
    "OneVsOneClassifier": dict.fromkeys(("1 2", "-1 1", "strings", "three"), FAILS),
    "OneVsRestClassifier of SVC": {
        classes: ["predict", "decision_function"] for classes in TARGETS
    },
    "OneVsRestClassifier of LinearSVC": {
        **{classes: ["predict", "decision_function"] for classes in BINARY},
        "three": ["decision_function"],
    },
    "RadiusNeighborsClassifier": dict.fromkeys(TARGETS, FAILS),
    "SGDClassifier with log loss": {"three": ["predict"]},
    "SGDClassifier with modified Huber loss": {"three": ["predict"]},
    "TunedThresholdClassifierCV": {classes: ["predict"] for classes in BINARY},
}
"""By source and classes, what is wrong under plain ONNX Runtime too. The manual lists each."""


def exported(source, folder):
    types = [("X", FloatTensorType([None, X.shape[1]]))]
    if isinstance(source, catboost.CatBoostClassifier):
        source.save_model(folder / "model.onnx", format="onnx")
        return folder / "model.onnx"
    if isinstance(source, lightgbm.LGBMClassifier):
        return onnxmltools.convert_lightgbm(source, initial_types=types)
    if isinstance(source, xgboost.XGBClassifier):
        return onnxmltools.convert_xgboost(source, initial_types=types)
    if isinstance(source, ensemble.HistGradientBoostingClassifier):
        skip_up_to("onnx", "1.20", "refuses the booleans that skl2onnx gives for these trees")
    return skl2onnx.to_onnx(source, X[:1], target_opset={"": 18, "ai.onnx.ml": 3})


def differences(ours, source):
    found = [] if ours.classes_.tolist() == np.ravel(source.classes_).tolist() else ["classes_"]
    for method in ("predict", "predict_proba", "decision_function"):
        if not hasattr(ours, method):
            continue
        result = getattr(ours, method)(X)
        if not hasattr(source, method):
            found.append(method)
        elif method == "predict":
            found += [method] * (result.tolist() != np.ravel(source.predict(X)).tolist())
        else:
            expected = getattr(source, method)(X)
            same = result.shape == expected.shape and np.allclose(result, expected, 1e-4, 2e-4)
            found += [method] * (not same)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("classes", TARGETS)
@pytest.mark.parametrize("name", SOURCES)
def test_a_classifier_equals_its_source(name, classes, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        try:
            source = base.clone(SOURCES[name]).fit(X, TARGETS[classes])
        except ValueError as error:
            pytest.skip(f"the source does not take these classes: {error}")
        faults = CONVERTER_FAULTS.get(name, {}).get(classes, [])
        try:
            found = differences(OnnxClassifier(exported(source, tmp_path)).fit(X), source)
        except (ValueError, NotImplementedError):
            if faults != FAILS:
                raise
            found = FAILS
    assert found == faults
    assert not faults or name.split()[0] in (ROOT / "docs" / "rows.md").read_text()


@pytest.mark.parametrize(
    "source",
    [
        small(ensemble.IsolationForest),
        svm.OneClassSVM(nu=0.2),
        small(linear_model.SGDOneClassSVM),
        neighbors.LocalOutlierFactor(novelty=True),
    ],
    ids=lambda source: type(source).__name__,
)
def test_an_outlier_detector_has_margins(source, tmp_path):
    source.fit(X)
    ours = OnnxClassifier(exported(source, tmp_path))
    assert hasattr(ours, "decision_function") and not hasattr(ours, "predict_proba")
    ours.fit(X[source.predict(X) == 1])  # whose margins all look like probabilities
    assert ours.classes_.tolist() == [-1, 1] and not hasattr(ours, "predict_proba")
    assert_close(ours.decision_function(X), source.decision_function(X), 1e-3)
    clear = np.abs(source.decision_function(X)) > 1e-3
    assert ours.predict(X[clear]).tolist() == source.predict(X[clear]).tolist()


def test_a_pickle_that_took_margins_for_probabilities_says_so_until_it_is_fitted_again():
    """Its model gives its input as the margin, and it was fitted on two inliers."""
    file = ROOT / "tests" / "estimators" / "pickles" / "outlier-detector-of-format-3.pickle"
    ours, rows = pickle.loads(file.read_bytes()), np.array([[0.25], [-0.5]])
    for method in (ours.predict, ours.predict_proba):
        with pytest.raises(ModelError, match=r"(?s)classes are -1, 1.*call fit"):
            method(rows[:1])
    again = pickle.loads(pickle.dumps(ours.fit(rows[:1])))
    assert again.predict(rows).tolist() == [1, -1]
    assert again.decision_function(rows).tolist() == [0.25, -0.5]


@pytest.mark.parametrize("clusters", [2, 4])
def test_the_nearest_centre_has_the_best_score(clusters, tmp_path):
    source = cluster.KMeans(clusters, random_state=0).fit(X)
    ours = OnnxClassifier(exported(source, tmp_path)).fit(X)
    margins = ours.decision_function(X)
    best = margins > 0 if clusters == 2 else margins.argmax(axis=1)
    assert best.tolist() == ours.predict(X).tolist() == source.predict(X).tolist()
    assert plain_ort(to_onnx(ours, X), {"X": X})[1].argmax(axis=1).tolist() == best.tolist()


def labelled(label):
    body = f"p = Softmax(x) {label}"
    return model(
        f"(float[N,2] x) => (int64[N] label, float[N,2] p) {{ {body} }}", one=1, low=np.float32(0.2)
    )


def test_a_label_that_contradicts_the_probabilities_is_never_picked_silently():
    net, rows = (
        labelled("a = Abs(x) label = ArgMax<axis=1, keepdims=0>(a)"),
        np.array([[1.0, 2], [1, -2]]),
    )
    ours = OnnxClassifier(net).fit(rows[:1])
    for method in (ours.predict, ours.predict_proba):
        with pytest.raises(
            ExecutionError, match=r"(?s)row 1 is 1, but 0 has.*label='label'.*proba='p'"
        ):
            method(rows)
    assert OnnxClassifier(net, label="label").fit(rows).predict(rows).tolist() == [1, 1]
    assert OnnxClassifier(net, proba="p").fit(rows).predict(rows).tolist() == [1, 0]
    assert ours.predict([[1, 1.00001], [-1, -1.00001]]).tolist() == [1, 1]  # a tie


def test_a_label_from_a_threshold_is_used_with_a_warning():
    net = labelled("s = Gather<axis=1>(p, one) b = Greater(s, low) label = Cast<to=7>(b)")
    ours = OnnxClassifier(net).fit([[0.0, 5]])
    with pytest.warns(OnnxTransformWarning, match="threshold"):
        assert ours.predict([[1.0, 0], [9, 0]]).tolist() == [1, 0]


def test_a_multi_label_model_gets_a_sigmoid_for_each_class(tmp_path):
    net = model("(float[N,3] x) => (float[N,3] logits) { logits = Identity(x) }")
    path, rows = save(net, tmp_path / "onnx" / "model.onnx"), np.array([[2, 2, -2]], "f")
    (tmp_path / "config.json").write_text(
        json.dumps({"problem_type": "multi_label_classification"})
    )
    ours = OnnxClassifier(path).fit(rows)
    loaded = [pickle.loads(pickle.dumps(each)) for each in (ours, OnnxClassifier(path))]
    (tmp_path / "config.json").unlink()
    expected = [[0.880797, 0.880797, 0.119203]]
    for each in (ours, loaded[0], base.clone(loaded[0]).fit(rows), loaded[1].fit(rows)):
        assert_close(each.predict_proba(rows), expected)
    assert_close(plain_ort(to_onnx(ours, rows), {"X": rows})[1], expected)
    assert_close(OnnxClassifier(path).fit(rows).predict_proba(rows).sum(), 1)


def test_labels_need_no_scores_that_add_up():
    body = "p = Sigmoid(x) label = ArgMax<axis=1, keepdims=0>(p)"
    net = model(f"(float[N,2] x) => (int64[N] label, float[N,2] p) {{ {body} }}")
    assert OnnxClassifier(net).fit([[0.0, 0.0]]).predict([[3.0, 5.0]]).tolist() == [1]
