"""Following a hint for a missing value must give the source's result, or say that it will not."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from onnxtransform import CastError, Input, OnnxTransformer
from onnxtransform._cli.main import main
from tests.helpers import identity, model, save

CITIES = pd.DataFrame({"x": ["a", np.nan, "b"]}, dtype=object)
AGES = pd.DataFrame({"x": pd.array([10, None, 30])})


def hint_of(proto, data):
    with pytest.raises(CastError) as caught:
        OnnxTransformer(proto).fit_transform(data)
    return str(caught.value).partition("Hint: ")[2]


@pytest.mark.parametrize(
    ("source", "trained_on", "kind", "data"),
    [
        (OneHotEncoder(sparse_output=False), CITIES, StringTensorType, CITIES),
        (
            SimpleImputer(missing_values="?", strategy="most_frequent"),
            CITIES.fillna("?"),
            StringTensorType,
            CITIES,
        ),
    ],
)
def test_the_hint_gives_the_graphs_own_marker(source, trained_on, kind, data):
    proto = to_onnx(source.fit(trained_on), initial_types=[("x", kind([None, 1]))])
    given = eval(re.search(r"inputs=(\{.*?\})", hint_of(proto, data))[1], {"Input": Input})
    result = OnnxTransformer(proto, inputs=given).fit_transform(data)
    assert result.values.tolist() == source.transform(trained_on).tolist()


@pytest.mark.parametrize(("kind", "data"), [("string[N]", CITIES), ("int64[N]", AGES)])
def test_without_a_marker_the_hint_offers_no_value(kind, data):
    hint = hint_of(identity(kind), data)
    assert "fill=...)} changes what it sees" in hint and "handle_missing='propagate'" in hint


def test_on_the_command_line_the_hint_can_be_pasted(tmp_path, capsys):
    source = OneHotEncoder(sparse_output=False).fit(CITIES)
    proto = to_onnx(source, initial_types=[("x", StringTensorType([None, 1]))])
    CITIES.to_parquet(tmp_path / "in.parquet")
    paths = save(proto, tmp_path / "m.onnx"), tmp_path / "in.parquet", tmp_path / "out.parquet"
    assert main(command := ["run", *map(str, paths)]) == 1
    hint = capsys.readouterr().err
    assert "Input(" not in hint and "--handle-missing propagate" in hint
    assert main([*command, *shlex.split(re.search("--inputs '.*?'", hint)[0])]) == 0
    assert pd.read_parquet(paths[2]).values.tolist() == source.transform(CITIES).tolist()


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        (
            "y = ai.onnx.ml.Imputer<imputed_value_int64s=[20], replaced_value_int64=-1>(x)",
            "fill=-1",
        ),
        (
            "f = Cast<to=1>(x) y = ai.onnx.ml.Imputer<imputed_value_floats=[20.0], replaced_value_float=nan>(f)",
            "fill=20",
        ),
        (
            "f = Cast<to=1>(x) y = ai.onnx.ml.Imputer<imputed_value_floats=[20.5], replaced_value_float=nan>(f)",
            "Any fill would bypass it",
        ),
    ],
)
def test_the_hint_for_an_integer_never_bypasses_the_imputer(body, hint):
    assert hint in hint_of(model(f"(int64[N,1] x) => (y) {{ {body} }}"), AGES)
