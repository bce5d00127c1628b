"""Each listed predictor has the contributions that shap or its own linear function gives, or none."""

import warnings

import numpy as np
import pytest
import shap
from sklearn import calibration, compose, ensemble, multiclass, multioutput, svm
from sklearn import preprocessing as p
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from conformance import sklearn_models as m
from conformance.sklearn_judge import ORDINARY, TARGETS, TRAINING
from onnxtransform import ModelError, OnnxTransformer, to_onnx
from onnxtransform._export.converters import imblearn, table
from onnxtransform._model.metadata import read_metadata
from tests.export import explained as e

ROWS = ORDINARY[:45]
TREES = """
    DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
    ExtraTreesClassifier ExtraTreesRegressor GradientBoostingClassifier GradientBoostingRegressor
    HistGradientBoostingClassifier HistGradientBoostingRegressor IsolationForest
    RandomForestClassifier RandomForestRegressor
""".split()  # noqa: SIM905
AVERAGES = ["BaggingClassifier", "BaggingRegressor", "StackingRegressor", "VotingRegressor"]
CHAINS = ["ClassifierChain", "RegressorChain", "StackingClassifier"]
"""Their features include what other models say."""
REFUSED = """
    AdaBoostClassifier AdaBoostRegressor AffinityPropagation BayesianGaussianMixture Birch
    CalibratedClassifierCV CategoricalNB DummyClassifier DummyRegressor EllipticEnvelope
    GaussianMixture GaussianNB GaussianProcessRegressor IsotonicRegression KMeans
    KNeighborsClassifier KNeighborsRegressor LocalOutlierFactor MLPClassifier MLPRegressor MeanShift
    MiniBatchKMeans NearestCentroid NuSVC NuSVR OneClassSVM OneVsOneClassifier
    QuadraticDiscriminantAnalysis RadiusNeighborsClassifier RadiusNeighborsRegressor SVC SVR
    VotingClassifier
""".split()  # noqa: SIM905
"""With their first parameters. Some have values with a linear kernel, or around one model."""
ZERO_BY_DEFAULT = ("ElasticNet", "Lasso", "LassoLars", "QuantileRegressor")
NAMES = [name for role, name, _ in m.LISTED if role == "predict"]
LINEAR = sorted({*NAMES} - {*TREES, *AVERAGES, *CHAINS, *REFUSED, "BernoulliNB"})


def fits(name):
    model = m.start("predict", name)
    options = {"alpha": 0.01} if name in ZERO_BY_DEFAULT else {}
    found = [m.fit("predict", model, options, target) for target in m.targets_for("predict", model)]
    assert any(each is not None for each in found)
    return [each for each in found if each is not None]


def fit(model, target, X=TRAINING):
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, TARGETS[target])


def margins_of(source):
    """The function that a linear model's contributions sum to."""
    if hasattr(source, "_base_loss"):
        return lambda X: source._base_loss.link.link(source.predict(X))
    if isinstance(source, multioutput.MultiOutputClassifier):
        return lambda X: np.column_stack([each.decision_function(X) for each in source.estimators_])
    methods = "decision_function", "predict_joint_log_proba", "predict"
    return next(getattr(source, each) for each in methods if hasattr(source, each))


def of_shap(source, X):
    """shap takes no GradientBoosting of several classes, but does take each of its trees."""
    if isinstance(source, ensemble.GradientBoostingClassifier) and source.n_classes_ > 2:
        each = [sum(of_shap(tree, X) for tree in trees) for trees in source.estimators_.T]
        values = source.learning_rate * np.concatenate(each, axis=1)
        values[..., -1] += source._raw_predict_init(X)
        return values
    explainer = shap.TreeExplainer(source, feature_perturbation="tree_path_dependent")
    values = explainer.shap_values(X, check_additivity=False).reshape(*X.shape, -1)
    base = np.broadcast_to(np.ravel(explainer.expected_value), (len(X), 1, values.shape[2]))
    return np.concatenate([values, base], axis=1).transpose(0, 2, 1)


def of_member(source, X):
    is_linear = hasattr(source, "coef_")
    return e.of_linear(margins_of(source), X, TRAINING) if is_linear else of_shap(source, X)


