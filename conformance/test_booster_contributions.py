"""The contributions of exports and of saved files, with each booster as the judge."""

import re

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost
from sklearn.base import is_classifier

from conformance import boosters as b
from onnxtransform import ModelError, OnnxClassifier, OnnxRegressor, OnnxTransformError, to_onnx
from onnxtransform._export.converters.catboost_models.categories import saved_as_json
from tests.export import explained as e

ARRAY, FRAME = b.X, pd.DataFrame(b.X, columns=["a", "b", "c"])
FRAME.insert(1, "word", pd.Categorical(np.take(b.WORDS, b.CODES)))
FRAME["kind"] = pd.Categorical(np.take(["x", "y", "z"], (b.THREE + b.CODES) % 3))
GAPPED = FRAME.assign(word=FRAME.word.mask(np.arange(b.ROWS) % 9 == 8))
ROWS = np.clip(b.HARD[:200], -1e30, 1e30)
TWO_TARGETS, LABELS = np.c_[b.SIGNAL, b.POSITIVE], np.c_[b.TWO, b.THREE % 2, b.CODES % 2]
WEIGHTS = 1 + np.arange(b.ROWS) % 3 / 2
QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def cases(*listed):
    ids = [f"{kind}-{'-'.join(map(str, options.values()))}" for kind, options, _ in listed]
    return pytest.mark.parametrize(("kind", "options", "y"), listed, ids=ids)


def opened(source, path, X):
    return (OnnxClassifier if is_classifier(source) else OnnxRegressor)(path).fit(X)


@cases(
    ("Classifier", {"sigmoid": 2}, b.TWO),
    ("Classifier", {"zero_as_missing": True}, b.THREE),
    ("Classifier", {"objective": "multiclassova", "use_missing": False}, b.THREE),
    ("Classifier", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}, b.THREE),
    ("Classifier", {"data_sample_strategy": "goss", "learning_rate": 0.9}, b.TWO),
    ("Regressor", {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}, b.SIGNAL),
    ("Regressor", {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}, b.SIGNAL),
    ("Regressor", {"objective": "poisson", "use_quantized_grad": True}, b.POSITIVE),
    ("Regressor", {"reg_sqrt": True, "num_leaves": 100, "min_child_samples": 1}, b.POSITIVE),
    ("Regressor", {"objective": "quantile", "min_split_gain": 3}, b.SIGNAL),
)
@pytest.mark.parametrize(("X", "rows"), [(ARRAY, ROWS), (GAPPED, GAPPED)], ids=["array", "frame"])
def test_lightgbm(kind, options, y, X, rows, tmp_path):
    small = {"n_estimators": 5, "min_data_per_group": 5, "cat_smooth": 1, "max_cat_to_onehot": 3}
    source = getattr(lightgbm, f"LGBM{kind}")(verbose=-1, n_jobs=1, **small | options)
    source.fit(X, y, sample_weight=WEIGHTS).booster_.save_model(path := tmp_path / "model.txt")
    for model in (e.exported(source, X[:1]), opened(source, path, X)):
        e.assert_explains(model, rows, e.of_lightgbm(source, rows))


@cases(
    ("Classifier", {"max_cat_to_onehot": 1}, b.TWO),
    ("Classifier", {"num_parallel_tree": 2, "subsample": 0.7}, b.THREE),
    ("Classifier", {"objective": "multi:softmax", "gamma": 1}, b.THREE),
    ("Classifier", {"objective": "binary:hinge"}, b.TWO),
    ("RFClassifier", {"max_depth": 12, "min_child_weight": 0}, b.TWO),
    ("Regressor", {"booster": "dart", "rate_drop": 0.5}, b.SIGNAL),
    ("Regressor", {"objective": "reg:gamma", "base_score": 3}, b.POSITIVE),
    ("Regressor", {"objective": "reg:absoluteerror", "grow_policy": "lossguide"}, b.SIGNAL),
    ("Regressor", {"max_depth": 3}, TWO_TARGETS),
)
@pytest.mark.parametrize(
    ("X", "rows", "suffix"),
    [(ARRAY, ROWS, "json"), (GAPPED, GAPPED, "ubj")],
    ids=["array", "frame"],
)
def test_xgboost(kind, options, y, X, rows, suffix, tmp_path):
    source = getattr(xgboost, f"XGB{kind}")(n_estimators=4, n_jobs=1, enable_categorical=True)
    source.set_params(**options).fit(X, y, sample_weight=WEIGHTS)
    source.save_model(path := tmp_path / f"model.{suffix}")
    for model in (e.exported(source, X[:1]), opened(source, path, X)):
        e.assert_explains(model, rows, e.of_xgboost(source, rows))


