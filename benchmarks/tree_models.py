"""Train the benchmark's tree ensembles once, and keep each with its export."""

import functools
import pickle

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from benchmarks.harness import THREADS
from benchmarks.models import CACHE

FOLDER = CACHE / "trees"
COLUMNS, TRAINING_ROWS = 50, 50_000

_lightgbm = functools.partial(lightgbm.LGBMClassifier, n_jobs=THREADS, verbose=-1)
_xgboost = functools.partial(xgboost.XGBClassifier, max_depth=6, learning_rate=0.1, n_jobs=THREADS)
_hist = functools.partial(HistGradientBoostingClassifier, early_stopping=False)
# With five classes, each round of boosting adds five trees.
MODELS = {
    "LightGBM 500x31": (2, lambda: _lightgbm(n_estimators=500)),
    "LightGBM 500x31, 5 classes": (5, lambda: _lightgbm(n_estimators=100)),
    "XGBoost 300xd6": (2, lambda: _xgboost(n_estimators=300)),
    "XGBoost 300xd6, 5 classes": (5, lambda: _xgboost(n_estimators=60)),
    "HistGradientBoosting 300x31": (2, lambda: _hist(max_iter=300)),
    "HistGradientBoosting 300x31, 5 classes": (5, lambda: _hist(max_iter=60)),
    "LightGBM 100x255": (2, lambda: _lightgbm(n_estimators=100, num_leaves=255)),
    "CatBoost 500xd6": (
        2,
        lambda: catboost.CatBoostClassifier(
            500, depth=6, thread_count=THREADS, verbose=False, allow_writing_files=False
        ),
    ),
    "forest of 100": (2, lambda: RandomForestClassifier(100, n_jobs=THREADS, random_state=0)),
}


def frame_of(rows, seed=1):
    values = np.random.default_rng(seed).standard_normal((COLUMNS, rows)).T
    return pd.DataFrame(values, columns=[f"f{i}" for i in range(COLUMNS)], copy=False)


def training_data(classes):
    """Every column matters, some in pairs, and the labels are noisy."""
    random, x = np.random.default_rng(2), frame_of(TRAINING_ROWS, seed=0).to_numpy()
    signal = np.sin(x) @ random.standard_normal(COLUMNS) + (x[:, :10] * x[:, 10:20]).sum(axis=1)
    signal += random.standard_normal(TRAINING_ROWS)
    return x, np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes))


def export(estimator, path):
    """With each library's usual converter, and without ZipMap where that is an option."""
    types = [("X", FloatTensorType([None, COLUMNS]))]
    if isinstance(estimator, catboost.CatBoost):
        return estimator.save_model(str(path), format="onnx")
    if isinstance(estimator, lightgbm.LGBMModel):
        model = onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)
    elif isinstance(estimator, xgboost.XGBModel):
        model = onnxmltools.convert_xgboost(estimator, initial_types=types)
    else:
        model = to_onnx(estimator, np.zeros((1, COLUMNS), np.float32), options={"zipmap": False})
    return path.write_bytes(model.SerializeToString())


def trained(name):
    """The fitted estimator, and the path of its export."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        classes, make = MODELS[name]
        estimator = make().fit(*training_data(classes))
        path.with_suffix(".pickle").write_bytes(pickle.dumps(estimator))
        export(estimator, path)
    return pickle.loads(path.with_suffix(".pickle").read_bytes()), path
