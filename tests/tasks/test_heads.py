import numpy as np
import pandas as pd
import pytest
from scipy import special

from onnxtransform import Input, OnnxTransformer, OnnxTransformError, Output, SchemaError
from tests.helpers import assert_close, columns, identity, model, rows_of

X = rows_of(5, 3, 4)
POOLS = {"mean": np.mean, "max": np.max}


@pytest.mark.parametrize("opset", [7, 11, 13, 21])
@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        ("softmax", special.softmax(X, axis=-1)),
        ("sigmoid", special.expit(X)),
        ("argmax", X.argmax(axis=-1)),
        ("normalize", X / np.linalg.norm(X, axis=-1, keepdims=True)),
    ],
)
def test_apply_runs_along_the_last_axis(backend, opset, apply, expected):
    proto = model("(float[N,3,4] x) => (y) { y = Identity(x) }", opset)
    step = OnnxTransformer(proto, outputs=Output("y", apply=apply), backend=backend)
    assert_close(step.fit_transform(X), expected)


def test_a_zero_vector_normalizes_to_zero():
    step = OnnxTransformer(identity("float[N,2]"), outputs=Output("y", apply="normalize"))
    assert_close(step.fit_transform([[0, 0], [3, 4]]), [[0, 0], [0.6, 0.8]])


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "double", "int32"])
def test_one_tensor_gives_several_columns_of_any_type(backend, kind):
    outputs = {"raw": "y", "mean": Output("y", pool="mean"), "last": Output("y", pool="last")}
    step = OnnxTransformer(identity(f"{kind}[N,2,1]"), outputs=outputs, backend=backend)
    result = columns(step.fit_transform(pd.DataFrame({"a": [1, 5], "b": [2, 3]})))
    assert result == {"raw_0": [1, 5], "raw_1": [2, 3], "mean": [1.5, 4], "last": [2, 3]}


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("tensor", ["first", "last"])
def test_pixels_are_pooled_in_either_layout(backend, pool, tensor):
    proto = model(
        "(float[N,3,3,3] x) => (last) { c = Conv(x, w) first = Neg(c) last = Transpose<perm=[0,2,3,1]>(first) }",
        w=np.eye(3, dtype="f").reshape(3, 3, 1, 1),
    )
    images = rows_of(4, 3, 3, 3)
    step = OnnxTransformer(proto, outputs=Output(tensor, pool=pool), backend=backend)
    assert_close(step.fit_transform(images), POOLS[pool](-images, axis=(2, 3)))


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    ("signature", "body", "axis"),
    [
        ("[N,T]", "y = Mul(x, mask)", 0),
        ("[T,N]", "m = Mul(x, mask) y = Unsqueeze(m, two)", 1),
        ("[N,T]", "m = Mul(x, mask) y = Unsqueeze(m, one)", 0),
    ],
    ids=["scalars", "time-major", "channels-first"],
)
def test_padding_is_left_out_wherever_the_tokens_are(backend, pool, signature, body, axis):
    proto = model(
        f"(float{signature} x, float{signature} mask) => (y) {{ {body} }}", one=[1], two=[2]
    )
    inputs = {"x": Input("x", pad=0, mask="mask", row_axis=axis)}
    cells = [[-2, -6], [-4], [-1, -2, -9]]
    step = OnnxTransformer(proto, inputs=inputs, outputs=Output("y", pool=pool), backend=backend)
    assert_close(
        step.fit_transform(pd.DataFrame({"x": cells})), [POOLS[pool](cell) for cell in cells]
    )


