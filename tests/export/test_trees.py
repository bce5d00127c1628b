"""Each library's trees, with their missing values, categories and objectives."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from packaging.version import Version
from sklearn import ensemble, tree
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from onnxtransform import ExecutionError, ModelError, OnnxClassifier, to_onnx
from tests.export import sources as s
from tests.export.sources import cat, check, fitted, lgbm, target, xgb
from tests.helpers import plain_ort

(FRAME, SIGNAL), (LATER, _) = s.churn(text="category"), s.churn(200, 1, True, "category")
FRAME, LATER = FRAME.drop(columns="since"), LATER.drop(columns="since")
X, NEW = FRAME[s.NUMBERS], LATER[s.NUMBERS]
Y = target(SIGNAL, "number")
Hist, HistRegressor = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)

CLASSIFIERS = {
    "lightgbm": lgbm(),
    "lightgbm, zero as missing": lgbm(zero_as_missing=True),
    "lightgbm, nothing missing": lgbm(use_missing=False),
    "lightgbm forest": lgbm(boosting_type="rf", subsample=0.5, subsample_freq=1),
    "lightgbm dart": lgbm(boosting_type="dart", sigmoid=0.7),
    "lightgbm without splits": lgbm(min_child_samples=999),
    "xgboost": xgb(),
    "xgboost, a number as missing": xgb(missing=0),
    "xgboost dart": xgb(booster="dart", rate_drop=0.3),
    "xgboost, pruned": xgb(tree_method="exact", gamma=3, enable_categorical=False),
    "xgboost, several trees a round": xgb(num_parallel_tree=2, subsample=0.7),
    "xgboost, vector leaves": xgb(multi_strategy="multi_output_tree"),
    "xgboost forest": xgb("RFClassifier"),
    "catboost": cat(),
    "catboost, NaN on top": cat(nan_mode="Max"),
    "catboost, any shape": cat(grow_policy="Lossguide"),
    "histograms": Hist(max_iter=8),
    "tree": tree.DecisionTreeClassifier(random_state=0),
    "forest": ensemble.RandomForestClassifier(6, min_samples_leaf=3, random_state=0),
    "bagging": ensemble.BaggingClassifier(n_estimators=3, max_features=3, random_state=0),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["two", "three"])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_on_a_frame_with_nulls(name, kind):
    source = type(CLASSIFIERS[name])(**CLASSIFIERS[name].get_params(deep=False))
    check(fitted(source, X, target(SIGNAL, kind)), X, NEW)


@pytest.mark.parametrize(
    "source",
    [
        *(
            lgbm("Regressor", objective=o)
            for o in ("poisson", "tweedie", "quantile", "gamma", "l1")
        ),
        lgbm("Regressor", reg_sqrt=True),
        *(xgb("Regressor", objective=o) for o in ("count:poisson", "reg:tweedie", "reg:gamma")),
        xgb("Regressor", objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
        xgb("Regressor", objective="reg:absoluteerror"),
        *(
            cat("Regressor", loss_function=loss)
            for loss in ("Poisson", "Tweedie:variance_power=1.5", "MultiQuantile:alpha=0.1,0.9")
        ),
        HistRegressor(max_iter=8, loss="poisson"),
        HistRegressor(max_iter=8, loss="quantile", quantile=0.8),
        ensemble.ExtraTreesRegressor(4),
    ],
    ids=lambda source: type(source).__name__,
)
def test_regression_objectives(source):
    check(fitted(source, X, Y), X, NEW)


@pytest.mark.parametrize(
    ("source", "groups"),
    [
        (lgbm("Ranker"), {"group": [20] * 20}),
        (xgb("Ranker"), {"qid": np.arange(400) // 20}),
        (cat("Ranker"), {"group_id": np.arange(400) // 20}),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_rankers(source, groups):
    check(fitted(source, X, target(SIGNAL, "three"), **groups), X, NEW)


@pytest.mark.parametrize(
    "source",
    [
        lgbm(objective="multiclassova"),
        cat(loss_function="MultiClassOneVsAll"),
        xgb(objective="multi:softmax"),
    ],
    ids=["lightgbm", "catboost", "xgboost"],
)
def test_other_multiclass_objectives(source):
    check(fitted(source, X, target(SIGNAL, "three")), X, NEW)


def test_early_stopping_ends_at_the_best_iteration():
    y, many = target(SIGNAL, "two"), {"learning_rate": 0.9}
    train, held = (X[:300], y[:300]), [(X[300:], y[300:])]
    stop = [lightgbm.early_stopping(3, verbose=False)]
    light = fitted(lgbm(n_estimators=99, **many), *train, eval_set=held, callbacks=stop)
    boost = fitted(xgb(n_estimators=99, early_stopping_rounds=3, **many), *train, eval_set=held)
    assert boost.best_iteration + 1 < boost.get_booster().num_boosted_rounds()
    assert light.best_iteration_ < 90
    for source in light, boost, fitted(cat(iterations=40, **many), *train, eval_set=held):
        check(source, X, NEW)


@pytest.mark.parametrize("source", [lgbm(), Hist(max_iter=8)], ids=["lightgbm", "histograms"])
def test_native_categories_go_by_value_and_unseen_ones_are_missing(source):
    frame, later = (each.assign(calls=each.calls.astype("category")) for each in (FRAME, LATER))
    frame["calls"] = frame.calls.mask(frame.index % 9 == 0)
    ours = check(fitted(source, frame, target(SIGNAL, "words")), frame, later)
    strings = later.astype({"city": "string", "plan": object})
    assert ours.predict(strings).tolist() == source.predict(later).tolist()


@pytest.mark.parametrize("one_hot_up_to", [1, 99])
def test_xgboost_categories_go_by_value_and_unseen_ones_are_refused(one_hot_up_to):
    source = fitted(xgb(max_cat_to_onehot=one_hot_up_to), FRAME, target(SIGNAL, "two"))
    known = LATER[(LATER.city != "unseen") & (LATER.plan != "unseen")].copy()
    known["city"] = known.city.cat.set_categories(FRAME.city.cat.categories)
    known["plan"] = known.plan.cat.set_categories(FRAME.plan.cat.categories[::-1])
    ours = check(source, FRAME, known)
    with pytest.raises(ExecutionError, match=r"(?s)row 1.*city"):
        ours.predict(known[:3].assign(city=["Oslo", "Atlantis", "Lima"]))
    fewer = known.assign(city=known.city.cat.remove_categories("Oslo"))
    if Version(xgboost.__version__) >= Version("3.4"):
        check(source, fewer, known)
    else:
        with pytest.raises(ModelError, match="column 'city' intact, as they are not ASCII"):
            to_onnx(source, fewer)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (lgbm(), {"categorical_feature": [0]}),
        (xgb(feature_types=["c", "q"], max_cat_to_onehot=1), {}),
        (Hist(max_iter=8, categorical_features=[0]), {}),
    ],
    ids=["lightgbm", "xgboost", "histograms"],
)
def test_categories_as_codes_in_an_array(source, options):
    codes = np.c_[FRAME.city.cat.codes.mask(FRAME.city.isna()), FRAME.score]
    odd = np.c_[[-3, -1, -0.5, 0.5, 1.9, 2.5, 77, np.nan], np.linspace(0, 1, 8)]
    check(fitted(source, codes, target(SIGNAL, "two"), **options), codes, odd)


def test_catboost_categories_need_to_be_one_hot():
    frame, later = (
        each.astype({"city": str, "plan": str})
        .fillna({"city": "?", "plan": "?", "calls": 0})
        .astype({"calls": int})
        for each in (FRAME, LATER)
    )
    y, coded = target(SIGNAL, "words"), [*s.TEXTS, "calls"]
    source = fitted(cat(cat_features=coded, one_hot_max_size=99), frame, y)
    check(source, frame, later)
    with pytest.raises(
        ModelError, match=r"category of column '\w+' that X does not have.*\nHint: pass an X"
    ):
        to_onnx(source, frame[:1])


def test_catboost_has_a_threshold_of_its_own():
    source = fitted(cat(), X, target(SIGNAL, "yes"))
    source.set_probability_threshold(0.45)
    check(source, X)


@pytest.mark.parametrize("make", [xgb, lgbm])
def test_a_cell_that_a_sparse_matrix_lacks(make):
    columns = make_column_transformer(
        (p.OneHotEncoder(handle_unknown="ignore"), s.TEXTS),
        (make_pipeline(p.FunctionTransformer(np.log1p), SimpleImputer()), ["spend", "calls"]),
        sparse_threshold=1,
    )
    source = fitted(make_pipeline(columns, make()), FRAME, target(SIGNAL, "two"))
    assert scipy.sparse.issparse(source[0].transform(FRAME))
    check(source, FRAME, LATER)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "last",
    [lgbm(), xgb(), cat(), Hist(max_iter=8), ensemble.GradientBoostingClassifier(n_estimators=8)],
    ids=lambda source: type(source).__name__,
)
def test_neighbouring_floats_reach_the_same_leaves(last, dtype):
    random = np.random.default_rng(0)
    steps = random.integers(0, 12, (400, 2))
    rows = (1000 + steps * np.spacing(np.float32(1000)) / (1 if dtype == "f4" else 3) * 9).astype(
        dtype
    )
    last = type(last)(**last.get_params())
    source = make_pipeline(p.FunctionTransformer(np.log1p), p.StandardScaler(), last)
    fitted(source, rows, (steps.sum(axis=1) + random.integers(0, 3, 400)) % 2)
    check(source, rows, np.nextafter(rows, 0), np.nextafter(rows, np.inf))


def test_what_a_logarithm_makes_missing_is_not_imputed_before_it():
    source = make_pipeline(SimpleImputer(), p.FunctionTransformer(np.log1p), lgbm())
    rows = np.array([[np.nan], [-2], [0], [1], [2], [9]] * 20)
    with np.errstate(invalid="ignore"):
        check(fitted(source, rows, np.arange(120) % 3), rows, np.array([[-1.5], [-0.9]]))


def test_lightgbm_reads_tiny_numbers_as_zero():
    rows = np.array([[-1.0], [0], [1]] * 30)
    tiny = np.array(
        [[sign * size] for sign in (-1, 1) for size in (1e-40, float(np.float32(1e-35)), 2e-35)]
    )
    check(fitted(lgbm(), rows, np.arange(90) % 3), rows, tiny)


@pytest.mark.parametrize("make", [lgbm, xgb, cat])
def test_column_names_with_spaces(make):
    frame = X.rename(columns={"income": "net income"})
    check(fitted(make(), frame, target(SIGNAL, "two")), frame)


@pytest.mark.parametrize("options", [{}, {"max_features": 3, "contamination": 0.25}])
def test_an_isolation_forest_with_nulls(options):
    source = fitted(ensemble.IsolationForest(n_estimators=9, random_state=0, **options), X[:201])
    proto = to_onnx(source, X)
    assert (
        plain_ort(proto, s.plain_feeds(proto, X))[0].ravel().tolist() == source.predict(X).tolist()
    )


def test_a_booster_without_plain_trees_is_named():
    with pytest.raises(ModelError, match=r"the step LGBMClassifier: .*leaves hold linear models"):
        to_onnx(fitted(lgbm(linear_tree=True), X, target(SIGNAL, "two")), X)


@pytest.mark.parametrize("make", [lgbm, xgb, Hist])
def test_imputers_and_encoders_run_inside_our_trees(make):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), p.StandardScaler()), s.NUMBERS),
        (
            make_pipeline(
                SimpleImputer(strategy="most_frequent"), p.OneHotEncoder(sparse_output=False)
            ),
            s.TEXTS,
        ),
    )
    proto = to_onnx(fitted(make_pipeline(columns, make()), FRAME, target(SIGNAL, "two")), FRAME)
    ours, plain = (OnnxClassifier(proto, backend=b, threads=1).fit(FRAME) for b in ("auto", "ort"))
    operators = set(ours.profile(FRAME).operator)
    assert "Trees" in operators
    assert not operators & {"LabelEncoder", "OneHotEncoder", "IsNaN"}
    rows = pd.concat([FRAME, NEW.assign(city="Oslo", plan="pro")])
    np.testing.assert_array_equal(ours.predict_proba(rows), plain.predict_proba(rows))
