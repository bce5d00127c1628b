"""Everyday Pipelines: the columns that features add up under, against shuffling each column."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import is_classifier, is_regressor

from onnxtransform import ModelError, accelerate
from onnxtransform._estimators.acceleration.explaining import Explaining
from onnxtransform._estimators.acceleration.graphs import NamedStep
from onnxtransform._export.conversion import quietly
from tests.export.everyday import PIPELINES
from tests.export.shuffling import everyday_pipeline, features, moved_by

pytestmark = pytest.mark.slow

NO_SUMS = {
    "scaler, MLP",
    "scaler, SVC",
    "scaler, nearest neighbours",
    "selection, naive Bayes",
    "calibrated SVM",
}


@pytest.mark.parametrize("name", PIPELINES)
def test_if_all_steps_stayed_in_python_a_feature_would_move_with_just_its_column(name):
    source, table = everyday_pipeline(name)
    steps = [NamedStep(*each) for each in source.steps[:-1] if not hasattr(each[1], "fit_resample")]
    with quietly():
        explaining = Explaining(source, table, table[:64])
        explaining.passed(steps, is_checked=False)
        ancestry = explaining.ancestry([])
    for position, moved in zip(ancestry.positions, moved_by(source, table), strict=True):
        if position >= 0:
            assert moved <= {position}
        else:
            assert len(moved) != 1 or "imputer" in name or "ranks" in name
    if ancestry.means is not None and (known := ~np.isnan(ancestry.means)).any():
        expected = features(source, table).loc[:, known].astype(float).mean()
        np.testing.assert_allclose(ancestry.means[known], expected, atol=1e-9)


def of_each_feature(source, table):
    """The values from the model's own library, or from the definition, with the base last."""
    model, given = source[-1], source[:-1].transform(table) if source.steps[1:] else table
    if hasattr(model, "booster_"):
        found = model.predict(given, pred_contrib=True)
        return found.toarray() if hasattr(found, "toarray") else found
    if hasattr(model, "get_booster"):
        return model.get_booster().predict(xgboost.DMatrix(given), pred_contribs=True)
    values, weights = features(source, table).to_numpy(float), np.atleast_2d(model.coef_)[-1]
    base = values.mean(axis=0) @ weights + np.ravel(model.intercept_)[-1]
    return np.c_[(values - values.mean(axis=0)) * weights, np.full(len(values), base)]


def last_margin(source, table):
    if is_regressor(source):
        return source.predict(table)
    if hasattr(source[-1], "feature_log_prob_"):
        return source[-1].predict_joint_log_proba(source[:-1].transform(table))[:, -1]
    if hasattr(source[-1], "get_cat_feature_indices"):
        return source.predict(table, prediction_type="RawFormulaVal")
    found = getattr(source, "decision_function", None) or source.predict_proba
    found = np.hstack(found) if isinstance(found := found(table), list) else found
    return found.reshape(len(table), -1)[:, -1]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_column_has_the_sum_of_the_features_that_move_with_it(name):
    source, table = everyday_pipeline(name)
    fast, kind = accelerate(source, table), PIPELINES[name].target
    if not (is_classifier(source) or is_regressor(source)):
        assert not hasattr(fast, "contributions")
        return
    if name in NO_SUMS:
        with pytest.raises(ModelError, match="no exact contributions"):
            fast.contributions(table)
        return
    model = source[-1]
    is_linear = hasattr(model, "coef_") or hasattr(model, "feature_log_prob_")
    is_linear |= name in ("stacking", "several labels, one against the rest")
    target = 2 if kind == "labels" else source.classes_[-1] if is_classifier(source) else None
    found = fast.contributions(table, target=target, background=table if is_linear else None)
    assert found.index.equals(table.index)
    if "booster for each" in name:
        margins = model.estimators_[-1].predict(source[:-1].transform(table), raw_score=True)
        np.testing.assert_allclose(found.sum(axis=1), margins, 1e-5, 1e-5)
        return
    if not any(hasattr(model, each) for each in ("booster_", "get_booster", "coef_")):
        np.testing.assert_allclose(found.sum(axis=1), last_margin(source, table), 1e-5, 1e-5)
        return
    values, labels = of_each_feature(source, table), [*pd.DataFrame(table)]
    moved = [{labels[place] for place in each} for each in moved_by(source, table)]
    columns = [each for each in found if each in labels]
    assert columns == [each for each in labels if each in columns]
    assert columns or len(found.columns) == values.shape[1]
    for column in columns:
        own = [number for number, each in enumerate(moved) if each == {column}]
        np.testing.assert_allclose(found[column], values[:, own].sum(axis=1), 1e-5, 1e-5)
    np.testing.assert_allclose(found["base"], values[:, -1], 1e-5, 1e-5)
    np.testing.assert_allclose(found.sum(axis=1), values.sum(axis=1), 1e-5, 1e-5)
