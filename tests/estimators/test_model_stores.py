"""Round trips through the libraries in which people keep scikit-learn models."""

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from onnxtransform import OnnxTransformer
from tests.estimators.saved import CASES
from tests.tasks.test_by_name import embedder

TEXTS = pd.DataFrame({"review": ["a b", "c", "d e f", "g"]})


def through_joblib(estimator, path):
    joblib.dump(estimator, path)
    return joblib.load(path)


def through_skops(estimator, path):
    skops.io.dump(estimator, path)
    trusted = skops.io.get_untrusted_types(file=path)
    assert not [name for name in trusted if name.startswith("onnxtransform._")]
    return skops.io.load(path, trusted=trusted)


def through_mlflow(estimator, path):
    import mlflow.sklearn

    trusted = skops.io.get_untrusted_types(data=skops.io.dumps(estimator))
    options = {"serialization_format": "skops", "skops_trusted_types": trusted}
    mlflow.sklearn.save_model(estimator, path, pip_requirements=[], **options)
    return mlflow.sklearn.load_model(path)


@pytest.mark.slow
@pytest.mark.parametrize("through", [through_joblib, through_skops, through_mlflow])
def test_a_pipeline_with_a_model_by_name(tmp_path, monkeypatch, through):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    step = OnnxTransformer(str(embedder(tmp_path / "m", {}, "Normalize")))
    pipeline = make_pipeline(step, LogisticRegression()).fit(TEXTS, [0, 1, 0, 1])
    loaded = through(pipeline, tmp_path / "saved")
    assert np.array_equal(loaded.predict_proba(TEXTS), pipeline.predict_proba(TEXTS))


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_binding_through_skops(tmp_path, name):
    step, table, _ = CASES[name](tmp_path)
    method = "transform" if hasattr(step, "transform") else "predict"
    expected = pd.DataFrame(getattr(step.fit(table), method)(table))
    loaded = through_skops(step, tmp_path / "saved")
    assert repr(pd.DataFrame(getattr(loaded, method)(table))) == repr(expected)
