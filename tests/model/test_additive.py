"""The record of contributions, which a hostile file may hold, and the covers of saved boosters."""

import json
import re

import lightgbm
import numpy as np
import onnx
import pytest

from onnxtransform import ModelError, OnnxRegressor, SchemaError
from onnxtransform._model.additive import KEY, Cells, Product, Trees, read_additive, write_additive
from onnxtransform._model.runs import Runs

TREES = {"output": "sums", "scores": [0, 2, 0], "scales": [1, 1], "players": [0, 3, 1]}
TREES |= {"columns": [0, 2, 1, -1, 1, 0], "shared": [[0, 2]], "has_covers": True}
PRODUCT = {"matrix": "rows", "weights": "w", "scores": [0, 1, 0], "scales": [0.5]}
PRODUCT |= {"columns": [1, 2, 1], "means": [0, 7]}
RECORD = {"sums_to": "margin", "bias": [2], "classes": [1], "columns": [["X", 3, 2], "pca0"]}
RECORD |= {"parts": [TREES, PRODUCT]}


def read(text):
    proto = onnx.ModelProto()
    proto.metadata_props.add(key=KEY, value=text)
    return read_additive(proto)


@pytest.mark.parametrize(
    ("values", "flat"),
    [
        ([], []),
        ([4, 4, 4, 5, 6, 2], [4, 3, 0, 5, 2, 1, 2, 1, 0]),
        ([-1, 0, 0], [-1, 2, 1, 0, 1, 0]),
    ],
)
def test_runs_hold_what_repeats_or_counts_up(values, flat):
    assert Runs.of(values).flat() == flat
    assert Runs.parse(flat, range(-1, 7)).array().tolist() == values


def test_a_record_is_renamed_written_and_read():
    write_additive(read(json.dumps(RECORD)).renamed(str.title), proto := onnx.ModelProto())
    record, players = read_additive(proto), Runs(((0, 3, 1),))
    assert (record.columns, record.width) == ((Cells("X", 3, 2), "pca0"), 3)
    assert record.parts == (
        Trees("Sums", Runs.of([0, 0]), (1, 1), players, Runs.of([0, 1, -1]), ((0, 2),)),
        Product("Rows", "W", Runs.of([0]), (0.5,), Runs.of([1, 2]), (0, 7)),
    )


@pytest.mark.parametrize(
    "change",
    [
        {"sums_to": "anything"},
        {"bias": []},
        {"bias": [float("nan")]},
        {"bias": [10**400]},
        {"classes": [0, 1]},
        {"classes": [True]},
        {"columns": [["X", 0, 2**40]]},
        {"columns": [["X", -1, 3]]},
        {"columns": ["a", "a", "b"]},
        {"columns": ["a", "\ud800", "b"]},
        {"columns": [["X", 0, 2]]},
        {"parts": [3]},
        {"later": 1},
        *({"parts": [TREES | each]} for each in (
            {"scores": [1, 2, 0]},
            {"scales": [1]},
            {"players": [0, 4, 1]},
            {"players": [0, 2**40, 0]},
            {"players": [0, 1, 2]},
            {"players": [0, 1]},
            {"shared": []},
            {"shared": [[]]},
            {"shared": [[3]]},
            {"output": None},
        )),
        *({"parts": [PRODUCT | each]} for each in (
            {"columns": [-1, 2, 1]},
            {"means": [1, 2, 3]},
            {"weights": None},
            {"weights": ""},
        )),
    ],
    ids=lambda change: ascii(change)[-40:],
)  # fmt: skip
def test_a_record_that_contradicts_itself_is_refused(change):
    with pytest.raises(ModelError, match="which this release cannot read"):
        read(json.dumps(RECORD | change))


@pytest.mark.parametrize("text", ["", "[" * 10**5, "[]", '{"reason": 1, "hint": ""}'], ids=len)
def test_text_that_is_no_record_is_refused(text):
    with pytest.raises(ModelError, match="which this release cannot read"):
        read(text)


def test_a_reason_is_short_and_cannot_steer_a_terminal():
    assert read(json.dumps({"reason": "a\x1b[2Jb", "hint": "x" * 9999})) == ("a[2Jb", "x" * 500)


@pytest.mark.parametrize("counts", ["", "leaf_count=3 x 4\n", "leaf_count=-1 5 5\n"])
def test_a_booster_without_usable_counts_still_predicts_and_asks_for_a_background(counts):
    X = np.random.default_rng(0).normal(size=(99, 2))
    settings = {"num_leaves": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, X.sum(axis=1)), 2)
    text = re.sub(r"leaf_count=.*\n", counts, booster.model_to_string(), count=1)
    model = OnnxRegressor(text.encode()).fit(X)
    np.testing.assert_allclose(model.predict(X), booster.predict(X), atol=1e-6)
    with pytest.raises((ModelError, SchemaError), match="background"):
        model.contributions(X)
    expected = booster.predict(X, pred_contrib=True)
    np.testing.assert_allclose(model.contributions(X, background=X), expected, atol=1e-6)
