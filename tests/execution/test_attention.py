import numpy as np
import pyarrow as pa
import pytest

from onnxtransform import OnnxTransformer
from tests.helpers import assert_close, model, plain_ort, rows_of

CONSTANTS = {
    "split": [0, 0, 2, 4],
    "c": np.float32(0.5),
    "zero": np.float32(0),
    "low": np.float32(-1e30),
    "lowest": np.finfo(np.float32).min,
    "never": np.float32(-np.inf),
    "middle": [1, 2],
    "one": [1],
}
HEADS = """r = Reshape(x, split) q = Transpose<perm=[0,2,1,3]>(r) k = Transpose<perm=[0,2,3,1]>(r) v = Sin(q)
    m = Unsqueeze(mask, middle) real = Cast<to=9>(m) n = Shape<start=1, end=2>(x) square = Concat<axis=0>(n, n)"""
PATTERNS = {
    "plain": "s = MatMul(q, k) p = Softmax(s)",
    "scaled after": "a = MatMul(q, k) s = Div(a, c) p = Softmax<axis=3>(s)",
    "scaled before": "a = Mul(q, c) b = Mul(c, k) s = MatMul(a, b) p = Softmax(s)",
    "added mask": "a = MatMul(q, k) b = Mul(a, c) w = Where(real, zero, low) s = Add(w, b) p = Softmax(s)",
    "masked fill": "a = MatMul(q, k) h = Not(real) s = Where(h, low, a) p = Softmax(s)",
    "expanded mask": """a = MatMul(q, k) e = Expand(real, square) w = Where(e, zero, never) s = Add(a, w)
        u = Softmax(s) bad = IsNaN(u) p = Where(bad, zero, u)""",
    "causal": """a = MatMul(q, k) e = Expand(c, square) t = Trilu<upper=0>(e) h = Equal(t, zero)
        w = Where(h, never, zero) b = Add(a, w) s = Add(b, m) p = Softmax(s)""",
    "causal by positions": """a = MatMul(q, k) ones = ConstantOfShape<value=float[1] {1}>(n) start = Constant<value_int=0>()
        i = CumSum(ones, start) j = Unsqueeze(i, one) seen = LessOrEqual(i, j) both = And(seen, real) s = Where(both, a, low) p = Softmax(s)""",
}


def check(proto, length, native=True):
    x = rows_of(3, length, 8)
    mask = (np.arange(length) < np.array([[length], [length // 2], [0]])).astype(np.float32)
    table = pa.table({"x": x.tolist(), "mask": mask.tolist()})
    step = OnnxTransformer(proto, backend="stream", layout="nested").fit(table)
    assert_close(
        step.transform(table)["y"].to_pylist(), plain_ort(proto, {"x": x, "mask": mask})[0]
    )
    assert ("Attention" in step.plan_.native) == native


def block(body, opset=21):
    return model(
        f"(float[N,T,8] x, float[N,T] mask) => (y) {{ {HEADS} {body} }}", opset, **CONSTANTS
    )


@pytest.mark.parametrize("length", [1, 5, 800])
@pytest.mark.parametrize("pattern", PATTERNS.values(), ids=PATTERNS)
def test_attention_as_exporters_write_it(pattern, length):
    check(block(f"{pattern} o = MatMul(p, v) y = Transpose<perm=[0,2,1,3]>(o)"), length)


@pytest.mark.parametrize(
    "body",
    [
        "s = MatMul(q, k) p = Softmax<axis=2>(s) y = MatMul(p, v)",
        "a = MatMul(q, k) s = Tanh(a) p = Softmax(s) y = MatMul(p, v)",
        "s = MatMul(q, k) p = Softmax(s) o = MatMul(p, v) t = MatMul(p, q) y = Add(o, t)",
        "a = MatMul(q, k) b = Add(a, m) s = Mul(b, c) p = Softmax(s) y = MatMul(p, v)",
        "y = Attention<softcap=2.0>(q, q, v)",
    ],
)
def test_anything_else_stays_with_onnx_runtime(body):
    check(block(body, 23), 5, native=False)


@pytest.mark.parametrize("length", [5, 800])
@pytest.mark.parametrize(
    "body",
    [
        "y = Attention(q, q, v)",
        "y = Attention<is_causal=1, scale=0.3>(q, q, v)",
        "e = Expand(m, square) y = Attention<is_causal=1>(q, q, v, e)",
        "e = Expand(real, square) y = Attention(q, q, v, e)",
        "w = Where(real, zero, lowest) e = Expand(w, square) y = Attention(q, q, v, e)",
        "two = Add(c, c) up = Sum(q, two, two) nan = Log(up) y = Attention(nan, q, v)",
        "wide = Concat<axis=2>(x, x) u = Cos(wide) y = Attention<q_num_heads=4, kv_num_heads=2>(u, x, x)",
    ],
)
def test_the_attention_operator(body, length):
    check(block(body, 23), length)


def attention(attribute, opset, **constants):
    inputs = ", ".join(["x, x, x", *constants])
    return model(
        f"(float[N,1,3,1] x) => (y) {{ y = Attention{attribute}({inputs}) }}", opset, **constants
    )


@pytest.mark.parametrize(
    ("side", "expected"), [("right", [0, 0.73106, 1.85094]), ("left", [1, 1.73106, 2])]
)
def test_a_window_of_zero_is_a_window(side, expected, backend):
    step = OnnxTransformer(attention(f"<{side}_window_size=0>", 25), backend=backend)
    assert_close(step.fit_transform(np.arange(3, dtype="f").reshape(1, 3)), expected)


@pytest.mark.parametrize("mask", [np.ones((3, 1), bool), np.zeros((3, 1), "f")])
def test_a_short_mask_hides_the_keys_past_its_end(mask):
    step = OnnxTransformer(attention("", 24, mask=mask), backend="stream")
    assert_close(step.fit_transform(np.array([[1, 2, 3]], "f")), [1, 1, 1])
