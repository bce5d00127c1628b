"""Whatever a request has in one field, it is scored or the error names that field."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from onnxtransform import ExecutionError, OnnxClassifier, OnnxTransformError, to_onnx
from tests.helpers import ROOT, run_python

ROW = {"age": 25, "spend": 12.5, "debt": 1.5, "vip": True, "city": "Lima", "day": "2020-03-01"}
VALUES = [
    *(None, math.nan, math.inf, -math.inf, 1e308, 1e39, 10**400, 2**63, 1 - 2**53, 1.5, 0, -1),
    *(True, "", "25", "x", "Ö\t", "\ud800", "<missing>", "9999-99-99"),
    *([], [1, 2], [None], [1, [2]], {}, {"a": 1}),
]


def features(X):
    city = X["city"].str.strip().str.lower()
    return X.assign(day=X["day"].dt.month, city=city, ratio=X["spend"] / X["age"])


def served(model):
    random, rows = np.random.default_rng(0), 100
    X = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "spend": random.lognormal(3, 1, rows),
            "debt": random.random(rows),
            "vip": random.random(rows) > 0.5,
            "city": random.choice(["Oslo", "Lima"], rows),
            "day": pd.date_range("2020-01-01", periods=rows),
        }
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["city"]), (SimpleImputer(), ["debt"]), remainder="passthrough"
    )
    source = make_pipeline(FunctionTransformer(features), columns, model)
    return OnnxClassifier(to_onnx(source.fit(X, random.random(rows) > 0.5), X)).fit([ROW])


@pytest.fixture(scope="module")
def linear():
    return served(LogisticRegression(max_iter=1000))


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, GradientBoostingClassifier(n_estimators=20)], ids=str)
def test_the_error_names_the_field(linear, model):
    step, refused = linear if model is None else served(model), 0
    for field in ROW:
        without = {name: value for name, value in ROW.items() if name != field}
        for row in [without, *({**ROW, field: value} for value in VALUES)]:
            try:
                assert np.isfinite(step.predict_proba([row])).all()
            except OnnxTransformError as error:
                assert (error.row, error.column) == (0, field), row
                refused += 1
    assert refused > len(ROW) * len(VALUES) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes, column, words",
    [
        ({"day": None}, "day", "from column 'day'"),
        ({"age": 0}, "age", "among the columns 'age', 'spend'. Of those, 'age'"),
    ],
)
def test_a_null_that_an_imputer_takes_is_not_blamed(linear, changes, column, words):
    with pytest.raises(ExecutionError, match=words) as caught:
        linear.predict_proba([ROW, {**ROW, "debt": None, **changes}])
    assert (caught.value.row, caught.value.column) == (1, column)


@pytest.mark.slow
@pytest.mark.parametrize("as_matrix", [False, True])
def test_the_encoder_of_another_converter_names_its_column(as_matrix):
    skl2onnx = pytest.importorskip("skl2onnx")
    X = pd.DataFrame({"size": [1, 2, 1, 2], "floor": [3, 4, 4, 3], "rooms": [5, 6, 7, 8]})
    columns = make_column_transformer((OneHotEncoder(), [0, 1]), remainder="passthrough")
    source = make_pipeline(columns, LogisticRegression()).fit(X, [0, 1, 0, 1])
    model = skl2onnx.to_onnx(source, X.to_numpy() if as_matrix else X)
    step = OnnxClassifier(model).fit(X)
    for field in ("size", "floor"):
        with pytest.raises(ExecutionError, match=f"row 0, in column '{field}'") as caught:
            step.predict({"size": 1, "floor": 3, "rooms": 5, field: 9})
        assert (caught.value.row, caught.value.column) == (0, field)


@pytest.mark.slow
def test_a_saved_booster_names_the_field_that_is_wrong_or_absent(tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    X = pd.DataFrame({"age": np.arange(60.0), "debt": 1.0})
    source = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1).fit(X, X["age"] > 30)
    source.booster_.save_model(tmp_path / "model.txt")
    for fitted_on in (X, np.zeros((1, 2))):
        step = OnnxClassifier(tmp_path / "model.txt").fit(fitted_on)
        for row in ({}, {"debt": 1}, {"debt": 1, "age": "x"}, {"debt": 1, "age": [1, 2]}):
            with pytest.raises(OnnxTransformError) as caught:
                step.predict([row])
            assert (caught.value.row, caught.value.column) == (0, "age")


@pytest.mark.slow
def test_the_tutorial_serves_without_the_training_library(tmp_path, monkeypatch):
    pytest.importorskip("lightgbm")
    page = (ROOT / "docs" / "serve.md").read_text("utf-8")
    train, *serve, _, _ = (each.split("```")[0] for each in page.split("```python\n")[1:])
    monkeypatch.chdir(tmp_path)
    exec(train, trained := {})
    requests = """
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

def post(body, headers={}):
    connection = HTTPConnection(*server.server_address)
    connection.request("POST", "/", body, headers)
    response = connection.getresponse()
    return response.status, json.load(response)

answers = [*ThreadPoolExecutor(16).map(post, json.loads(sys.argv[1]))]
answers += [post(None, {"Content-Length": each}) for each in ("100001", "9" * 5000, "-1")]
model.set_params(handle_missing="no such choice")
print(json.dumps([*answers, post(json.dumps(example))]))
"""
    rows = trained["customers"][:20]
    bodies = [*map(json.dumps, rows.to_dict("records")), "", "7", "null", "{", "[" * 2000, "{}"]
    code = "import os, sys\nos.chdir(sys.argv[2])\nsys.modules['lightgbm'] = None\n"
    code += "".join(serve) + requests
    statuses, results = zip(
        *json.loads(run_python(code, json.dumps(bodies), str(tmp_path))), strict=True
    )
    assert statuses == (200,) * 20 + (400,) * 5 + (422, 413, 413, 411, 500)
    encoder, booster = trained["pipeline"]
    found = [each["probability"] for each in results[:20]]
    np.testing.assert_allclose(found, trained["pipeline"].predict_proba(rows)[:, 1], atol=1e-6)
    own = booster.predict(encoder.transform(rows), pred_contrib=True)
    effects = pd.DataFrame(own[:, 3:6], columns=rows.columns[:3]).assign(
        city=own[:, :3].sum(axis=1)
    )
    for result, (_, expected) in zip(results, effects.iterrows(), strict=False):
        top = expected[expected.abs().nlargest(3).index]
        assert [each["field"] for each in result["reasons"]] == top.index.tolist()
        np.testing.assert_allclose([each["log_odds"] for each in result["reasons"]], top, atol=1e-4)
