"""LightGBM's parameters, objectives and ways to read a table, with LightGBM as the judge."""

import copy

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier

from conformance import boosters as b
from conformance.boosters import HARD, X, agrees
from onnxtransform import ModelError, to_onnx
from onnxtransform._export.converters import lightgbm as converter
from onnxtransform._export.converters.booster_parameters import LIGHTGBM
from onnxtransform._model.boosters import lightgbm as reader
from tests.export.sources import fitted, lgbm

ALIASES = lightgbm.basic._ConfigAliases._get_all_param_aliases()
FOREST = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}


def test_every_parameter_and_alias_is_on_the_list():
    names = {alias for aliases in ALIASES.values() for alias in aliases}
    for task in ("Classifier", "Regressor", "Ranker"):
        names |= getattr(lightgbm, f"LGBM{task}")().get_params().keys()
    assert [name for name in names if converter._main_name(name) not in LIGHTGBM] == []


def test_no_harmless_parameter_changes_the_predictions_of_a_fitted_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = fitted(lgbm(n_estimators=30, learning_rate=0.5), X, b.TWO)
    expected, tried = source.predict_proba(HARD), set()
    for name in LIGHTGBM.harmless:
        for value in (True, 1, 0.25):
            try:
                found = copy.deepcopy(source).set_params(**{name: value}).predict_proba(HARD)
            except lightgbm.basic.LightGBMError:  # it takes no value of this type
                continue
            tried.add(name)
            np.testing.assert_array_equal(found, expected, err_msg=name)
    assert {name for name in LIGHTGBM.harmless if "pred" in name} <= tried


@pytest.mark.parametrize("value", LIGHTGBM.handled["pred_early_stop"])
def test_predictions_that_do_not_stop_early(value):
    early = {"pred_early_stop_freq": 1, "pred_early_stop_margin": 0.1}
    agrees(fitted(lgbm(pred_early_stop=value, **early), X, b.TWO), X, HARD)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"pred_early_stop": True}, "pred_early_stop=True"),
        ({"pred_early_stop": "+"}, "pred_early_stop="),
        ({"linear_trees": True}, "linear_tree"),
        ({"objective": "xentlambda"}, "cross_entropy_lambda"),
        ({"objective": "regression"}, "'regression'"),
        ({"objective": lambda y, raw: (raw - y, np.ones_like(y))}, "'custom'"),
        ({"of_a_later_release": 2}, "of_a_later_release=2"),
    ],
)
def test_what_is_on_no_list_is_refused_by_name(options, named):
    with pytest.raises(ModelError, match=f"LGBMClassifier.*{named}"):
        to_onnx(fitted(lgbm(**options), X, b.TWO), X[:1])


@pytest.mark.parametrize("options", [{}, {"reg_sqrt": True, "sigmoid": 1 / 3, **FOREST}])
@pytest.mark.parametrize("objective", reader._LINKS)
def test_each_objective_of_a_regressor_or_ranker(objective, options):
    y, task, groups = b.SIGNAL, "Regressor", {}
    if "rank" in objective:
        y, task, groups = b.THREE, "Ranker", {"group": np.bincount(b.GROUPS)}
    elif objective == "custom":
        objective, options = lambda y, raw: (raw - y, np.ones_like(y)), {}
    elif reader._LINKS[objective] != "identity":
        y = b.TWO if objective == "binary" else b.SHARE
    agrees(fitted(lgbm(task, objective=objective, **options), X, y, **groups), X, HARD, sizes=[1])


@pytest.mark.parametrize("options", [{"sigmoid": 1 / 3}, FOREST, {"boosting": "dart"}])
@pytest.mark.parametrize("objective", reader._CLASSIFIERS)
def test_each_objective_of_a_classifier_with_each_kind_of_boosting(objective, options):
    y = b.THREE if "multi" in objective else b.TWO
    agrees(fitted(lgbm(objective=objective, **options), X, y), X, HARD)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "multiclass", "num_class": 2},
        {"zero_as_missing": True},
        {"use_missing": False},
        {"boost_from_average": False, "is_unbalance": True},
        {"class_weight": "balanced", "silent": True},
        {"data_sample_strategy": "goss", "extra_trees": True},
        {"boosting_type": "dart", "xgboost_dart_mode": True, "uniform_drop": True},
        {"monotone_constraints": [1, 0, -1], "path_smooth": 2},
        {"use_quantized_grad": True, "quant_train_renew_leaf": True},
        {"min_child_samples": 999},
        {"num_iteration_predict": 2, "start_iteration_predict": 1, "predict_raw_score": True},
    ],
    ids=str,
)
def test_ways_to_train(options):
    agrees(fitted(lgbm(**options), X, b.TWO), X, HARD)


