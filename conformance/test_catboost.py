"""CatBoost's parameters, losses and ways to read a table, with CatBoost as the judge."""

import inspect
import re

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.calibration import CalibratedClassifierCV

from conformance import boosters as b
from conformance.boosters import HARD, X, agrees
from onnxtransform import ModelError, OnnxClassifier, to_onnx
from onnxtransform._export.converters.booster_parameters import CATBOOST
from onnxtransform._export.converters.catboost_models import estimators as converter
from tests.export.sources import cat, fitted

HANDLED = {*converter._CLASSIFIERS, *converter._OTHER_LOSSES.split()}
REFUSED = {"RMSEWithUncertainty"}
LABELS = converter._SEVERAL_LABELS
ARGUMENTS = {
    "Focal": "focal_alpha=0.4;focal_gamma=2",
    "Huber": "delta=1",
    "Lq": "q=3",
    "MultiQuantile": "alpha=0.2,0.7",
    "Expectile": "alpha=0.3",
    "StochasticRank": "metric=NDCG",
    "Tweedie": "variance_power=1.5",
}
ONE_HOT = {"cat_features": ["b"], "one_hot_max_size": 99}


class Squares:
    def calc_ders_range(self, raw, targets, weights):
        return [(targets[i] - raw[i], -1) for i in range(len(raw))]


class SeveralSquares(catboost.MultiTargetCustomObjective):
    def calc_ders_multi(self, raw, targets, weight):
        return [targets[i] - raw[i] for i in range(2)], [[-1, 0], [0, -1]]


def trained(loss):
    given = f"{loss}:{ARGUMENTS[loss]}" if loss in ARGUMENTS else loss
    pairs = np.c_[b.POSITIVE, b.POSITIVE + 1]
    if loss == "PythonUserDefinedPerObject":
        return fitted(cat("Regressor", loss_function=Squares(), eval_metric="RMSE"), X, b.SHARE)
    if loss == "PythonUserDefinedMultiTarget":
        source = cat("Regressor", loss_function=SeveralSquares(), eval_metric="MultiRMSE")
        return fitted(source, X, pairs)
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        return fitted(cat(loss_function=loss), X, np.c_[b.TWO, 1 - b.TWO])
    if catboost.CatBoost._is_classification_objective(given):
        return fitted(cat(loss_function=given), X, b.THREE if "Multi" in loss else b.TWO)
    if catboost.CatBoost._is_ranking_objective(given):
        return fitted(cat("Ranker", loss_function=given), X, b.SHARE, group_id=b.GROUPS)
    y = pairs if loss.startswith(("MultiRMSE", "Survival")) else b.POSITIVE
    return fitted(cat("Regressor", loss_function=given), X, y)


def test_every_parameter_is_on_the_list():
    for task in ("Classifier", "Regressor", "Ranker"):
        names = inspect.signature(getattr(catboost, f"CatBoost{task}")).parameters
        assert [name for name in names if name not in CATBOOST] == []


def test_no_other_loss_trains_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(catboost.CatBoostError) as refusal:
        catboost.CatBoost({"loss_function": "none"}).fit(X, b.TWO)
    losses = set(re.findall(r"'([A-Z]\w+)'", str(refusal.value)))
    assert losses > HANDLED | REFUSED
    for loss in losses - HANDLED - REFUSED:
        with pytest.raises(catboost.CatBoostError):
            trained(loss)


@pytest.mark.parametrize(
    "loss", sorted(HANDLED - {"QueryCrossEntropy", *LABELS})
)  # which needs a GPU
def test_each_loss(loss):
    agrees(trained(loss), X, HARD, sizes=[1])


@pytest.mark.parametrize("loss", LABELS)
@pytest.mark.parametrize("threshold", [0.5, 0.3])
def test_each_loss_with_several_labels(loss, threshold):
    (source := trained(loss)).set_probability_threshold(threshold)
    ours = OnnxClassifier(to_onnx(source, X[:1]))
    np.testing.assert_array_equal(ours.predict(HARD), source.predict(HARD))
    np.testing.assert_allclose(ours.predict_proba(HARD), source.predict_proba(HARD), atol=1e-6)


@pytest.mark.parametrize("loss", sorted(REFUSED))
def test_any_other_loss_is_refused_by_name(loss):
    with pytest.raises(ModelError, match=f"CatBoost.*{loss}"):
        to_onnx(trained(loss), X[:1])


def test_which_models_give_the_exponential_of_their_sum():
    agrees(fitted(cat("Ranker", loss_function="Poisson"), X, b.POSITIVE, group_id=b.GROUPS), X)
    agrees(fitted(cat("Regressor", objective="Poisson"), X, b.POSITIVE), X)
    agrees(fitted(cat("Regressor", loss_function=catboost.metrics.Poisson()), X, b.POSITIVE), X)


def test_a_classifier_with_a_loss_of_its_own():
    agrees(fitted(cat(loss_function=Squares(), eval_metric="Logloss"), X, b.TWO), X, HARD)


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass", "Poisson"])
@pytest.mark.parametrize("form", ["cbm", "json"])
def test_a_model_that_was_loaded_from_a_file(loss, form, tmp_path):
    (source := trained(loss)).save_model(path := str(tmp_path / "model"), form)
    agrees(type(source)().load_model(path, form), X, HARD, sizes=[1])


