import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    Constant,
    Input,
    OnnxTransformer,
    Output,
    SchemaError,
)
from tests.helpers import columns, identity, model


def difference(a, b):
    return model(f"(float[N,1] {a}, float[N,1] {b}) => (float[N,1] y) {{ y = Sub({a}, {b}) }}")


def test_names_match_whatever_their_case_and_punctuation(table):
    data = table({"Age ": [1.0], "id": ["x"], "home.dest": [5.0]})
    assert columns(OnnxTransformer(difference("home_dest", "age")).transform(data)) == {"y": [4]}


def test_a_converters_renumbered_twin_is_ambiguous(table):
    twins, data = difference("a_b", "a_b1"), table({"a b": [5.0], "a_b": [1.0], "a_b1": [0.0]})
    with pytest.raises(SchemaError, match="'a b', 'a_b'"):
        OnnxTransformer(twins).fit(data)
    assert columns(
        OnnxTransformer(twins, inputs={"a_b": "a b", "a_b1": "a_b"}).transform(data)
    ) == {"y": [4]}


def test_exact_names_win_when_every_input_has_one(table):
    assert columns(
        OnnxTransformer(difference("a", "A")).transform(table({"A": [1.0], "a": [5.0]}))
    ) == {"y": [4]}


def test_one_column_never_feeds_two_inputs_by_likeness():
    with pytest.raises(SchemaError, match="matches the model inputs"):
        OnnxTransformer(difference("ab", "a_b")).fit(pd.DataFrame({"a.b": [1.0]}))


@pytest.mark.parametrize("kind", ["float[N,4]", "float[4]"])
def test_a_namesake_that_is_too_narrow_does_not_bind(table, kind):
    data = table({name: [float(i), 9.0] for i, name in enumerate("wxyz")})
    assert np.asarray(OnnxTransformer(identity(kind)).transform(data)).tolist() == [
        [0, 1, 2, 3],
        [9] * 4,
    ]


def test_numbered_columns_of_an_earlier_step_bind(table):
    first = OnnxTransformer(identity("float[N,2]"), outputs={"x": "y"}, keep=["id"])
    result = make_pipeline(first, OnnxTransformer(identity("float[N,2]"))).fit_transform(
        table({"id": ["k"], "a": [1], "b": [2]})
    )
    assert columns(result) == {"y_0": [1], "y_1": [2]}


def test_after_fit_frames_bind_by_name(table):
    step = OnnxTransformer(identity("float[N,2]")).fit(table({"a": [1], "b": [2]}))
    assert columns(step.transform(table({"extra": ["?"], "b": [2], "a": [1]}))) == {
        "y_0": [1],
        "y_1": [2],
    }
    assert step.transform(np.array([[1, 2]])).tolist() == [[1, 2]]
    with pytest.raises(SchemaError, match=r"(?s)lacks 'b'.*did you mean 'bb'"):
        step.transform(table({"a": [1], "bb": [2]}))


def test_arrays_bind_by_position():
    assert OnnxTransformer(difference("a", "b")).transform(np.array([[5, 1]])).tolist() == [[4]]
    swapped = OnnxTransformer(difference("a", "b"), inputs={"a": 2, "b": [0]})
    assert swapped.transform(np.array([[5, 0, 1]])).tolist() == [[-4]]
    with pytest.raises(SchemaError, match="2 columns"):
        OnnxTransformer(difference("a", "b")).transform(np.ones((1, 3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"(?s)2 values a row.*3 columns \('a', 'b', 'c'\).*keep="),
        ({"inputs": ["a", "bee"]}, "no column 'bee' for model input 'x'"),
        ({"inputs": {"z": "a"}}, "no input 'z'"),
        ({"inputs": {"a", "b"}}, "not a column or a list"),
        ({"keep": ["d"]}, "no column 'd' to keep"),
        ({"keep": "c", "outputs": "yy"}, "did you mean 'y'"),
        (
            {"keep": "c", "outputs": {"c": "y"}, "layout": "nested"},
            "more than one column named 'c'",
        ),
    ],
)
def test_a_misfit_names_the_columns_and_the_fix(table, options, message):
    with pytest.raises(SchemaError, match=message):
        OnnxTransformer(identity("float[N,2]"), **options).fit(
            table({"a": [1], "b": [2], "c": [3]})
        )


