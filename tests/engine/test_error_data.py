"""An error about the table holds its row, its column and its fixes as data."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import PIL.Image
import pytest

from onnxtransform import (
    CastError,
    Image,
    Input,
    MemoryLimitError,
    OnnxTransformer,
    SchemaError,
)
from onnxtransform._core.message import Fix, Option, SpecCall, command, parts_of
from tests.helpers import identity, model


def error_of(kind, proto, data, **parameters):
    with pytest.raises(kind) as caught:
        OnnxTransformer(proto, **parameters).fit_transform(data)
    return caught.value


def fixes(error):
    return {part.parameter: part.value for part in parts_of(error.hint) if isinstance(part, Fix)}


def as_inputs(value):
    """Make the ``inputs`` that a fix describes."""
    assert all(isinstance(each, SpecCall) and each.name == "Input" for each in value.values())
    return {name: Input(each.first, **each.options) for name, each in value.items()}


def png(side):
    PIL.Image.new("RGB", (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_each_fix_for_a_null_can_be_applied_as_it_is():
    imputer = "ai.onnx.ml.Imputer<imputed_value_int64s=[20], replaced_value_int64=-1>"
    proto = model(f"(int64[N,1] x) => (y) {{ y = {imputer}(x) }}")
    ages = pd.DataFrame({"x": pd.array([10, None, 30])})
    error = error_of(CastError, proto, ages)
    assert (error.row, error.column) == (1, "x")
    offered = fixes(error)
    assert offered.keys() == {"inputs", "handle_missing"}
    filled = OnnxTransformer(proto, inputs=as_inputs(offered["inputs"])).fit_transform(ages)
    assert filled["y"].tolist() == [10, 20, 30]
    nulls = OnnxTransformer(proto, handle_missing=offered["handle_missing"]).fit_transform(ages)
    assert nulls["y"].isna().tolist() == [False, True, False]


def test_the_option_for_an_unknown_category_can_be_applied_as_it_is():
    proto, data = identity("float[N]"), pd.DataFrame({"city": ["b", "a", "c"]})
    known = {"categories": {"city": ["a", "b"]}}
    error = error_of(CastError, proto, data, inputs=Input("city", **known))
    assert (error.row, error.column) == (2, "city")
    options = {part.name: part.value for part in parts_of(error.hint) if isinstance(part, Option)}
    result = OnnxTransformer(proto, inputs=Input("city", **known, **options)).fit_transform(data)
    assert result.iloc[:, 0].tolist() == [1, 0, -1]


def test_the_fix_for_an_output_that_is_too_wide_gives_its_layout():
    error = error_of(SchemaError, identity("float[N,20000]"), np.zeros((2, 20000), np.float32))
    assert fixes(error)["layout"] == "nested"
    assert fixes(error)["outputs"].options == {"pool": "mean"}


@pytest.mark.parametrize(
    ("data", "inputs", "column"),
    [
        (pd.DataFrame({"a": [1.0]}), "b", "b"),
        (pd.DataFrame([[1.0, 2.0]], columns=["a", "a"]), "a", "a"),
        (pd.DataFrame({"a": [[1.0, 2.0]]}), "a", "a"),
        (pd.DataFrame({"a": [1.0]}), Input("a", categories={"b": [1]}), "b"),
        (pd.DataFrame({"a": [1.0]}), Input("a", categories={"a": [1, 1]}), "a"),
        (pd.DataFrame({"index": [0], "b": [1.0]}), None, "index"),
    ],
)
def test_an_error_about_one_column_holds_it(data, inputs, column):
    width = 2 if inputs is None else 1
    error = error_of(SchemaError, identity(f"float[N,{width}]"), data, inputs=inputs)
    assert (error.row, error.column) == (None, column)


def test_a_column_that_is_lost_after_fit_is_held_by_the_error():
    fitted = OnnxTransformer(identity("float[N,2]")).fit(pd.DataFrame({"a": [1.0], "b": [2.0]}))
    with pytest.raises(SchemaError) as caught:
        fitted.transform(pd.DataFrame({"a": [1.0]}))
    assert caught.value.column == "b"


def test_an_unreadable_image_gives_its_place_and_the_fix():
    data = pd.DataFrame({"photo": [png(4), b"not an image"]})
    error = error_of(CastError, identity("float[N,3,4,4]"), data, inputs=Image("photo"))
    assert (error.row, error.column) == (1, "photo")
    assert fixes(error) == {"handle_missing": "propagate"}


def test_an_image_that_is_too_large_for_the_limit_gives_its_place():
    data = pd.DataFrame({"photo": [png(4), png(4), png(3000)]})
    parameters = {"inputs": Image("photo"), "memory_limit": "48MiB"}
    error = error_of(MemoryLimitError, identity("float[N,3,4,4]"), data, **parameters)
    assert (error.row, error.column) == (2, "photo")


@pytest.mark.parametrize(("system", "quote"), [("linux", "'"), ("win32", '"')])
def test_a_command_is_quoted_for_the_system(system, quote, monkeypatch):
    monkeypatch.setattr("onnxtransform._platform.console.sys", SimpleNamespace(platform=system))
    assert command("convert", "my model", "out") == f"convert {quote}my model{quote} out"