def exported(source, X=TRAINING):
    """The metadata's tensor of margins is checked on the way."""
    if is_classifier(source) and (name := read_metadata(proto := to_onnx(source, X[:3])).margins):
        found = OnnxTransformer(proto, outputs=name).fit(X).transform(X)
        expected = source.decision_function(X).reshape(len(X), -1)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    return e.exported(source, X[:3])


def test_no_listed_predictor_goes_without_a_test():
    """A new one of scikit-learn's is held to be linear, until one of the lists above has it."""
    boosters = [
        f"{library}{task}"
        for library in ("lightgbm.LGBM", "xgboost.XGB", "catboost.CatBoost")
        for task in ("Classifier", "Regressor", "Ranker")
    ] + [
        f"{library}{task}"
        for library in ("xgboost.XGBRF", "onnxtransform.BareLightGBM", "onnxtransform.BareXGBoost")
        for task in ("Classifier", "Regressor")
    ]
    as_scikit_learns = ["sklearn.BaseSearchCV", "imblearn.Pipeline", "feature_engine.Pipeline"]
    own = [f"sklearn.{name}" for name in NAMES]
    assert {*table._PREDICTORS} == {*own, *boosters, *as_scikit_learns, *imblearn.PREDICTORS}


@pytest.mark.parametrize("name", TREES)
def test_trees_equal_shap(name):
    for source in fits(name):
        rows = m.training_rows(name)
        e.assert_explains(exported(source, rows), rows, of_shap(source, rows))


@pytest.mark.parametrize("name", LINEAR)
def test_linear_models_take_each_column_from_the_mean(name):
    for source in fits(name):
        expected = e.of_linear(margins_of(source), ROWS, TRAINING)
        if name.startswith("RFE"):  # which reads only some columns
            expected = expected[..., [*source.support_, True]]
        e.assert_explains(exported(source), ROWS, expected, background=TRAINING)


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_by_name(name):
    for source in fits(name):
        rows = m.training_rows(name)
        with pytest.raises(ModelError, match=f"no exact contributions: .*{name}"):
            exported(source, rows).contributions(rows, background=rows)


@pytest.mark.parametrize("name", CHAINS)
def test_chains_and_stacks_sum_to_their_last_margins(name):
    for source in fits(name):
        expected = margins_of(source)(ROWS).reshape(len(ROWS), -1)
        found = e.by_target(exported(source), ROWS, expected.shape[1], background=TRAINING)
        assert found.shape[2] > 2
        np.testing.assert_allclose(found.sum(axis=2), expected, atol=1e-5)


@pytest.mark.parametrize("target", ["two", "four"])
def test_linear_explainer_behind_a_scaler_needs_no_background(target):
    source = fit(make_pipeline(p.StandardScaler(), LogisticRegression()), target)
    background = shap.maskers.Independent(source[0].transform(TRAINING), max_samples=len(TRAINING))
    explained = shap.LinearExplainer(source[1], background)(source[0].transform(ROWS))
    values = explained.values.reshape(len(ROWS), 4, -1)
    expected = np.concatenate([values, explained.base_values.reshape(len(ROWS), 1, -1)], axis=1)
    e.assert_explains(exported(source), ROWS, expected.transpose(0, 2, 1))


@pytest.mark.parametrize("kind", [ensemble.RandomForestClassifier, ensemble.ExtraTreesRegressor])
def test_deep_forests_with_missing_values_and_weights(kind):
    random = np.random.default_rng(0)
    X = np.where(random.random((3000, 30)) < 0.1, np.nan, random.normal(size=(3000, 30)))
    source = kind(3, max_features=4, random_state=0)
    source.fit(X, random.integers(3, size=3000), sample_weight=random.random(3000))
    assert max(each.get_depth() for each in source.estimators_) > 25
    e.assert_explains(e.exported(source, X[:3]), X[:20], of_shap(source, X[:20]))


