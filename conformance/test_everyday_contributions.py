"""In each everyday Pipeline, a row of contributions sums to the source's score, or is refused."""

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import IsolationForest
from sklearn.ensemble._iforest import _average_path_length
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from onnxtransform import ModelError
from tests.export import explained as e
from tests.export.everyday import PIPELINES

REFUSED = {
    "scaler, MLP": "MLPClassifier .* is neither",
    "scaler, SVC": "SVC .* is neither",
    "scaler, nearest neighbours": "KNeighborsClassifier .* is neither",
    "selection, naive Bayes": "GaussianNB .* is neither",
    "calibrated SVM": "CalibratedClassifierCV .* is no weighted sum",
}
TRANSFORMING = ["scaler alone", "scaler, PCA", "scaler, k-means", "columns alone"]
EXPLAINED = [
    n for n, each in PIPELINES.items() if each.whole and n not in [*REFUSED, *TRANSFORMING]
]


def scores_of(model, X):
    """The margins, or else the probabilities or the predictions."""
    library = type(model).__module__.partition(".")[0]
    match model:
        case Pipeline():
            for _, step in model.steps[:-1]:
                X = X if hasattr(step, "fit_resample") else step.transform(X)
            return scores_of(model[-1], X)
        case GridSearchCV():
            return scores_of(model.best_estimator_, X)
        case TransformedTargetRegressor():
            return scores_of(model.regressor_, X)
        case MultiOutputClassifier():
            return np.column_stack([scores_of(each, X) for each in model.estimators_])
        case IsolationForest():
            return -np.log2(-model.score_samples(X)) * _average_path_length([model.max_samples_])
    if library == "lightgbm":
        return model.predict(X, raw_score=True)
    if library == "xgboost":
        return model.predict(X, output_margin=True)
    if library == "catboost":
        return model.predict(X, prediction_type="RawFormulaVal")
    for method in ("decision_function", "predict_joint_log_proba"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    if not is_classifier(model):
        return model.predict(X)
    shares = model.predict_proba(X)
    return np.column_stack([each[:, 1] for each in shares]) if isinstance(shares, list) else shares


@pytest.mark.parametrize("name", EXPLAINED)
def test_a_row_sums_to_the_score_of_the_source(name):
    source, X = PIPELINES[name].fitted(rows=150)
    expected = np.reshape(scores_of(source, X), (len(X), -1))
    found = e.by_target(e.exported(source, X), X, expected.shape[1], background=X)
    scale = np.abs(expected).max()
    assert np.abs(found[..., :-1]).max() > 1e-3 * scale
    np.testing.assert_allclose(found.sum(axis=2), expected, rtol=0, atol=1e-5 * scale)


@pytest.mark.parametrize("name", REFUSED)
def test_the_other_predictors_are_refused_by_name(name):
    source, X = PIPELINES[name].fitted(rows=150)
    with pytest.raises(ModelError, match=REFUSED[name]):
        e.exported(source, X).contributions(X, background=X)


@pytest.mark.parametrize("name", TRANSFORMING)
def test_a_transformer_is_refused(name):
    source, X = PIPELINES[name].fitted(rows=150)
    with pytest.raises(ModelError, match="is exported for its transform"):
        e.exported(source, X).contributions(X, background=X)
