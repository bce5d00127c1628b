"""A new kind of input is one folder, and one line in the registry."""

import pickle

import numpy as np
import pandas as pd
import pytest

from onnxtransform import OnnxTransformer
from onnxtransform._inputs import registry
from tests.engine import angles
from tests.engine.angles.kind import Angle
from tests.helpers import assert_close, model, save

SCALED = model("(float[N,2] direction, float[N,1] speed) => (y) { y = Mul(direction, speed) }")
TABLE = pd.DataFrame({"bearing": [0.0, 90, 30] * 200, "speed": [1.0, 2, 4] * 200})
EXPECTED = np.array([[0, 1], [2, 0], [2, 12**0.5]] * 200)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "KINDS", [*registry.KINDS, angles.__name__])


@pytest.mark.parametrize("options", [{}, {"backend": "stream", "memory_limit": "64MiB"}])
def test_it_feeds_an_input_beside_plain_columns_and_survives_a_pickle(options):
    step = OnnxTransformer(SCALED, inputs={"direction": Angle("bearing")}, **options).fit(TABLE)
    assert "'bearing'" in str(step.plan_)
    for each in step, pickle.loads(pickle.dumps(step)):
        assert_close(each.transform(TABLE), EXPECTED)
        assert_close(each.transform(TABLE[2:3]), EXPECTED[2:3])


def test_its_rows_are_cached(tmp_path):
    step = OnnxTransformer(SCALED, inputs={"direction": Angle("bearing")}, cache=tmp_path)
    assert_close(step.fit_transform(TABLE), EXPECTED)
    assert_close(step.transform(TABLE[::-1]), EXPECTED[::-1])


def test_a_model_by_name_takes_a_bare_column_as_that_kind(tmp_path):
    save(model("(float[N,2] direction) => (y) { y = Neg(direction) }"), tmp_path / "model.onnx")
    step = OnnxTransformer(tmp_path, outputs="y")
    assert_close(step.fit_transform(TABLE[["bearing"]][:2]), [[0, -1], [-1, 0]])
