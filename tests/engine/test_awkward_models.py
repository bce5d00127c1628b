import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtransform import ExecutionError, Input, OnnxTransformer, Output, SchemaError
from tests.helpers import assert_close, columns, identity, model, plain_ort, rows_of, weights

X = np.arange(20, dtype=np.float32).reshape(10, 2)


def batches(step, data, operator):
    return step.profile(data).set_index("operator").calls[operator]


@pytest.mark.parametrize("size", [1, 3])
def test_a_fixed_batch_is_split_and_padded(backend, size):
    fixed = model(
        f"(float[{size},2] x) => (float[{size},2] y) {{ f = Reshape(x, all) n = Neg(f) y = Reshape(n, rows) }}",
        all=[2 * size],
        rows=[size, 2],
    )
    step = OnnxTransformer(fixed, backend=backend).fit(X)
    np.testing.assert_array_equal(step.transform(X), -X)
    assert batches(step, X, "Neg") == -(-10 // size)


def test_no_batch_axis_means_one_run_a_row(backend):
    total = model("(float[2] x) => (float y) { y = ReduceSum<keepdims=0>(x) }")
    assert (
        OnnxTransformer(total, backend=backend).transform(X).ravel().tolist()
        == X.sum(axis=1).tolist()
    )
    assert (
        OnnxTransformer(identity("float"), backend=backend).transform(X[:, :1]).tolist()
        == X[:, :1].tolist()
    )


def test_unknown_rank_takes_the_shape_of_the_data(table):
    assert columns(OnnxTransformer(identity("float[]")).transform(table({"a": [1], "b": [2]}))) == {
        "y_0": [1],
        "y_1": [2],
    }
    cells = [[[1, 2]], [[3], [4]]]
    assert columns(OnnxTransformer(identity("float[]")).transform(table({"x": cells}))) == {
        "y": cells
    }


@pytest.mark.parametrize("declared", ["[1]", "[N,1]", "[7,7,7]"])
def test_real_shapes_win_quietly(capfd, backend, declared):
    liar = model(f"(float[N,2] x) => (float{declared} y) {{ y = Neg(x) }}")
    np.testing.assert_array_equal(OnnxTransformer(liar, backend=backend).transform(X), -X)
    assert capfd.readouterr() == ("", "")


def test_a_declared_size_that_follows_the_input_is_not_fixed():
    liar = model("(float[N,T] x) => (float[N,2] y) { y = Neg(x) }")
    step = OnnxTransformer(liar).fit(pa.table({"x": [[1, 2]]}))
    assert columns(step.transform(pa.table({"x": [[1, 2, 3]]}))) == {"y": [[-1, -2, -3]]}


def test_equal_axis_names_need_not_be_equal_sizes(backend):
    both = model(
        "(float[None,None] a, float[None,None] b) => (y) { p = Neg(a) q = Abs(p) r = ReduceSum(q, axes) s = Neg(b) t = Abs(s) y = Add(r, t) }",
        axes=[1],
    )
    data = pa.table({"a": [[1, 2, 3]], "b": [[1]]})
    assert columns(OnnxTransformer(both, backend=backend).transform(data)) == {"y": [[7]]}


def test_time_major_inputs_and_outputs(backend):
    running = model("(float[T,N,1] x) => (float[T,N,1] y) { y = CumSum(x, axis) }", axis=0)
    step = OnnxTransformer(
        running, inputs=Input("x", row_axis=1), outputs=Output("y", row_axis=1), backend=backend
    )
    result = step.transform(pa.table({"x": [[1, 2], [3, 4], [5]]}))
    assert columns(result)["y"] == [[[1], [3]], [[3], [7]], [[5]]]


@pytest.mark.parametrize("outputs", [None, Output("y", shape=(2,))])
@pytest.mark.parametrize("fit_on", [X, X[:1], np.zeros((4, 2))])
def test_rows_folded_into_one_axis(outputs, fit_on):
    folded = model("(float[N,2] x) => (float[N,1] y) { y = Reshape(x, shape) }", shape=[-1, 1])
    np.testing.assert_array_equal(
        OnnxTransformer(folded, outputs=outputs).fit(fit_on).transform(X), X
    )


@pytest.mark.parametrize("fit_on", [X, np.zeros((4, 2))])
def test_interleaved_rows_are_not_read_as_folded_ones(fit_on):
    woven = model("(float[N,2] x) => (y) { t = Transpose(x) y = Reshape(t, shape) }", shape=[-1, 1])
    np.testing.assert_array_equal(OnnxTransformer(woven).fit(fit_on).transform(X), X)


@pytest.mark.parametrize("batch", ["N", 2])
def test_rows_on_another_axis_even_when_the_sizes_are_equal(batch):
    stacked = model(
        f"(float[{batch},2] x) => (y) {{ a = Unsqueeze(x, axes) b = Neg(a) y = Concat<axis=0>(a, b) }}",
        axes=[0],
    )
    np.testing.assert_array_equal(OnnxTransformer(stacked).transform(X[:2]), np.hstack([X, -X])[:2])


def test_a_squeezed_batch_axis_is_put_back(backend):
    squeezed = model("(float[N,2] x) => (y) { y = Squeeze(x) }")
    np.testing.assert_array_equal(
        OnnxTransformer(squeezed, batch_size=3, backend=backend).transform(X), X
    )


FILTER = model(
    "(float[N,2] x) => (y) { f = Gather<axis=1>(x, zero) keep = Less(f, limit) y = Compress<axis=0>(x, keep) }",
    zero=0,
    limit=np.float32(13),
)


def test_an_operator_that_drops_rows_is_caught(backend):
    with pytest.raises(
        ExecutionError, match=r"(?s)row 7: output 'y' has shape \(0, 2\).*row_axis=None"
    ):
        OnnxTransformer(FILTER, backend=backend).transform(X)
    with pytest.raises(SchemaError, match="row_axis="):
        OnnxTransformer(FILTER, backend=backend).fit(X[::-1])


def test_the_whole_tensor_can_be_the_cell():
    step = OnnxTransformer(FILTER, outputs=Output("y", row_axis=None))
    assert columns(step.transform(pd.DataFrame(X[6:8]))) == {"y": [[[12, 13]], []]}


@pytest.mark.parametrize("layout", ["flat", "nested"])
def test_zero_rows_give_the_full_schema(table, layout):
    data = table({"id": ["k"], "a": [1.0], "b": [2.0]})
    step = OnnxTransformer(
        model("(float[N,2] x) => (y, i) { y = Neg(x) i = ArgMax<axis=1>(x) }"),
        keep="id",
        layout=layout,
    )
    expected = step.transform(data)[:0]
    assert step.transform(data[:0]).equals(expected)
    assert step.fit(data).transform(data[:0]).equals(expected)
    with pytest.raises(SchemaError, match="no rows"):
        step.fit(data[:0])


MIXERS = {
    "quantized": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "centred": "m = ReduceMean(x, first) y = Sub(x, m)",
    "largest": "m = ReduceMax(x) y = Div(x, m)",
    "softmax": "y = Softmax<axis=0>(x)",
    "first row": "f = Gather(x, first) y = Sub(x, f)",
    "gram": "t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)",
}


@pytest.mark.parametrize("body", MIXERS.values(), ids=MIXERS)
@pytest.mark.parametrize("fit_rows", [1, 9])
def test_rows_that_would_mix_are_scored_alone(backend, body, fit_rows):
    mixer = model(f"(float[N,2] x) => (float[N,2] y) {{ {body} }}", first=[0])
    data = np.vstack([rows_of(8, 2), [[1000, 1]]]).astype(np.float32)
    step = OnnxTransformer(mixer, backend=backend).fit(data[:fit_rows])
    assert_close(
        step.transform(data), [plain_ort(mixer, {"x": row[None]})[0][0] for row in data], 1e-6
    )
    assert "1 row, because" in str(step.plan_)
    batched = OnnxTransformer(mixer, backend=backend, mix_rows=True, threads=1)
    assert_close(batched.transform(data), plain_ort(mixer, {"x": data})[0], 1e-6)


def test_a_fixed_batch_that_mixes_rows_is_filled_with_copies():
    mixer = model("(float[3,2] x) => (float[3,2] y) { m = ReduceMax(x) y = Sub(x, m) }")
    assert OnnxTransformer(mixer).fit(X[:1]).transform(X).tolist() == [[-1, 0]] * 10


def test_a_reduction_over_another_leading_axis_still_batches():
    stacked = model(
        "(float[N,2] x) => (y) { a = Unsqueeze(x, first) b = Concat<axis=0>(a, a) y = ReduceSum<keepdims=0>(b, first) }",
        first=[0],
    )
    assert batches(OnnxTransformer(stacked, threads=1), X, "ReduceSum") == 1


def test_a_model_that_only_takes_one_row_despite_its_free_axis():
    traced = model("(float[N,2] x) => (y) { y = Reshape(x, shape) }", shape=[1, 2])
    np.testing.assert_array_equal(OnnxTransformer(traced).transform(X), X)


ONE_HOT = model(
    '(string[N] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_strings=["a"], zeros=0>(x) }'
)


def test_a_one_hot_model_is_fitted_without_a_usable_row_and_stays_strict(table, backend):
    step = OnnxTransformer(ONE_HOT, backend=backend, handle_missing="propagate")
    assert columns(step.transform(table({"x": ["a"]})[:0])) == {"y": []}
    step.fit(table({"x": pa.nulls(2, pa.string())}))
    assert columns(step.transform(table({"x": ["a"]}))) == {"y": [1]}
    with pytest.raises(ExecutionError, match="a category that the model was not trained on"):
        step.transform(table({"x": ["new"]}))


@pytest.mark.parametrize("first", [1, 777, 4999])
def test_the_first_failing_row_is_named(table, backend, first):
    cells = ["new" if row in (first, first + 300, 4999) else "a" for row in range(5000)]
    with pytest.raises(ExecutionError, match=f"failed on row {first}: .*Unknown Category"):
        OnnxTransformer(ONE_HOT, batch_size=100, backend=backend).transform(table({"x": cells}))


def test_the_first_failing_row_is_named_when_rows_are_sorted(backend):
    look_up = model("(int64[N,T] x) => (y) { y = Gather(w, x) }", w=weights(1000, 100))
    cells = [[1, 2]] * 100 + [[1000]] + [[1, 2, 5000]]
    with pytest.raises(ExecutionError, match="failed on row 100: "):
        OnnxTransformer(look_up, backend=backend).transform(pa.table({"x": cells}))


ENCODER = model(
    """(int64[N,T] ids, float[N,T] mask) => (float[N,200] y) {
        e = Gather(table, ids) h = MatMul(e, w) t = Tanh(h) m = Unsqueeze(mask, last)
        kept = Mul(t, m) y = ReduceSum<keepdims=0>(kept, tokens) }""",
    table=weights(700, 100),
    w=weights(100, 200),
    last=[2],
    tokens=[1],
)


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(0, 699), min_size=1, max_size=9), min_size=2, max_size=30),
    st.data(),
)
@pytest.mark.slow
def test_shuffling_or_splitting_rows_never_changes_a_result(cells, data):
    alone = np.array(
        [
            plain_ort(ENCODER, {"ids": np.array([c]), "mask": np.ones((1, len(c)), "f")})[0][0]
            for c in cells
        ]
    )
    order = np.array(data.draw(st.permutations(range(len(cells)))))
    step = OnnxTransformer(
        ENCODER,
        inputs={"ids": Input("ids", pad=0, mask="mask")},
        batch_size=data.draw(st.sampled_from(["auto", 1, 4])),
        threads=data.draw(st.integers(1, 3)),
        backend=data.draw(st.sampled_from(["ort", "stream"])),
    ).fit(pa.table({"ids": cells}))
    for part in np.split(order, [data.draw(st.integers(1, len(cells) - 1))]):
        assert_close(step.transform(pa.table({"ids": cells}).take(part)), alone[part], 1e-5)


@pytest.mark.parametrize("rows", [[[1, 0, 0], [0, 1, 0]], [[1, 1, 0], [0, 1, 0]]])
def test_a_count_that_happens_to_match_the_rows_is_no_row_axis(rows):
    with pytest.raises(SchemaError, match="row_axis=None"):
        OnnxTransformer(model("(float[N,3] x) => (int64[2,K] y) { y = NonZero(x) }")).fit(rows)
