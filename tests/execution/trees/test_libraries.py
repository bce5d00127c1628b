"""Native trees against the libraries that trained them, through those libraries' usual exports."""

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.base import is_classifier

from onnxtransform import OnnxClassifier, OnnxRegressor
from tests.helpers import skip_up_to

QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
ESTIMATORS = {
    "LightGBM": (lightgbm, "LGBM", {"n_estimators": 12, "verbose": -1, "n_jobs": 1}),
    "XGBoost": (xgboost, "XGB", {"n_estimators": 12, "n_jobs": 1}),
    "CatBoost": (catboost, "CatBoost", {"iterations": 12, **QUIET}),
    "histogram": (ensemble, "HistGradientBoosting", {"max_iter": 12}),
    "forest": (ensemble, "RandomForest", {"n_estimators": 5, "random_state": 0}),
}


def data(rows, seed, with_nan):
    """Multiples of 1/8, so that no threshold between two of them is lost in float32."""
    random = np.random.default_rng(seed)
    x = (random.standard_normal((rows, 6)) * 8).round().astype(np.float32) / 8
    x[:, 5] = random.integers(40, size=rows)
    y = x[:, 0] + x[:, 1] * x[:, 2] + x[:, 5] % 3 - 1 + random.standard_normal(rows)
    x[:, :3][random.random((rows, 3)) < 0.1 * with_nan] = np.nan
    return x, y


def exported(estimator, x, folder):
    types = [("x", FloatTensorType([None, 6]))]
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator, initial_types=types)
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator, initial_types=types)
    if isinstance(estimator, catboost.CatBoost):
        estimator.save_model(str(folder / "m.onnx"), format="onnx")
        return folder / "m.onnx"
    if type(estimator).__name__.startswith("HistGradientBoosting"):
        skip_up_to("onnx", "1.20", "refuses the booleans that skl2onnx gives for these trees")
    return to_onnx(estimator, x[:1])


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("classes", [0, 2, 5], ids=["regression", "binary", "five classes"])
@pytest.mark.parametrize("library", ESTIMATORS)
def test_predictions_equal_the_training_librarys(tmp_path, library, classes):
    module, name, options = ESTIMATORS[library]
    with_nan = library not in ("forest", "CatBoost")  # whose exports route NaN otherwise
    (x, y), (new, _) = data(3000, 0, with_nan), data(700, 1, with_nan)
    estimator = getattr(module, name + ("Classifier" if classes else "Regressor"))(**options)
    y = np.digitize(y, np.linspace(-2, 2, classes + 1)[1:-1]) if classes else y
    estimator.fit(x, y, **({"categorical_feature": [5]} if library == "LightGBM" else {}))
    proto, frame = exported(estimator, x, tmp_path), pd.DataFrame(new)
    step = (OnnxClassifier if is_classifier(estimator) else OnnxRegressor)(proto).fit(frame)
    assert "Trees" in step.plan_.native
    if not classes:
        np.testing.assert_allclose(step.predict(frame), estimator.predict(new), atol=1e-5)
        return
    assert not step.plan_.in_ort
    np.testing.assert_allclose(step.predict_proba(frame), estimator.predict_proba(new), atol=1e-6)
    assert np.array_equal(step.predict(frame), estimator.predict(new).ravel())