@cases(
    ("Classifier", {"max_depth": 3}, LABELS),
    ("Classifier", {"missing": 0}, b.TWO),
    ("Regressor", {"tree_method": "exact", "gamma": 9}, b.SIGNAL),
)
def test_further_exports_of_xgboost(kind, options, y):
    source = getattr(xgboost, f"XGB{kind}")(n_estimators=4, n_jobs=1, **options).fit(ARRAY, y)
    e.assert_explains(e.exported(source, ARRAY), ROWS, e.of_xgboost(source, ROWS))


def test_xgboost_stops_at_the_best_iteration_unless_it_is_a_booster():
    source = xgboost.XGBRegressor(n_estimators=9, early_stopping_rounds=2, n_jobs=1)
    source.fit(ARRAY, b.SIGNAL, eval_set=[(ARRAY, (b.SIGNAL + b.SIGNAL.mean()) / 2)], verbose=False)
    best = e.of_xgboost(source, ROWS, iteration_range=(0, source.best_iteration + 1))
    e.assert_explains(e.exported(source, ARRAY), ROWS, best)
    whole = e.of_xgboost(source, ROWS)
    assert not np.allclose(best, whole)
    e.assert_explains(OnnxRegressor(to_onnx(source.get_booster(), ARRAY)).fit(ARRAY), ROWS, whole)


def test_lightgbm_stops_at_the_best_iteration(tmp_path):
    rows = lightgbm.Dataset(ARRAY, b.SIGNAL)
    source = lightgbm.train(
        {"verbose": -1, "num_threads": 1},
        rows,
        30,
        valid_sets=[rows.create_valid(ARRAY, (b.SIGNAL + b.SIGNAL.mean()) / 2)],
        callbacks=[lightgbm.early_stopping(3, verbose=False)],
        keep_training_booster=True,
    )
    assert 0 < source.best_iteration < source.num_trees()
    source.save_model(path := tmp_path / "model.txt")
    for model in (to_onnx(source, ARRAY), path):
        e.assert_explains(OnnxRegressor(model).fit(ARRAY), ROWS, e.of_lightgbm(source, ROWS))


@pytest.mark.parametrize("y", [b.TWO, b.THREE], ids=["two", "three"])
def test_bare_boosters_that_classify(y):
    many = {"num_class": 3} if y.max() > 1 else {}
    options = {"objective": "multiclass" if many else "binary", "verbose": -1, "num_threads": 1}
    light = lightgbm.train(options | many, lightgbm.Dataset(GAPPED, y), 4)
    options = {"objective": "multi:softprob" if many else "binary:logistic", "nthread": 1}
    extreme = xgboost.train(options | many, xgboost.DMatrix(GAPPED, y, enable_categorical=True), 4)
    cat = trained("", FRAME, y, loss_function="MultiClass" if many else "Logloss")
    for source, judge, X in (
        (light, e.of_lightgbm, GAPPED),
        (extreme, e.of_xgboost, GAPPED),
        (cat, e.of_catboost, FRAME),
    ):
        e.assert_explains(OnnxClassifier(to_onnx(source, X)).fit(X), X, judge(source, X))


