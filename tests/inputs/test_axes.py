"""Which axis is which comes from the operators, the shapes or the user, never from habit."""

import pickle

import numpy as np
import pandas as pd
import pytest

from onnxtransform import (
    Input,
    OnnxTransformer,
    OnnxTransformError,
    SchemaError,
    to_onnx,
)
from tests.helpers import assert_close, columns, identity, model, plain_ort, rows_of, weights


def summed(shape):
    return model(f"(float[N,{shape}] x) => (y) {{ y = ReduceSum<keepdims=0>(x, axes) }}", axes=[1])


def test_columns_take_the_axis_that_has_one_place_for_each(table, backend):
    data = table({"temp": [[1, 2, 3]], "load": [[100, 200, 300]]})
    step = OnnxTransformer(summed("3,2"), inputs=["temp", "load"], backend=backend).fit(data)
    expected = {"y_0": [6], "y_1": [600]}
    assert columns(step.transform(data)) == expected
    assert columns(pickle.loads(pickle.dumps(step)).transform(data)) == expected
    first = OnnxTransformer(summed("2,3"), inputs=["temp", "load"]).fit_transform(data)
    assert columns(first) == {"y_0": [101], "y_1": [202], "y_2": [303]}


def test_an_export_joins_columns_along_the_same_axis():
    data = pd.DataFrame({"temp": [[1.0, 2, 3]], "load": [[100.0, 200, 300]]})
    exported = to_onnx(OnnxTransformer(summed("3,2")).fit(data), data)
    feeds = {name: np.array(data[name].tolist()) for name in data}
    assert plain_ort(exported, feeds)[0].tolist() == [[6, 600]]


def test_where_two_axes_fit_the_user_has_to_choose():
    data = pd.DataFrame({"a": [[1, 2]], "b": [[10, 20]]})
    with pytest.raises(SchemaError, match="column_axis=1"):
        OnnxTransformer(summed("2,2")).fit(data)
    for axis, expected in ((0, [11, 22]), (1, [3, 30]), (-1, [3, 30])):
        step = OnnxTransformer(summed("2,2"), inputs=Input(["a", "b"], column_axis=axis))
        assert step.fit_transform(data).values.tolist() == [expected]
    with pytest.raises(SchemaError, match="column_axis=2 is not an axis"):
        OnnxTransformer(summed("2,2"), inputs=Input(["a", "b"], column_axis=2)).fit(data)


