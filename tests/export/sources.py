"""A messy table, quick models to fit on it, and the comparison of an export with its source."""

import json
import warnings

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import xgboost
from sklearn.base import is_classifier

from onnxtransform import OnnxClassifier, OnnxRegressor, OnnxTransformer, to_onnx
from tests.helpers import plain_ort

FLOATS, INTEGERS, TEXTS = ["income", "spend", "score"], ["age", "calls"], ["city", "plan"]
NUMBERS = FLOATS + INTEGERS
CITIES = ["Oslo", "Lima", "Köln", "Pune", "Kobe", "Nice", "Bari", "", "nan"]


def churn(rows=400, seed=0, later=False, text="str"):
    """A table and a signal. ``later`` rows have nulls in every column, and unseen categories."""
    random = np.random.default_rng(seed)
    shares = 0.7 ** np.arange(len(CITIES))
    frame = pd.DataFrame(
        {
            "income": random.lognormal(10, 1, rows),
            "spend": random.gamma(1, 30, rows).round(1) * (random.random(rows) > 0.2),
            "score": random.random(rows).astype(np.float32),
            "age": random.integers(18, 80, rows),
            "calls": random.poisson(2, rows).astype(np.int32),
            "city": random.choice(CITIES, rows, p=shares / shares.sum()),
            "plan": random.choice(["basic", "plus", "pro"], rows),
            "since": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows), "D"),
        }
    )
    signal = np.log(frame.income) - 10 + frame.spend / 40 - frame.age / 30 + 2 * frame.score
    signal += frame.city.isin(CITIES[1::3]) * 1.5 + (frame.plan == "pro") + random.normal(size=rows)
    if later:
        frame.loc[random.random(rows) < 0.1, TEXTS] = "unseen"
    for name in NUMBERS + TEXTS if later else ["income", "spend", "city"]:
        missing = random.random(rows) < 0.12
        frame[name], signal = frame[name].mask(missing), signal + missing
    for name in TEXTS:
        frame[name] = frame[name].astype(object if text == "None" else text)
        if text == "None":
            frame.loc[frame[name].isna(), name] = None
    return frame, signal.to_numpy()


def target(signal, kind):
    codes = np.digitize(
        signal, np.quantile(signal, [0.5] if kind in ("two", "yes") else [0.3, 0.7])
    )
    words = np.array(["stay", "leave", "pause"])
    return {"number": np.exp(signal / 3), "yes": codes > 0, "words": words[codes]}.get(kind, codes)


def lgbm(task="Classifier", **options):
    settings = {
        "n_estimators": 12,
        "min_child_samples": 5,
        "min_data_per_group": 5,
        "cat_smooth": 1,
    }
    return getattr(lightgbm, f"LGBM{task}")(**settings | options, verbose=-1, n_jobs=1)


def xgb(task="Classifier", **options):
    settings = {"n_estimators": 12, "max_depth": 4, "enable_categorical": True}
    return getattr(xgboost, f"XGB{task}")(**settings | options, n_jobs=1)


def cat(task="Classifier", **options):
    settings = {"iterations": 12, "depth": 4, "allow_writing_files": False, "thread_count": 1}
    return getattr(catboost, f"CatBoost{task}")(**settings | options, verbose=0)


def fitted(estimator, X, y=None, **options):
    with warnings.catch_warnings(action="ignore"):
        return estimator.fit(X, y, **options)


def plain_feeds(proto, X):
    """What a user of plain ONNX Runtime feeds, going by the metadata as the docs describe it."""
    if isinstance(X, np.ndarray):
        return {"X": X}
    metadata, feeds = json.loads(proto.metadata_props[0].value), {}
    missing = metadata["missing"]
    for value in proto.graph.input:
        if value.name in metadata.get("times", ()):
            feeds[value.name] = X[[value.name]].astype("int64").to_numpy()
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        cells, markers = X[value.name].to_numpy(object), missing.get(value.name)
        if markers and (dtype.kind == "O" or dtype == np.int64):
            nones = np.array([cell is None for cell in cells])
            cells = np.where(
                nones, markers["none"], np.where(pd.isna(cells), markers["nan"], cells)
            )
        elif dtype.kind != "f":  # a narrow integer has no room for the marker
            cells = np.where(pd.isna(cells), "" if dtype.kind == "O" else 0, cells)
        feeds[value.name] = cells.astype(dtype)[:, None]
    return feeds


def assert_near(result, expected):
    expected = expected.toarray() if hasattr(expected, "toarray") else np.asarray(expected, float)
    scale = max(np.nanmedian(np.abs(expected)), 1)
    np.testing.assert_allclose(np.reshape(result, expected.shape), expected, 1e-6, 1e-6 * scale)


def check(source, X, *others):
    """Export on X, and compare on each table: through our estimators, and through plain ORT."""
    proto = to_onnx(source, X)
    onnx.checker.check_model(proto, full_check=True)
    classifies, predicts = is_classifier(source), hasattr(source, "predict")
    kind = OnnxClassifier if classifies else OnnxRegressor if predicts else OnnxTransformer
    ours = kind(proto).fit(X)
    # Threads add XGBoost's float32 leaves in another order, and a step function magnifies that.
    described = repr(source) + repr(getattr(source, "get_params", dict)())
    threads = int("XGB" in described and "isotonic" in described)
    for table in (X, *others):
        plain = table
        if "calls" in getattr(table, "columns", ()):
            plain = table[table.calls.notna()]
        outputs = plain_ort(proto, plain_feeds(proto, plain), threads)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            method = "predict_proba" if classifies else "predict" if predicts else "transform"
            expected, expected_plain = map(getattr(source, method), (table, plain))
            if classifies:
                labels, labels_plain = (np.ravel(source.predict(each)) for each in (table, plain))
        assert_near(np.asarray(getattr(ours, method)(table), float), expected)
        assert_near(outputs[-1], expected_plain)
        if classifies:
            assert ours.predict(table).tolist() == labels.tolist()
            second, first = np.sort(expected_plain)[:, -2:].T
            clear = first - second > 1e-12  # threads add the trees in another order
            assert outputs[0][clear].tolist() == labels_plain[clear].tolist()
    return ours