def test_rankers():
    light = lightgbm.LGBMRanker(n_estimators=3, verbose=-1, n_jobs=1)
    extreme = xgboost.XGBRanker(n_estimators=3, n_jobs=1)
    cat = catboost.CatBoostRanker(iterations=3, **QUIET)
    for source, judge in (
        (light.fit(ARRAY, b.THREE, group=np.bincount(b.GROUPS)), e.of_lightgbm),
        (extreme.fit(ARRAY, b.THREE, qid=b.GROUPS), e.of_xgboost),
        (cat.fit(ARRAY, b.THREE, group_id=b.GROUPS), e.of_catboost),
    ):
        e.assert_explains(e.exported(source, ARRAY), ROWS, judge(source, ROWS))


def test_linear_trees_are_refused(tmp_path):
    source = lightgbm.LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1, n_jobs=1)
    source.fit(ARRAY, b.SIGNAL).booster_.save_model(path := tmp_path / "model.txt")
    with pytest.raises(ModelError, match="linear"):
        e.exported(source, ARRAY)
    with pytest.raises(ModelError, match="linear"):
        OnnxRegressor(path).contributions(ARRAY)


def test_a_file_that_lost_its_counts_asks_for_a_background_and_then_equals_lightgbm():
    source = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1).fit(ARRAY, b.SIGNAL)
    text = re.sub(r"(?m)^(leaf|internal)_count=.*\n", "", source.booster_.model_to_string())
    model = OnnxRegressor(text.encode()).fit(ARRAY)
    with pytest.raises(OnnxTransformError, match="background"):
        model.contributions(ROWS)
    e.assert_explains(model, ROWS, e.of_lightgbm(source, ROWS), background=ARRAY)


def test_sparse_matrices():
    X = scipy.sparse.csr_matrix(np.nan_to_num(ARRAY))
    source = xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(X, b.THREE)
    e.assert_explains(e.exported(source, X), X, e.of_xgboost(source, X))
    source = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1).fit(X, b.THREE)
    e.assert_explains(e.exported(source, X), X, e.of_lightgbm(source, X))


def test_vector_leaves_of_xgboost_follow_the_definition():
    """XGBoost has no values for them. With one hessian for each row, a cover counts the rows."""
    source = xgboost.XGBRegressor(n_estimators=2, max_depth=3, multi_strategy="multi_output_tree")
    model = e.exported(source.fit(ARRAY, TWO_TARGETS), ARRAY)
    counted = e.by_target(model, ROWS, 2, background=ARRAY)
    np.testing.assert_allclose(counted.sum(axis=2), source.predict(ROWS), rtol=1e-5, atol=1e-5)
    e.assert_explains(model, ROWS, counted)


@pytest.mark.parametrize("y", [b.TWO, b.THREE], ids=["two", "three"])
def test_gblinear(y):
    """XGBoost's own values take no mean away, as if the background were one blank row."""
    source = xgboost.XGBClassifier(booster="gblinear", n_estimators=9, n_jobs=1).fit(ARRAY, y)
    blank = np.full((1, 3), np.nan)
    expected = e.of_xgboost(source, ARRAY)
    e.assert_explains(e.exported(source, ARRAY), ARRAY, expected, background=blank)


def trained(kind, X, y, **options):
    coded = [name for name in ("word", "kind") if name in getattr(X, "columns", ())]
    small = {"iterations": 6, "depth": 5, "learning_rate": 0.4, "cat_features": coded}
    given = small | QUIET | options
    model = getattr(catboost, f"CatBoost{kind}")(**given) if kind else catboost.CatBoost(given)
    return model.fit(X, y, sample_weight=WEIGHTS)


@cases(
    ("Classifier", {"nan_mode": "Max"}, b.TWO),
    ("Classifier", {"one_hot_max_size": 3}, b.THREE),
    ("Classifier", {"loss_function": "MultiClassOneVsAll", "one_hot_max_size": 9}, b.THREE),
    ("Classifier", {"loss_function": "MultiLogloss", "one_hot_max_size": 9}, LABELS),
    ("Regressor", {"depth": 9}, b.SIGNAL),
    ("Regressor", {"loss_function": "Poisson", "learning_rate": 0.1}, b.POSITIVE),
    ("Regressor", {"loss_function": "MultiRMSE", "one_hot_max_size": 9}, TWO_TARGETS),
)
@pytest.mark.parametrize(("X", "rows"), [(ARRAY, ROWS), (FRAME, FRAME)], ids=["array", "frame"])
def test_catboost(kind, options, y, X, rows):
    source = trained(kind, X, y, **options)
    e.assert_explains(e.exported(source, X), rows, e.of_catboost(source, rows))


