"""XGBoost's parameters, objectives and ways to read a table, with XGBoost as the judge."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn import preprocessing as p
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from conformance import boosters as b
from conformance.boosters import HARD, X, agrees
from onnxtransform import ModelError, OnnxClassifier, to_onnx
from onnxtransform._export.converters.booster_parameters import XGBOOST
from onnxtransform._model.boosters import xgboost as reader
from tests.export.sources import assert_near, fitted, xgb

DART = {"booster": "dart", "rate_drop": 0.3}
VECTORS = {"multi_strategy": "multi_output_tree"}
REFUSED = {"reg:expectileerror"}
FINITE = np.clip(HARD, -1e30, 1e30)


def trained(objective, **options):
    if objective.startswith("rank"):
        return fitted(xgb("Ranker", objective=objective, **options), X, b.TWO, qid=b.GROUPS)
    if objective.startswith(("binary", "multi")):
        y = b.THREE if objective.startswith("multi") else b.TWO
        return fitted(xgb(objective=objective, **options), X, y)
    source = xgb("Regressor", objective=objective, **options)
    if objective == "survival:aft":  # whose bounds only the library's own interface takes
        rows = xgboost.DMatrix(X, label_lower_bound=b.POSITIVE, label_upper_bound=b.POSITIVE + 1)
        source.load_model(xgboost.train(source.get_xgb_params(), rows, 5).save_raw())
        return source
    if objective == "reg:quantileerror":
        source.set_params(quantile_alpha=[0.4, 0.5, 0.6])
    return fitted(source, X, b.SHARE)


def parameters_in(config):
    """Each group of parameters in a booster's configuration has a name that ends in _param."""
    for key, value in config.items() if isinstance(config, dict) else enumerate(config):
        if isinstance(value, dict) and str(key).endswith("_param"):
            yield from value
        elif isinstance(value, dict | list):
            yield from parameters_in(value)


def test_every_parameter_is_on_the_list():
    names = set()
    for task in ("Classifier", "Regressor", "Ranker", "RFClassifier", "RFRegressor"):
        names |= getattr(xgboost, f"XGB{task}")().get_params().keys()
    sources = [trained(objective, n_estimators=1) for objective in reader._LINKS]
    for options in (DART, {"tree_method": "approx"}, {"tree_method": "exact"}):
        sources.append(trained("reg:squarederror", enable_categorical=False, **options))
    for source in sources:
        names |= set(parameters_in(json.loads(source.get_booster().save_config())))
    assert sorted(name for name in names - {"num_trees"} if name not in XGBOOST) == []


def test_every_objective_is_on_the_list():
    with pytest.raises(xgboost.core.XGBoostError) as refusal:
        xgb(objective="none").fit(X, b.TWO)
    objectives = set(re.findall(r"candidate: (\S+)", str(refusal.value)))
    assert objectives - {"reg:linear"} - REFUSED == reader._LINKS.keys()
    for objective in objectives & REFUSED:
        source = fitted(xgb("Regressor", objective=objective, expectile_alpha=0.3), X, b.SHARE)
        with pytest.raises(ModelError, match=objective):
            to_onnx(source, X)


@pytest.mark.parametrize("options", [{}, {"base_score": 0.3, **DART}])
@pytest.mark.parametrize("objective", [*reader._LINKS, "reg:linear"])
def test_each_objective(objective, options):
    agrees(trained(objective, **options), X, HARD, sizes=[1])