def test_categories_of_hist_gradient_boosting_follow_the_definition():
    """shap reads such a split as a threshold. The model puts the categorical column first."""
    X = np.floor(TRAINING).clip(0, 5)
    source = ensemble.HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=5)
    fit(source.set_params(categorical_features=[1]), "number", X)
    columns = [1, 0, 2, 3]

    def expectation(tree, place, known):
        node = tree.nodes[place]
        if node["is_leaf"]:
            return np.full(len(X), node["value"])
        share, column = (
            tree.nodes[node["left"]]["count"] / node["count"],
            columns[node["feature_idx"]],
        )
        if column in known and node["is_categorical"]:
            share = tree.raw_left_cat_bitsets[node["bitset_idx"], 0] >> X[:, column].astype(int) & 1
        elif column in known:
            share = X[:, column] <= node["num_threshold"]
        left, right = (expectation(tree, node[side], known) for side in ("left", "right"))
        return right + share * (left - right)

    def worth(known):
        sums = sum(expectation(tree, 0, known) for (tree,) in source._predictors)
        return sums + source._baseline_prediction.item()

    assert any(tree.nodes["is_categorical"].any() for (tree,) in source._predictors)
    np.testing.assert_allclose(worth({0, 1, 2, 3}), source.predict(X))
    e.assert_explains(e.exported(source, X), X, e.by_definition(worth, 4))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (svm.SVC(kernel="linear"), "two"),
        (svm.NuSVR(kernel="linear"), "number"),
        (svm.OneClassSVM(kernel="linear"), "number"),
        (KernelRidge(), "numbers"),
        (compose.TransformedTargetRegressor(Ridge(), transformer=p.StandardScaler()), "numbers"),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_further_linear_functions(source, target):
    expected = e.of_linear(margins_of(fit(source, target)), ROWS, TRAINING)
    e.assert_explains(exported(source), ROWS, expected, background=TRAINING)


def test_bernoulli_bayes_is_linear_in_its_binarized_features():
    source = fit(BernoulliNB(binarize=1.0), "four")
    plain = fit(BernoulliNB(binarize=None), "four", TRAINING > 1)
    expected = e.of_linear(plain.predict_joint_log_proba, ROWS > 1, TRAINING > 1)
    e.assert_explains(exported(source), ROWS, expected, background=TRAINING)


def test_three_machines_for_three_classes_are_not_taken_for_their_margins():
    source = svm.SVC(kernel="linear", decision_function_shape="ovo")
    with pytest.raises(ModelError, match="SVC does not have one sum for each class"):
        exported(source.fit(TRAINING, TARGETS["four"].clip(20))).contributions(ROWS)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (ensemble.BaggingRegressor(n_estimators=4, max_features=3, random_state=0), "number"),
        (ensemble.BaggingClassifier(n_estimators=4, max_features=3, random_state=0), "four"),
        (
            ensemble.BaggingClassifier(n_estimators=4, bootstrap_features=True, random_state=0),
            "two",
        ),
    ],
)
def test_bagging_is_the_mean_of_its_members(source, target):
    members = zip(fit(source, target).estimators_, source.estimators_features_, strict=True)
    each = [of_shap(tree, ROWS[:, own]) @ np.eye(5)[[*own, 4]] for tree, own in members]
    e.assert_explains(exported(source), ROWS, np.mean(each, axis=0))


def test_votes_and_stacks_of_regressors_weigh_their_members():
    members = [("a", make_pipeline(p.StandardScaler(), Ridge())), ("b", DecisionTreeRegressor())]
    for source in (
        ensemble.VotingRegressor(members, weights=[1, 3]),
        ensemble.StackingRegressor(members),
    ):
        linear, tree = fit(source, "number").estimators_
        final = getattr(source, "final_estimator_", None)
        first, second = [0.25, 0.75] if final is None else final.coef_
        expected = first * e.of_linear(linear.predict, ROWS, TRAINING) + second * of_shap(
            tree, ROWS
        )
        expected[..., -1] += getattr(final, "intercept_", 0)
        e.assert_explains(exported(source), ROWS, expected)


def test_a_soft_vote_of_forests_sums_to_its_probabilities_and_one_with_margins_is_refused():
    members = [("a", ensemble.ExtraTreesClassifier(2)), ("b", DecisionTreeClassifier())]
    source = fit(ensemble.VotingClassifier(members, voting="soft"), "four")
    expected = np.mean([of_shap(each, ROWS) for each in source.estimators_], axis=0)
    e.assert_explains(exported(source), ROWS, expected)
    fit(source.set_params(b=LogisticRegression()), "four")
    with pytest.raises(ModelError, match="VotingClassifier is no weighted sum"):
        exported(source).contributions(ROWS, background=TRAINING)