@pytest.mark.parametrize("y", [b.TWO, b.THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "options",
    [
        *({"nan_mode": each} for each in ("Min", "Max")),
        *({"grow_policy": each, "nan_mode": "Max"} for each in ("Depthwise", "Lossguide")),
        {"boosting_type": "Ordered", "auto_class_weights": "Balanced"},
        {"posterior_sampling": True},
        {"ignored_features": [1]},
        {"depth": 0},
        {"per_float_feature_quantization": ["0:nan_mode=Max"]},
    ],
    ids=str,
)
def test_ways_to_train(options, y):
    agrees(fitted(cat(**options), X, y), X, HARD, sizes=[1])


def test_changes_to_a_fitted_model():
    source = fitted(cat(), X, b.TWO, baseline=b.SIGNAL)
    source.shrink(9, 2)
    source.set_scale_and_bias(-1.5, [0.2])
    agrees(source, X, HARD)
    agrees(fitted(cat(), X, b.TWO, init_model=fitted(cat(), X, b.TWO)), X, HARD)


@pytest.mark.parametrize("threshold", [0.0, 1e-300, 0.3, 0.5, 1.0])
def test_each_threshold(threshold):
    source = fitted(cat(), X, b.TWO)
    source.set_probability_threshold(threshold)
    agrees(source, X, HARD)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([0, 1], {"class_weights": {1: 3, 0: 1}}),
        ([0, 1], {"class_names": [1, 0]}),
        (["9", "10"], {}),
        (["9", "10", "100"], {}),
        (["b", "a", "c"], {"class_names": ["c", "a", "b"]}),
        ([False, True], {}),
        ([-0.5, 0.25], {}),
        ([2, 5], {"target_border": 3}),
        ([0, 1], {"loss_function": "MultiClass"}),
        ([0, 2], {"loss_function": "MultiClass", "classes_count": 4}),
        (["a", "c"], {"loss_function": "MultiClassOneVsAll", "class_names": ["c", "b", "a"]}),
    ],
    ids=str,
)
def test_classes_keep_their_order(labels, options):
    y = np.array(labels)[b.TWO if len(labels) == 2 else b.THREE]
    agrees(fitted(cat(**options), X, y), X, HARD)


def test_under_a_calibrator():
    agrees(fitted(CalibratedClassifierCV(cat(), cv=2), X, b.THREE), X, HARD)


@pytest.mark.parametrize("dtype", b.COLUMN_TYPES)
@pytest.mark.parametrize("library", sorted(b.TABLES.keys() - {"arrow"}))
def test_each_type_of_column_in_each_kind_of_table(library, dtype):
    table, y = b.typed_table(library, dtype)
    agrees(fitted(cat("Regressor"), table, y), table, sizes=[1])


def test_a_sparse_matrix():
    rows, hard = scipy.sparse.csr_matrix(X), scipy.sparse.csr_matrix(HARD)
    agrees(fitted(cat(), rows, b.TWO), rows, hard)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_columns_go_by_name(library):
    frame = library(dict(zip("abc", X.T, strict=True)))
    agrees(fitted(cat(), frame, b.TWO), frame[["c", "a", "b"]], frame)
    agrees(fitted(cat(), X, b.TWO), library(dict(zip("210", X.T, strict=True))))


@pytest.mark.parametrize("options", [{}, {"grow_policy": "Depthwise"}], ids=str)
@pytest.mark.parametrize(
    ("library", "values"),
    [
        *((library, b.WORDS) for library in ("pandas", "polars")),
        ("pandas", ["é", "01", "1", "1.0", "True", " "]),
        ("pandas", [7, -1, 0, 99, 2**60 + 1, 2**60]),
    ],
    ids=str,
)
def test_categories_go_by_value(library, values, options):
    table = b.categorical_table(library, values, nulls=False)
    reordered = b.categorical_table(library, values, slice(None, None, -1), nulls=False)
    source = fitted(cat("Regressor", **ONE_HOT, **options), table, b.CODES % 2 + b.SHARE)
    agrees(source, table, reordered)


@pytest.mark.parametrize("dtype", [str, object, "i1", "u8", bool])
def test_categories_in_a_plain_column(dtype):
    frame, later = (
        pd.DataFrame({"a": X[:, 0], "b": b.CODES + n}).astype({"b": dtype}) for n in (0, 2)
    )
    source = fitted(cat("Regressor", **ONE_HOT), frame, b.CODES % 2 + b.SHARE)
    agrees(source, frame, later, sizes=[None])
    if dtype is not bool:
        with pytest.raises(ModelError, match="category of column 'b' that X does not have"):
            to_onnx(source, frame[:1])


@pytest.mark.parametrize(
    ("cells", "options", "named"),
    [
        ([f"w{code} x{code % 2}" for code in b.CODES], {"text_features": ["b"]}, "text_features"),
        (list(np.c_[b.CODES, b.SHARE]), {"embedding_features": ["b"]}, "embedding_features"),
    ],
    ids=["text", "embedding"],
)
def test_features_that_are_computed_from_the_training_data_are_refused(cells, options, named):
    frame = pd.DataFrame({"a": X[:, 0], "b": cells})
    with pytest.raises(ModelError, match=f"CatBoostClassifier.*{named}"):
        to_onnx(fitted(cat(**options), frame, b.CODES % 2), frame[:1])
