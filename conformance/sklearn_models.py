"""Tiny models of each listed estimator, and the values to try for its parameters."""

import inspect
import numbers
import warnings

import numpy as np
from sklearn import ensemble, linear_model, svm, tree
from sklearn import preprocessing as p
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.gaussian_process import kernels as k
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import _param_validation as constraints
from sklearn.utils import all_estimators

from conformance.sklearn_judge import TARGETS, TRAINING
from onnxtransform._export.converters.lists import PREDICTORS, TRANSFORMERS

CLASSES = dict(all_estimators())
LISTED = [
    (role, name.removeprefix("sklearn."), entry.parameters)
    for role, table in {"transform": TRANSFORMERS, "predict": PREDICTORS}.items()
    for name, entry in table.items()
    if name.startswith("sklearn.") and entry.parameters is not None
]
Logistic, Ridge = linear_model.LogisticRegression, linear_model.Ridge
SMALL = {"n_estimators": 3, "n_components": 2, "cv": 2, "max_iter": 30, "random_state": 0}
SMALL |= {"n_quantiles": 9, "hidden_layer_sizes": (5,), "n_clusters": 3, "k": 2, "n_bins": 3}
_CLASSIFIERS = [("a", Logistic()), ("b", tree.DecisionTreeClassifier(max_depth=3))]
_REGRESSORS = [("a", Ridge()), ("b", tree.DecisionTreeRegressor(max_depth=3))]
_STARTS = {
    "ColumnTransformer": {"transformers": [("a", p.StandardScaler(), [2, 1])]},
    "FeatureUnion": {"transformer_list": [("a", p.Normalizer()), ("b", "passthrough")]},
    "GenericUnivariateSelect": {"param": 1},
    "LocalOutlierFactor": {"novelty": True},
    "NuSVC": {"nu": 0.3, "max_iter": -1},
    "SVC": {"max_iter": 2000},
    "StackingClassifier": {"estimators": _CLASSIFIERS},
    "StackingRegressor": {"estimators": _REGRESSORS},
    "VotingClassifier": {"estimators": _CLASSIFIERS},
    "VotingRegressor": {"estimators": _REGRESSORS},
    "MultiOutputRegressor": {"estimator": Ridge()},
    "OrthogonalMatchingPursuitCV": {"max_iter": 3},
    "RANSACRegressor": {"max_trials": 5},
    "TheilSenRegressor": {"max_subpopulation": 20},
    "HistGradientBoostingClassifier": {"max_iter": 3, "min_samples_leaf": 5},
    "HistGradientBoostingRegressor": {"max_iter": 3, "min_samples_leaf": 5, "quantile": 0.3},
    "MissingIndicator": {"features": "all"},
    "AffinityPropagation": {"max_iter": 200},
    "DummyClassifier": {"constant": "no"},
    "DummyRegressor": {"constant": 2.5, "quantile": 0.3},
    "IterativeImputer": {"max_iter": 2},
    "RadiusNeighborsClassifier": {"radius": 3.1, "outlier_label": "most_frequent"},
    "RadiusNeighborsRegressor": {"radius": 3.1},
    "RegressorChain": {"estimator": Ridge(), "order": [1, 0]},
    "ClassifierChain": {"estimator": Logistic(), "order": [1, 2, 0]},
    "SelfTrainingClassifier": {"estimator": Logistic()},
    **{name: {"n_components": 1} for name in ("CCA", "PLSCanonical", "PLSSVD")},
}
_MEMBERS = [svm.LinearSVC(), svm.SVC(), GaussianNB(), tree.DecisionTreeClassifier(max_depth=3)]
_EXAMPLES = {
    "binarize": [0.6],
    "categorical_features": [None, [3]],
    "coef0": [0.5],
    "degree": [2],
    "drop": ["first"],
    "encoded_missing_value": [-2],
    "feature_range": [(-2, 3)],
    "func": [np.log, np.log1p, np.abs],
    "gamma": [0.1],
    "inverse_func": [np.exp],
    "kw_args": [{}],
    "learning_rate": [0.3],
    "max_value": [2, [1, 2, 3, np.inf]],
    "min_value": [1.5],
    "missing_values": [0, -1],
    "n_neighbors": [1, 4],
    "outlier_label": [None],
    "p": [1, 3],
    "pos_label": ["no"],
    "power": [0, 1, 1.5],
    "radius": [1.3],
    "threshold": [0.3],
    "transformer_weights": [{"a": 0.25}],
    "unknown_value": [-1],
    "weights": [[1, 3]],
    "transformer": [p.StandardScaler(), p.PowerTransformer(), p.QuantileTransformer(n_quantiles=9)],
    "remainder": ["passthrough", p.MinMaxScaler()],
    "GaussianProcessRegressor.kernel": [
        k.ConstantKernel(2.0) * k.RBF([1, 2, 1, 3]) + k.WhiteKernel(),
        k.DotProduct() ** 2 + k.WhiteKernel(),
        *(k.Matern(nu=nu) + k.WhiteKernel() for nu in (0.5, 1.5, 2.5, np.inf)),
        k.RationalQuadratic() + k.WhiteKernel(),
        k.ExpSineSquared(3, 50) * k.RBF(9) + k.WhiteKernel(5),
    ],
    **{
        f"{name}.estimator": _MEMBERS
        for name in """OneVsRestClassifier OneVsOneClassifier CalibratedClassifierCV
        BaggingClassifier AdaBoostClassifier FixedThresholdClassifier""".split()  # noqa: SIM905
    },
    "SplineTransformer.degree": [1, 2, 4],
    "IterativeImputer.estimator": [Ridge(), tree.DecisionTreeRegressor(max_depth=3), svm.SVR()],
    "RegressorChain.estimator": [tree.DecisionTreeRegressor(max_depth=3)],
    "StackingClassifier.final_estimator": [svm.LinearSVC(), ensemble.RandomForestClassifier(3)],
}
COMPANIONS = {
    "handle_unknown=use_encoded_value": {"unknown_value": -1},
    "unknown_value=-1": {"handle_unknown": "use_encoded_value"},
    "degree=2": {"kernel": "poly"},
    "coef0=0.5": {"kernel": "sigmoid"},
    f"inverse_func={np.exp}": {"func": np.log},
    "link=identity": {"power": 0},
}
"""The other parameters without which a value cannot be fitted, or has no effect."""


