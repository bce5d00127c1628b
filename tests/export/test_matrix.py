"""Random pipelines on messy tables, each against its source."""

import os

import numpy as np
import pytest
from sklearn import ensemble, linear_model
from sklearn import preprocessing as p
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from tests.export import sources as s

SEEDS = int(os.environ.get("EXPORT_SEEDS", 40))


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def __call__(self, *choices):
        return choices[self.random.integers(len(choices))]


def numbers(draw, may_be_nan):
    imputer = SimpleImputer(
        strategy=draw("mean", "median", "most_frequent", "constant"),
        add_indicator=draw(False, True),
    )
    function = p.FunctionTransformer(draw(np.log1p, np.log1p, np.sqrt, None))
    scaler = draw(
        p.StandardScaler(),
        p.MinMaxScaler(clip=draw(False, True)),
        p.RobustScaler(),
        p.MaxAbsScaler(),
        p.PowerTransformer(),
        "passthrough",
    )
    bins = p.KBinsDiscretizer(5, encode=draw("ordinal", "onehot"), strategy="uniform")
    orders = [(imputer, function, scaler), (function, scaler, imputer), (imputer, function, bins)]
    return make_pipeline(*draw(*orders, *[(function, scaler)] * 2 * may_be_nan))


def categories(draw, may_be_nan, null):
    rare = draw({}, {"min_frequency": 15}, {"max_categories": 4})
    encoder = draw(
        p.OneHotEncoder(
            handle_unknown=draw("ignore", "infrequent_if_exist"),
            drop=draw(None, None, "first", "if_binary"),
            **rare,
        ),
        p.OrdinalEncoder(
            handle_unknown="use_encoded_value",
            unknown_value=draw(-1, *[np.nan] * may_be_nan),
            encoded_missing_value=draw(-2, *[np.nan] * may_be_nan),
            **rare,
        ),
        p.TargetEncoder(cv=2),
    )
    strategy = draw("most_frequent", "constant")
    imputer = SimpleImputer(missing_values=null, strategy=strategy, add_indicator=draw(False, True))
    return make_pipeline(*draw([encoder], [imputer, encoder]))


def trees(draw, task, may_be_nan):
    forest = getattr(ensemble, draw("RandomForest", "ExtraTrees") + task)
    boosting = getattr(ensemble, f"GradientBoosting{task}")(n_estimators=8)
    return draw(
        s.lgbm(task),
        s.xgb(task),
        s.cat(task),
        getattr(ensemble, f"HistGradientBoosting{task}")(max_iter=8),
        forest(6, min_samples_leaf=draw(1, 3), random_state=0),
        *[boosting] * (not may_be_nan),
    )


def model(draw, task, may_be_nan):
    first, second = trees(draw, task, may_be_nan), trees(draw, task, may_be_nan)
    if not may_be_nan and draw(False, True):
        linear = linear_model.Ridge() if task == "Regressor" else linear_model.LogisticRegression()
        second = make_pipeline(p.MaxAbsScaler(), linear)
    members = [("a", first), ("b", second)]
    choices = [first, first, second, getattr(ensemble, f"Stacking{task}")(members, cv=2)]
    if task == "Regressor":
        logs = TransformedTargetRegressor(first, func=np.log1p, inverse_func=np.expm1)
        return draw(*choices, logs, ensemble.VotingRegressor(members, weights=[1, 2]))
    return draw(
        *choices,
        CalibratedClassifierCV(first, method=draw("sigmoid", "isotonic"), cv=2),
        ensemble.VotingClassifier(members, voting="soft", weights=[2, 1]),
        OneVsRestClassifier(first),
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_pipeline_equals_its_source(seed):
    draw = Draw(seed)
    np.random.seed(seed)  # for the estimators
    text, may_be_nan = draw("str", "object", "category", "None"), draw(False, True)
    (X, signal), (later, _) = s.churn(300, seed, text=text), s.churn(200, ~seed % 999, True, text)
    kind = draw("number", "two", "three", "words")
    last = model(draw, "Regressor" if kind == "number" else "Classifier", may_be_nan)
    if "XGB" in str(last) and kind == "words":  # XGBoost takes only codes
        kind = "three"
    null, coded = None if text == "None" else np.nan, draw([], ["calls"])
    parts = [
        ("texts", categories(draw, may_be_nan, null), s.TEXTS),
        ("coded", categories(draw, may_be_nan, np.nan), coded),
        ("floats", numbers(draw, may_be_nan), draw(s.FLOATS, ["income", "spend", "age"])),
        ("dates", "drop", ["since"]),
    ]
    remainder = draw("drop", numbers(draw, may_be_nan), *["passthrough"] * may_be_nan)
    # Only XGBoost gives a sparse matrix a meaning of its own, and few others take one.
    sparse = type(last).__name__.startswith(("XGB", "LGBM")) and draw(False, True)
    columns = ColumnTransformer(parts, remainder=remainder, sparse_threshold=float(sparse))
    source = make_pipeline(columns, draw("passthrough", VarianceThreshold()), last)
    if draw(False, False, False, True):
        source = GridSearchCV(source, {"columntransformer__n_jobs": [1]}, cv=2)
    s.check(s.fitted(source, X, s.target(signal, kind)), X, later)