@pytest.mark.parametrize(("operator", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("length", ["T", 5])
def test_rows_go_on_the_batch_axis_of_a_recurrent_operator(operator, gates, length, backend):
    net = model(
        f"(float[{length},B,1] x) => (y) {{ t = Tanh(x) _, y = {operator}<hidden_size=3>(t, w, r) }}",
        w=weights(1, gates * 3, 1),
        r=weights(1, gates * 3, 3),
    )
    series = rows_of(4, 5)
    result = OnnxTransformer(net, backend=backend).fit_transform(pd.DataFrame({"x": list(series)}))
    assert_close(result, plain_ort(net, {"x": series.T[..., None]})[0][0])


def test_an_unknown_shape_is_no_evidence_that_rows_stay_apart(backend):
    body = "f = Cast<to=1>(x) a = com.microsoft.Gelu(f) m = ReduceMax(a, axes) y = Div(a, m)"
    net = model(f"(int64[N,1] x) => (y) {{ {body} }}", axes=[0])
    result = OnnxTransformer(net, backend=backend).fit_transform(np.array([[5], [5], [5], [9]]))
    assert result.ravel().tolist() == [1] * 4


@pytest.mark.parametrize(
    ("kind", "number", "cells"),
    [
        ("int64", "Cast<to=1>(x)", [2, 2, 2, 4]),
        ("string", "Cast<to=1>(x)", ["2", "2", "2", "4"]),
        ("bool", "Cast<to=1>(x)", [False, False, False, True]),
    ],
)
def test_the_trial_varies_every_type_of_input(kind, number, cells):
    body = f"f = {number} t = Transpose(f) g = MatMul(f, t) m = MatMul(g, f) y = Add(m, f)"
    net = model(f"({kind}[N,1] x) => (y) {{ {body} }}")
    result = OnnxTransformer(net).fit_transform(pd.DataFrame({"x": cells}))
    assert result.y.tolist() == [float(each) ** 3 + float(each) for each in cells]


def test_batch_normalization_in_training_mode_is_refused_by_name(backend):
    ones = np.ones(3, "f")
    body = "[norm] y, m, v = BatchNormalization<training_mode=1>(x, s, s, s, s)"
    net = model(f"(float[N,3] x) => (y) {{ {body} }}", s=ones)
    with pytest.raises(OnnxTransformError, match=r"(?s)norm.*evaluation mode"):
        OnnxTransformer(net, backend=backend).fit(rows_of(4, 3))


@pytest.mark.parametrize(
    "body", ["s = Squeeze(x) y = Gemm(s, w)", "s = Reshape(x, two) y = MatMul(s, w)"]
)
@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_model_that_fails_on_one_row_is_padded(body, rows, backend):
    net, X = (
        model(f"(float[N,3] x) => (y) {{ {body} }}", w=weights(3, 2), two=[2, 3]),
        rows_of(rows, 3),
    )
    step = OnnxTransformer(net, backend=backend).fit(X)
    assert_close(step.transform(X), X @ weights(3, 2))
    assert_close(pickle.loads(pickle.dumps(step)).transform(X[:1]), X[:1] @ weights(3, 2))


@pytest.mark.parametrize("layout", ["flat", "nested"])
def test_no_rows_through_an_output_with_rows_on_its_second_axis(layout, backend):
    body = "u = Unsqueeze(x, first) y = Concat<axis=0>(u, u)"
    net = model(f"(float[N,8] x) => (float[2,N,8] y) {{ {body} }}", first=[0])
    for X in (rows_of(2, 8), pd.DataFrame(rows_of(3, 8)).add_prefix("c")):
        step = OnnxTransformer(net, layout=layout, backend=backend).fit(X)
        assert step.transform(X[:0]).shape == (0, step.transform(X).shape[1])
        assert step.transform(X).shape[0] == len(X)


SERIES = ["temp", "humid", "wind"]
STEPS = np.arange(72).reshape(24, 3)


def lagged(name, by_series):
    """A row that holds STEPS, with a column for each lag of each series."""
    pairs = [(lag, series) for lag in range(24) for series in range(3)]
    pairs = sorted(pairs, key=lambda pair: pair[::-1]) if by_series else pairs
    return pd.DataFrame({name(SERIES[series], lag): [STEPS[lag, series]] for lag, series in pairs})


@pytest.mark.parametrize(
    "name",
    [
        "{}_{}".format,
        "lag{1}{0}".format,
        lambda series, lag: f"air {series}" + f"(t-{lag})" * bool(lag),
        lambda series, lag: f"sensor{SERIES.index(series)}_t{lag}",
        lambda series, lag: f"{series}At{chr(65 + lag)}",
        lambda series, lag: (series, lag),
    ],
)
@pytest.mark.parametrize("by_series", [True, False])
@pytest.mark.parametrize("shape", ["24,3", "T,3", "3,24"])
def test_groups_of_scalar_columns_fill_a_row_only_as_their_names_say(name, by_series, shape):
    data, proto = lagged(name, by_series), identity(f"float[N,{shape}]")
    step = OnnxTransformer(proto, layout="nested")
    if by_series != (shape == "3,24"):
        with pytest.raises(SchemaError, match=r"(?s)come in \d+ groups.*column_axis=1"):
            step.fit(data)
        step.set_params(inputs=Input(list(data), column_axis=1))
    expected = STEPS.T if shape == "3,24" else STEPS
    for rows in (1, 300):
        result = step.fit_transform(pd.concat([data] * rows))["y"].iloc[-1]
        np.testing.assert_equal(result, expected)


def test_named_groups_in_a_square_row_are_asked_about():
    data = pd.DataFrame({"temp_1": [1], "temp_2": [2], "wind_1": [3], "wind_2": [4]})
    step = OnnxTransformer(identity("float[N,2,2]"))
    with pytest.raises(SchemaError, match="2 groups of 2"):
        step.fit(data)
    for axis, expected in ((0, [1, 2, 3, 4]), (1, [1, 3, 2, 4])):
        step.set_params(inputs=Input(list(data), column_axis=axis))
        assert step.fit_transform(data).iloc[0].tolist() == expected


@pytest.mark.parametrize("name", ["pixel{0}", "{1}x{2}", "p_{1:02}_{2:02}", "{0}"])
def test_pixel_columns_fill_a_picture_row_by_row(name):
    names = [name.format(place, *divmod(place, 28)) for place in range(784)]
    data = pd.DataFrame([range(784)], columns=names)
    result = OnnxTransformer(identity("float[N,1,28,28]")).transform(data)
    assert result.iloc[0].tolist() == [*range(784)]
