"""Everyday Pipelines against their sources: through accelerate, and as files in plain ONNX Runtime."""

import os
import pickle

import numpy as np
import pytest

from onnxtransform import ModelError, accelerate, to_onnx
from tests.estimators.acceleration.answers import assert_same_answers, places
from tests.export import sources as s
from tests.export.everyday import PIPELINES, customers
from tests.helpers import plain_ort

SEEDS = range(int(os.environ.get("EVERYDAY_SEEDS", 1)))
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", SEEDS)]


def later_rows(name, seed):
    """Other rows, with another index and with unseen categories."""
    frame = customers(200, seed + 1000)[0].iloc[::-1].copy()
    frame.loc[frame.index[::9], ["city", "job"]] = "unseen"
    return frame[PIPELINES[name].columns]


@pytest.mark.parametrize("name", PIPELINES)
def test_accelerate_gives_the_answers_of_its_source(name, seed):
    source, X = PIPELINES[name].fitted(seed=seed)
    fast, later = accelerate(source, X), later_rows(name, seed)
    assert_same_answers(fast, source, X, later, later[:1])
    for step in fast.plan_.steps:  # a step that exports stays only by a rule
        by_rule = any(each in step.reason for each in ("faster", "would fail", "only for"))
        assert step.runs_in == "ONNX" or not PIPELINES[name].whole or by_rule, step
    assert_same_answers(copy := pickle.loads(pickle.dumps(fast)), source, later)
    assert places(copy) == places(fast)


@pytest.mark.parametrize("name", PIPELINES)
def test_the_file_gives_them_in_plain_onnx_runtime_or_is_refused(name, seed):
    source, X = PIPELINES[name].fitted(seed=seed)
    if not PIPELINES[name].whole:
        with pytest.raises(ModelError, match="accelerate"):
            to_onnx(source, X)
        return
    proto, later = to_onnx(source, X), later_rows(name, seed)
    outputs = plain_ort(proto, s.plain_feeds(proto, later.to_frame() if later.ndim == 1 else later))
    method = next(filter(lambda m: hasattr(source, m), ("predict_proba", "transform", "predict")))
    if method == "predict" and hasattr(source, "classes_"):
        assert outputs[0].tolist() == source.predict(later).tolist()
        return
    expected = getattr(source, method)(later)
    s.assert_near(outputs[-1], np.hstack(expected) if isinstance(expected, list) else expected)