def test_duplicate_column_names_are_refused_only_if_used():
    frame = pd.DataFrame([[1, 2, 3]], columns=["x", "d", "d"])
    assert OnnxTransformer(identity("float[N]")).transform(frame).y.tolist() == [1]
    with pytest.raises(SchemaError, match="several columns named 'd'"):
        OnnxTransformer(identity("float[N]"), inputs="d").fit(frame)


def test_an_overridable_initializer_is_bound_only_if_asked(table, backend):
    scaled = model("(float[N] x, float[1] w) => (float[N] y) { y = Mul(x, w) }", w=np.float32([2]))
    data = table({"x": [1.0, 2.0], "w": [10.0, 20.0]})

    def run(**inputs):
        return columns(OnnxTransformer(scaled, inputs=inputs, backend=backend).transform(data))["y"]

    assert run() == [2, 4]
    assert run(w=Constant(3)) == [3, 6]
    assert run(w="w") == [10, 40]


def test_a_constant_is_repeated_along_its_row_axis(backend):
    add = model(
        "(float[N,2] x, float[1,N,2] state) => (y) { s = Squeeze(state, axes) y = Add(x, s) }",
        axes=[0],
    )
    step = OnnxTransformer(add, inputs={"state": Constant([[10, 20]], row_axis=1)}, backend=backend)
    assert step.transform(np.array([[1, 2], [3, 4], [5, 6]])).tolist() == [
        [11, 22],
        [13, 24],
        [15, 26],
    ]


def test_only_the_inputs_that_the_outputs_need_are_bound(backend):
    both = model("(float[N] a, float[N] b) => (float[N] y) { inner = Neg(a) y = Add(inner, b) }")
    step = OnnxTransformer(
        both, outputs={"minus": "inner", "again": Output("inner"), "same": "a"}, backend=backend
    )
    assert columns(step.transform(pd.DataFrame({"a": [1.0]}))) == {
        "minus": [-1],
        "again": [-1],
        "same": [1],
    }


def test_shape_arranges_columns_for_free_axes():
    step = OnnxTransformer(
        identity("float[N,H,W]"), inputs=Input(range(6), shape=(2, 3)), layout="nested"
    )
    assert step.transform(np.arange(6)[None])[0, 0].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_too_many_flat_columns_suggest_the_nested_layout():
    with pytest.raises(SchemaError, match=r"(?s)16,385 columns.*layout='nested'"):
        OnnxTransformer(identity("float[N,W]")).fit(np.zeros((1, 16_385)))


def test_the_plan_shows_which_column_feeds_which_input():
    step = OnnxTransformer(difference("a", "b"), batch_size=7).fit(
        pd.DataFrame({"A": [1.0] * 99, "<b>": 1.0})
    )
    lines = [line.split() for line in str(step.plan_).splitlines()]
    assert ["a", "float32[N,", "1]", "'A'"] in lines
    assert "7 rows" in str(step.plan_)
    assert "&lt;b&gt;" in step.plan_._repr_html_()


@pytest.mark.parametrize("kind", ["float[N,2]", "float[N,W]"])
def test_a_stored_pandas_index_is_no_feature(kind):
    data = pa.Table.from_pandas(pd.DataFrame({"a": [1.0, 2, 3], "b": 0.0}, index=[9, 4, 7]))
    assert data.num_columns == 3
    assert columns(OnnxTransformer(identity(kind)).transform(data)) == {
        "y_0": [1, 2, 3],
        "y_1": [0, 0, 0],
    }


@pytest.mark.parametrize(
    "index", ["__index_level_0__", "Unnamed: 0", "Unnamed: 0.1", "", "column0", "index"]
)
def test_an_index_fills_in_for_a_missing_column_only_if_it_is_named(table, index):
    data = table({index: [7], "a": [1.0]})
    with pytest.raises(SchemaError, match="looks like a saved index"):
        OnnxTransformer(identity("float[N,2]")).fit(data)
    named = OnnxTransformer(identity("float[N,2]"), inputs=[0, 1])
    assert columns(named.transform(data)) == {"y_0": [7], "y_1": [1]}