def defaults(name):
    signature = inspect.signature(CLASSES[name]).parameters
    return {each: signature[each].default for each in signature}


def start(role, name):
    own = defaults(name)
    options = {key: value for key, value in SMALL.items() if key in own}
    if own.get("estimator") is inspect.Parameter.empty:
        options["estimator"] = Logistic()
    if name.endswith("SearchCV"):
        options["param_grid" if "Grid" in name else "param_distributions"] = {"C": [0.1, 1]}
    if name == "Pipeline":
        options["steps"] = make_pipeline(p.MaxAbsScaler(), Logistic()).steps[
            : 1 + (role == "predict")
        ]
    if name == "FrozenEstimator":
        inner = Logistic() if role == "predict" else p.MaxAbsScaler()
        options["estimator"] = inner.fit(TRAINING, TARGETS["two"])
    if "Discriminant" in name:
        options.pop("n_components", None)
    return CLASSES[name](**options | _STARTS.get(name, {}))


def training_rows(name, missing=np.nan):
    """Categories need values that recur, and BernoulliNB may take them as probabilities."""
    if name in ("IterativeImputer", "KNNImputer"):
        return np.where(np.random.default_rng(0).random(TRAINING.shape) < 0.15, missing, TRAINING)
    if name == "IsotonicRegression":
        return TRAINING[:, :1]
    if name == "BernoulliNB":
        return np.floor(TRAINING).clip(0, 2) / 2
    is_coded = name.endswith("Encoder") or name == "CategoricalNB" or name.startswith("Hist")
    return np.floor(TRAINING).clip(0, 5) if is_coded else TRAINING


def targets_for(role, model):
    name = type(model).__name__
    if name in ("ClassifierChain", "MultiOutputClassifier"):
        return ["labels"]
    if name.startswith(("MultiTask", "MultiOutput", "RegressorChain")):
        return ["numbers"]
    if role == "transform" and (is_regressor(model) or name == "PLSSVD"):
        return ["number", "numbers"]
    if is_classifier(model) or role == "transform":
        return ["four", "two"]
    return ["number", "numbers"]


def fit(role, model, options, target):
    """None if scikit-learn does not take these parameters together, or not with this target."""
    if (options.get("method"), target) == ("temperature", "four"):
        target = "four indices"
    missing = options.get("missing_values", np.nan)
    rows = training_rows(type(model).__name__, missing).copy()  # which copy=False overwrites
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            fitted = clone(model)
            fitted.set_params(**options)
            fitted.fit(rows, TARGETS[target])
            if role == "transform" and is_classifier(fitted):  # which alone exports its predictions
                fitted = make_pipeline(fitted, "passthrough", p.MaxAbsScaler()).fit(
                    rows, TARGETS[target]
                )
            elif role == "transform" and is_regressor(fitted):
                fitted = Pipeline([("model", fitted), ("end", p.FunctionTransformer())])
                fitted.fit(rows, TARGETS[target])
            result = getattr(fitted, role)(rows)
    except Exception:  # each estimator refuses in its own way
        return None
    return fitted if 0 not in result.shape else None


def allowed_values(name, parameter):
    """What scikit-learn's constraints name for a parameter, and a number from each of its ranges."""
    given = getattr(CLASSES[name], "_parameter_constraints", {}).get(parameter, "no_validation")
    values = []
    for each in [] if given == "no_validation" else map(constraints.make_constraint, given):
        if isinstance(each, constraints.Options):
            values += sorted(each.options, key=str)
        elif isinstance(each, constraints._Booleans):
            values += [False, True]
        elif isinstance(each, constraints._NoneConstraint):
            values += [None]
        elif isinstance(each, constraints.Interval):
            inside = (
                n for n in ((2, 1, 5) if each.type is numbers.Integral else (0.4, 2.0)) if n in each
            )
            values += list(inside)[:1]
    return values


def examples(name, parameter):
    return _EXAMPLES.get(f"{name}.{parameter}", _EXAMPLES.get(parameter, []))