@pytest.mark.parametrize("y", [b.TWO, b.THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "options",
    [
        {**DART, "normalize_type": "forest", "one_drop": 1},
        {**DART, "num_parallel_tree": 2},
        {"num_parallel_tree": 3, "subsample": 0.7},
        {**VECTORS, "num_parallel_tree": 2},
        {"tree_method": "exact", "gamma": 3, "enable_categorical": False},
        {"tree_method": "approx", "grow_policy": "lossguide", "max_leaves": 5},
        {"min_child_weight": 999},
        {"use_label_encoder": False, "eval_metric": "auc"},
        *({"missing": each} for each in (0, -1, 0.1, 0.7, np.inf)),
    ],
    ids=str,
)
def test_ways_to_train(options, y):
    agrees(fitted(xgb(**options), X, y), X, HARD, sizes=[1])


@pytest.mark.parametrize("options", [{}, DART, VECTORS, {"num_parallel_tree": 2}], ids=str)
def test_several_targets_and_an_early_end(options):
    y = np.c_[b.SIGNAL, b.POSITIVE]
    source = xgb("Regressor", early_stopping_rounds=2, **options)
    fitted(source, X, y, eval_set=[(X, (y + np.roll(y, 1, 0)) / 2)], verbose=False)
    assert source.best_iteration + 1 < source.get_booster().num_boosted_rounds()
    agrees(source, X, HARD)


@pytest.mark.parametrize("options", [{}, VECTORS], ids=str)
def test_several_labels_for_a_row(options):
    source = fitted(xgb(**options), X, np.c_[b.TWO, b.THREE == 1, b.CODES % 2])
    ours = OnnxClassifier(to_onnx(source, X)).fit(X)
    np.testing.assert_array_equal(ours.predict(HARD), source.predict(HARD))
    assert_near(ours.predict_proba(HARD), source.predict_proba(HARD))


def test_a_start_from_other_scores_or_trees():
    first = fitted(xgb(), X, b.TWO, base_margin=b.SIGNAL)
    agrees(first, X, HARD)
    agrees(fitted(xgb(), X, b.TWO, xgb_model=first), X, HARD)


@pytest.mark.parametrize(
    "source",
    [
        xgb("RFClassifier"),
        xgb("RFRegressor"),
        xgb(objective="multi:softmax", num_class=2),
        xgb(objective="reg:squarederror"),
        xgb(objective=lambda y, raw: (1 / (1 + np.exp(-raw)) - y, np.full(len(y), 0.25))),
        xgb("Regressor", objective=lambda y, raw: (raw - y, np.ones(len(y)))),
        CalibratedClassifierCV(xgb(), cv=2),
        CalibratedClassifierCV(xgb(objective="multi:softprob", num_class=2), cv=2),
    ],
    ids=lambda source: type(source).__name__,
)
def test_other_estimators(source):
    agrees(fitted(source, X, b.TWO), X, FINITE)


@pytest.mark.parametrize(
    ("kind", "options", "y"),
    [
        ("Classifier", {}, b.TWO),
        ("Classifier", {"missing": 1}, np.maximum(b.THREE, b.TWO)),
        ("Classifier", {"updater": "coord_descent", "feature_selector": "greedy"}, b.THREE),
        ("Regressor", {"objective": "count:poisson"}, b.POSITIVE),
        ("Regressor", {"missing": 0}, np.c_[b.SIGNAL, b.POSITIVE]),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.parametrize("kind_of_table", [np.asarray, scipy.sparse.csr_matrix])
def test_gblinear(kind, options, y, kind_of_table):
    source = getattr(xgboost, f"XGB{kind}")(booster="gblinear", n_estimators=9, n_jobs=1, **options)
    rows = kind_of_table(X)
    agrees(source.fit(rows, y), rows, kind_of_table(np.clip(HARD, -9, 9)), sizes=[1])


@pytest.mark.parametrize(
    ("source", "y", "named"),
    [
        (xgb(objective="multi:softprob", num_class=2), b.TWO, "multi:softprob"),
        (xgb("Regressor", objective="multi:softmax", num_class=3), b.THREE, "multi:softmax"),
        (xgb(of_a_later_release=2), b.TWO, "of_a_later_release=2"),
    ],
)
def test_what_is_on_no_list_is_refused_by_name(source, y, named):
    with pytest.raises(ModelError, match=f"XGB.*{named}"):
        to_onnx(fitted(source, X, y), X[:1])


@pytest.mark.parametrize("dtype", b.COLUMN_TYPES)
@pytest.mark.parametrize("library", b.TABLES)
def test_each_type_of_column_in_each_kind_of_table(library, dtype):
    table, y = b.typed_table(library, dtype)
    agrees(fitted(xgb("Regressor"), table, y), table, sizes=[1])


@pytest.mark.parametrize("options", [{"max_cat_to_onehot": 1}, {"missing": -1}, {"missing": 99}])
@pytest.mark.parametrize(
    ("library", "values"),
    [
        *((library, b.WORDS) for library in ("pandas", "polars", "arrow")),
        *((library, ["é", "ü", "東京", "a", "ß", "x"]) for library in ("pandas", "polars")),
        ("pandas", [7, -1, 0, 99, 2**60 + 1, 2**60]),
    ],
    ids=str,
)
def test_categories_go_by_value(library, values, options):
    table = b.categorical_table(library, values)
    source = fitted(xgb("Regressor", **options), table, b.CODES % 2 + b.SHARE)
    reordered = b.categorical_table(library, values, slice(None, None, -1))
    cut_short = library == "pandas" and "é" in values  # and then XGBoost finds none of them again
    agrees(source, table, *[reordered][cut_short:])
    if not cut_short:
        agrees(source, reordered, table, sizes=[1])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_category_whose_position_means_missing_is_refused(library):
    table = b.categorical_table(library)
    source = fitted(xgb("Regressor", missing=0), table, b.CODES)
    reordered = b.categorical_table(library, order=slice(None, None, -1))
    assert (source.predict(table) != source.predict(reordered)).any()
    with pytest.raises(ModelError, match=r"missing=0.*column 'b'"):
        to_onnx(source, table[:1])


@pytest.mark.parametrize("options", [{"max_cat_to_onehot": 1}, {"missing": 0}, VECTORS], ids=str)
def test_categories_as_codes(options):
    rows = np.c_[b.CODES, X[:, 1:]]
    source = xgb(feature_types=["c", "q", "q"], **options)
    try:
        fitted(source, rows, b.CODES % 2)
    except xgboost.core.XGBoostError:
        pytest.skip("this release has no vector leaves with categories")
    agrees(source, rows, HARD)


def with_stored_zeros(rows, form):
    stored = scipy.sparse.csr_matrix(rows)
    stored.data[3::5] = 0
    return form(stored)


@pytest.mark.parametrize("missing", [np.nan, 0, 1])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_a_stored_zero_is_no_absent_cell(form, dtype, missing):
    rows, hard = (with_stored_zeros(each.astype(dtype), form) for each in (X, FINITE))
    agrees(fitted(xgb(missing=missing), rows, b.TWO), rows, hard)


@pytest.mark.parametrize("later", [[], [p.MaxAbsScaler()]], ids=["alone", "scaled"])
def test_a_zero_that_an_imputer_stores_is_no_absent_cell(later):
    frame, hard = (pd.DataFrame(each).add_prefix("x").assign(c="u") for each in (X, FINITE))
    columns = make_column_transformer(
        (p.OneHotEncoder(), ["c"]), remainder="passthrough", sparse_threshold=1
    )
    imputer = SimpleImputer(strategy="constant", fill_value=0, add_indicator=bool(later))
    agrees(fitted(make_pipeline(columns, imputer, *later, xgb()), frame, b.TWO), frame, hard)


@pytest.mark.parametrize(
    "first",
    [
        p.Binarizer(threshold=0.5),
        p.FunctionTransformer(np.expm1),
        p.Normalizer(),
        p.PolynomialFeatures(),
        p.RobustScaler(with_centering=False),
        p.StandardScaler(with_mean=False),
        VarianceThreshold(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_steps_that_keep_a_matrix_sparse(first):
    rows, later = (scipy.sparse.csr_matrix(np.nan_to_num(each)) for each in (X, X[::-1, ::-1]))
    agrees(fitted(make_pipeline(first, xgb()), rows, b.TWO), rows, later, sizes=[1])


def test_a_step_that_stores_zeros_is_refused():
    splines, rows = p.SplineTransformer(sparse_output=True), np.nan_to_num(X)
    with pytest.raises(ModelError, match="SplineTransformer"):
        to_onnx(fitted(make_pipeline(splines, xgb()), rows, b.TWO), rows[:1])


@pytest.mark.parametrize("names", [[2, 1, 0], ["a b", "é", "qid"]])
def test_odd_column_names(names):
    frame = pd.DataFrame(X, columns=names)
    agrees(fitted(xgb(), frame, b.TWO), frame)


def test_a_ranker_takes_its_groups_from_a_column():
    frame = pd.DataFrame(X, columns=list("abc")).assign(qid=b.GROUPS)[["a", "qid", "b", "c"]]
    agrees(fitted(xgb("Ranker"), frame, b.TWO), frame)