def test_argmax_over_tokens_never_picks_padding():
    proto = model("(float[N,T] x, float[N,T] mask) => (y) { y = Mul(x, mask) }")
    step = OnnxTransformer(
        proto, inputs={"x": Input("x", pad=0, mask="mask")}, outputs=Output("y", apply="argmax")
    )
    step.fit(pd.DataFrame({"x": [[1, 2]]}))
    assert step.transform(pd.DataFrame({"x": [[-3, -1], [1, 2, 3]]})).y.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("kind", "output", "message"),
    [
        ("float[N,2]", Output("y", pool="mean"), "no axis of tokens or pixels"),
        ("float[N]", Output("y", apply="softmax"), "apply='sigmoid'"),
        ("float[N,1]", Output("y", apply="argmax"), "apply='sigmoid'"),
        ("float[N,1]", Output("y", apply="softmx"), "did you mean 'softmax'"),
        ("string[N,1]", Output("y", apply="sigmoid"), "holds strings"),
    ],
)
def test_a_head_that_makes_no_sense_is_refused(kind, output, message):
    row = ["a"] if "string" in kind else [1.0] * (1 + ("2" in kind))
    with pytest.raises(OnnxTransformError, match=message):
        OnnxTransformer(identity(kind), outputs=output).fit([row])


def test_too_many_columns_suggest_pooling():
    with pytest.raises(SchemaError, match=r"Output\('y', pool='mean'\)"):
        OnnxTransformer(identity("float[N,200,200]")).fit(rows_of(1, 200, 200))


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,2,3,1]>(c) y = MatMul(t, eye)",
        "y = Reshape(c, flat)",
        "r = Reshape(c, flat) y = Transpose<perm=[0,2,1]>(r)",
    ],
)
def test_channels_are_followed_through_products_and_reshapes(body):
    eye = np.eye(5, dtype="f")
    proto = model(
        f"(float[N,5,3,4] x) => (y) {{ c = Conv(x, w) {body} }}",
        w=eye[..., None, None],
        eye=eye,
        flat=[0, 5, 12],
    )
    images = rows_of(2, 5, 3, 4)
    assert_close(
        OnnxTransformer(proto, outputs=Output("y", pool="mean")).fit_transform(images),
        images.mean((2, 3)),
    )


def test_channels_that_a_reshape_hides_are_not_guessed():
    proto = model(
        "(float[N,4,2,2] x) => (y) { c = Conv(x, w) y = Reshape(c, flat) }",
        w=np.ones((4, 4, 1, 1), "f"),
        flat=[0, 4, 4],
    )
    with pytest.raises(SchemaError, match="unclear which axis"):
        OnnxTransformer(proto, outputs=Output("y", pool="mean")).fit(rows_of(1, 4, 2, 2))


def test_extreme_values_keep_their_precision():
    def apply(name, rows):
        return OnnxTransformer(
            identity("float[N,2]"), outputs=Output("y", apply=name)
        ).fit_transform(rows)

    np.testing.assert_allclose(apply("sigmoid", [[-17, -60]]), special.expit([[-17, -60]]), 1e-5)
    assert_close(apply("normalize", np.float32([[3e20, 4e20], [3e-25, 4e-25]])), [[0.6, 0.8]] * 2)


@pytest.mark.parametrize("pool", ["mean", "max", "first", "last"])
def test_a_row_without_tokens_pools_to_nan(pool):
    proto = model("(float[N,T] x, float[N,T] mask) => (y) { y = Mul(x, mask) }")
    step = OnnxTransformer(
        proto, inputs={"x": Input("x", pad=0, mask="mask")}, outputs=Output("y", pool=pool)
    )
    assert columns(step.fit_transform(pd.DataFrame({"x": [[2, 2], []]}))) == {"y": [2, None]}


def test_what_is_left_out_of_a_pool_cannot_spoil_it():
    proto = model("(float[N,T] x, float[N,T] mask) => (y) { y = Div(x, mask) }")
    outputs = {pool: Output("y", pool=pool) for pool in ("max", "last")}
    step = OnnxTransformer(
        proto, inputs={"x": Input("x", pad=0, mask="mask")}, outputs=outputs, mix_rows=True
    )
    result = step.fit_transform(pd.DataFrame({"x": [[1, 2, 3], [-np.inf, 2]]}))
    assert columns(result) == {"max": [3, 2], "last": [3, 2]}