def test_catboost_divides_a_combination_among_its_categorical_columns():
    """It makes combinations only from 200 iterations on."""
    y = b.SIGNAL + 3 * (FRAME.word.cat.codes % 3 == FRAME.kind.cat.codes)
    source = trained("Regressor", FRAME, y, iterations=200, depth=3, learning_rate=0.1)
    made_of = {
        tuple(each["combination_element"] for each in statistic["elements"])
        for statistic in saved_as_json(source)["features_info"]["ctrs"]
    }
    assert {("cat_feature_value",) * 2, ("cat_feature_value", "float_feature")} <= made_of
    e.assert_explains(e.exported(source, FRAME), FRAME, e.of_catboost(source, FRAME))


@pytest.mark.parametrize("shrinks", [True, False])
def test_catboost_after_early_stopping(shrinks):
    source = catboost.CatBoostRegressor(30, learning_rate=0.3, use_best_model=shrinks, **QUIET)
    held_out = ARRAY, (b.SIGNAL + b.SIGNAL.mean()) / 2
    source.fit(ARRAY, b.SIGNAL, eval_set=held_out, early_stopping_rounds=3)
    assert (source.tree_count_ == source.best_iteration_ + 1) == shrinks
    e.assert_explains(e.exported(source, ARRAY), ROWS, e.of_catboost(source, ROWS))


def test_the_scale_and_the_bias_of_catboost():
    source = trained("Regressor", ARRAY, b.SIGNAL)
    source.set_scale_and_bias(1, [0])
    expected = -2.5 * e.of_catboost(source, ROWS) + [0, 0, 0, 7]
    source.set_scale_and_bias(-2.5, [7])
    e.assert_explains(e.exported(source, ARRAY), ROWS, expected)


def test_a_class_that_catboost_never_saw_leaves_the_others_their_values():
    source = trained("Classifier", ARRAY, b.THREE * 2, classes_count=5, loss_function="MultiClass")
    found = e.exported(source, ARRAY).contributions(ROWS, target=2)
    margins = source.predict(ROWS, prediction_type="RawFormulaVal")[:, 2]
    np.testing.assert_allclose(found.sum(axis=1), margins, atol=1e-5)


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
@pytest.mark.parametrize(("kind", "y"), [("Regressor", b.SIGNAL), ("Classifier", b.THREE)])
def test_trees_of_catboost_that_are_not_symmetric_follow_the_definition(policy, kind, y):
    """CatBoost's own values miss the margin if a split has a leaf beside another split."""
    X = np.nan_to_num(ARRAY)
    source = trained(kind, X, y, grow_policy=policy)
    saved = saved_as_json(source)

    def weight(node):
        return weight(node["left"]) + weight(node["right"]) if "split" in node else node["weight"]

    def expectation(node, known):
        if "split" not in node:
            return np.tile(node["value"], (len(X), 1))
        column, total = node["split"]["float_feature_index"], weight(node)
        share = weight(node["right"]) / total if total else 0.5
        if column in known:
            share = X[:, [column]].astype("f4") > np.float32(node["split"]["border"])
        left, right = (expectation(node[side], known) for side in ("left", "right"))
        return left + share * (right - left)

    def worth(known):
        return sum(expectation(tree, known) for tree in saved["trees"]) + saved["scale_and_bias"][1]

    margins = source.predict(X, prediction_type="RawFormulaVal")
    np.testing.assert_allclose(worth({0, 1, 2}), margins.reshape(len(X), -1), atol=1e-9)
    e.assert_explains(e.exported(source, X), X, e.by_definition(worth, 3))
