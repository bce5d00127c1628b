"""Exported models as a classifier and a regressor, under scikit-learn's inspection tools."""

import pickle

import numpy as np
import skl2onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge

from onnxtransform import OnnxClassifier, OnnxRegressor

wines, grapes = load_wine(return_X_y=True, as_frame=True)
forest = RandomForestClassifier(20, random_state=0).fit(wines[::2], grapes[::2])
forest_model = skl2onnx.to_onnx(forest, wines[:1].to_numpy(np.float32))
patients, progress = load_diabetes(return_X_y=True)
ridge = Ridge().fit(patients, progress)
ridge_model = skl2onnx.to_onnx(ridge, patients[:1].astype(np.float32))
X, y = wines[1::2], grapes[1::2]

for backend in ("ort", "stream"):
    classifier = pickle.loads(pickle.dumps(OnnxClassifier(forest_model, backend=backend).fit(X, y)))
    importances = permutation_importance(classifier, X, y, random_state=0).importances_mean
    calibrated = CalibratedClassifierCV(classifier).fit(X, y)
    regressor = OnnxRegressor(ridge_model, backend=backend).fit(patients)
    print(
        f"{backend}: accuracy {classifier.score(X, y):.2f}, calibrated "
        f"{calibrated.score(X, y):.2f}, "
        f"mostly from {X.columns[importances.argmax()]}; R² "
        f"{regressor.score(patients, progress):.2f}"
    )
    assert (classifier.predict(X) == forest.predict(X)).all()
    assert np.allclose(regressor.predict(patients), ridge.predict(patients), atol=1e-3)