@pytest.mark.parametrize("options", [{}, FOREST])
def test_a_start_from_other_scores_and_an_early_end(options):
    first = fitted(lgbm(**options), X, b.TWO, init_score=None if options else b.SIGNAL)
    agrees(first, X, HARD, sizes=[1])
    stop = {"eval_set": [(X, np.roll(b.TWO, 1))], "callbacks": [lightgbm.early_stopping(2)]}
    agrees(
        fitted(lgbm(**options), X, b.TWO, init_model=None if options else first, **stop),
        X,
        HARD,
        sizes=[1],
    )


@pytest.mark.parametrize("y", [b.TWO, b.THREE], ids=["two", "three"])
@pytest.mark.parametrize("options", [{"sigmoid": 2}, FOREST])
def test_margins_under_a_calibrator_and_a_threshold(options, y):
    agrees(fitted(CalibratedClassifierCV(lgbm(**options), cv=2), X, y), X, HARD)
    moved = FixedThresholdClassifier(lgbm(**options), threshold=1.5)
    agrees(fitted(moved.set_params(response_method="decision_function"), X, b.TWO), X, HARD)


@pytest.mark.parametrize("dtype", b.COLUMN_TYPES)
@pytest.mark.parametrize("library", b.TABLES)
def test_each_type_of_column_in_each_kind_of_table(library, dtype):
    table, y = b.typed_table(library, dtype)
    agrees(fitted(lgbm("Regressor", min_data_in_bin=1), table, y), table, sizes=[1])


@pytest.mark.parametrize("form", [np.ndarray.tolist, lambda rows: rows.astype(object)])
def test_integers_as_python_objects(form):
    rows, y = b.typed_table("array", "i8")
    agrees(fitted(lgbm("Regressor", min_data_in_bin=1), rows * 1.0, y), form(rows))


@pytest.mark.parametrize("zero_as_missing", [False, True])
@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_hard_rows_in_each_kind_of_table(library, zero_as_missing):
    table, hard = (b.TABLES[library](dict(zip("abc", rows.T, strict=True))) for rows in (X, HARD))
    agrees(fitted(lgbm(zero_as_missing=zero_as_missing), table, b.TWO), table, hard, sizes=[1])


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_a_sparse_matrix(zero_as_missing):
    rows, hard = scipy.sparse.csr_matrix(X), scipy.sparse.csr_matrix(HARD)
    hard.data[::5] = 0
    agrees(fitted(lgbm(zero_as_missing=zero_as_missing), rows, b.TWO), rows, hard)


@pytest.mark.parametrize("options", [{"max_cat_to_onehot": 1}, {"zero_as_missing": True}])
@pytest.mark.parametrize(
    "values", [b.WORDS, [7, -1, 0, 2**40, 2**60 + 1, 2**60], [0.5, -1, 0, 0.1, 1e9, 3]], ids=str
)
@pytest.mark.parametrize("ordered", [False, True])
def test_categories_go_by_value(values, options, ordered):
    def table(*order):
        frame = b.categorical_table("pandas", values, *order)
        return frame.assign(b=frame.b.cat.as_ordered()) if ordered else frame

    source = fitted(lgbm("Regressor", **options), table(), b.CODES % 2 + b.SHARE)
    unseen = table().assign(b=lambda t: t.b.cat.rename_categories({values[1]: values[0] * 2 * 5}))
    agrees(source, table(), table(slice(None, None, -1)), unseen)


def test_categories_as_codes():
    rows = np.c_[b.CODES, X[:, 1:]]
    source = fitted(lgbm(max_cat_to_onehot=1), rows, b.CODES % 2, categorical_feature=[0])
    agrees(source, rows, HARD, np.nan_to_num(HARD, posinf=2**31, neginf=2**32 + 1))


@pytest.mark.parametrize("names", [["a b", "Tree=1", "end of trees"], ["é", "x\u2028y", "x\x0cz"]])
def test_odd_column_names(names):
    frame = pd.DataFrame(X, columns=names)
    agrees(fitted(lgbm(), frame, b.TWO), frame, sizes=[1])