@pytest.mark.parametrize(
    ("wrapper", "member", "target"),
    [
        (
            multiclass.OneVsRestClassifier,
            ensemble.GradientBoostingClassifier(n_estimators=3),
            "four",
        ),
        (multiclass.OneVsRestClassifier, DecisionTreeClassifier(), "labels"),
        (multioutput.MultiOutputClassifier, ensemble.RandomForestClassifier(2), "labels"),
        (
            multioutput.MultiOutputRegressor,
            ensemble.GradientBoostingRegressor(n_estimators=3),
            "numbers",
        ),
    ],
)
def test_each_class_or_target_is_explained_by_its_own_member(wrapper, member, target):
    source = fit(wrapper(member), target)
    expected = np.stack([of_shap(each, ROWS)[:, -1] for each in source.estimators_], axis=1)
    e.assert_explains(exported(source), ROWS, expected)


def test_a_forest_with_several_labels_sums_to_the_probability_of_each():
    source = fit(ensemble.RandomForestClassifier(3, random_state=0), "labels")
    expected = np.column_stack([each[:, 1] for each in source.predict_proba(ROWS)])
    np.testing.assert_allclose(e.by_target(exported(source), ROWS, 3).sum(2), expected, atol=1e-5)


@pytest.mark.parametrize(
    "regressor", [DecisionTreeRegressor(random_state=0), PoissonRegressor()], ids=["tree", "link"]
)
@pytest.mark.parametrize(
    "transformer", [p.FunctionTransformer(np.log1p, np.expm1), p.QuantileTransformer(n_quantiles=9)]
)
def test_behind_a_curved_target_the_inner_regressor_is_explained(regressor, transformer):
    source = fit(compose.TransformedTargetRegressor(regressor, transformer=transformer), "number")
    expected = of_member(source.regressor_, ROWS)
    e.assert_explains(exported(source), ROWS, expected, background=TRAINING)


@pytest.mark.parametrize("member", [LogisticRegression(), ensemble.RandomForestClassifier(3)])
def test_one_sigmoid_calibrator_sums_to_the_log_odds_of_its_probability(member):
    source = fit(calibration.CalibratedClassifierCV(FrozenEstimator(fit(member, "two"))), "two")
    (calibrator,) = source.calibrated_classifiers_[0].calibrators
    expected = -calibrator.a_ * of_member(member, ROWS)[:, -1] - [0, 0, 0, 0, calibrator.b_]
    shares = source.predict_proba(ROWS)
    np.testing.assert_allclose(1 / (1 + np.exp(-expected.sum(axis=1))), shares[:, 1])
    options = {"background": TRAINING} if hasattr(member, "coef_") else {}
    e.assert_explains(exported(source), ROWS, expected, **options)


@pytest.mark.parametrize("target", ["two", "four indices"])
def test_one_temperature_sums_to_the_logits_of_its_probabilities(target):
    source = calibration.CalibratedClassifierCV(LogisticRegression(), method="temperature")
    shares = fit(source.set_params(ensemble=False), target).predict_proba(ROWS)
    count = len(source.classes_)
    sums = e.by_target(exported(source), ROWS, count if count > 2 else 1, background=ROWS).sum(2)
    powers = np.exp(sums if count > 2 else np.c_[np.zeros(len(ROWS)), sums])
    np.testing.assert_allclose(powers / powers.sum(axis=1, keepdims=True), shares, atol=1e-5)


@pytest.mark.parametrize("name", sorted(imblearn.PREDICTORS))
def test_the_ensembles_of_imbalanced_learn(name):
    kind = getattr(pytest.importorskip("imblearn.ensemble"), name.partition(".")[2])
    model = exported(source := fit(kind(n_estimators=2, random_state=0), "two"))
    if "Balanced" in name:
        expected = source.predict_proba(ROWS)[:, 1]
        np.testing.assert_allclose(model.contributions(ROWS).sum(axis=1), expected, atol=1e-5)
    else:
        with pytest.raises(ModelError, match="no exact contributions"):
            model.contributions(ROWS)
