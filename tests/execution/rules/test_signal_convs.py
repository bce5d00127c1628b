"""1-D convolutions must equal ONNX Runtime's, wherever their spans begin and end."""

import numpy as np
import pyarrow as pa
import pytest

from onnxtransform import ExecutionError, OnnxTransformer
from onnxtransform._execution.steps import signal_convs
from tests.helpers import assert_close, model, plain_ort, rows_of, weights

NORM = """r = Reshape(c, groups) i = InstanceNormalization<epsilon=0.01>(r, s, t) z = Shape(c)
    u = Reshape(i, z) m = Mul(u, factor) a = Add(m, term)"""
GELU = "d = Div(a, root) e = Erf(d) p = Add(e, one) h = Mul(half, p) g = Mul(a, h)"


@pytest.fixture(autouse=True)
def _short_spans(monkeypatch):
    monkeypatch.setattr(signal_convs, "_SPAN_BYTES", 2**15)


def encoder(norm=NORM, second="strides=[2]", groups=64, end="y = Gelu(k)"):
    body = f"""c = Conv<strides=[5]>(x, w0, t) {norm} {GELU} f = Conv<{second}>(g, w1, b)
        q = Relu(f) k = Conv<strides=[3]>(q, w2) {end}"""
    return model(
        f"(float[N,1,T] x) => (y) {{ {body} }}",
        w0=weights(64, 1, 10),
        w1=weights(256, 64, 3),
        w2=weights(512, 256, 2),
        s=rows_of(groups),
        t=rows_of(64, seed=1),
        b=rows_of(256),
        factor=rows_of(64, 1, seed=2),
        term=rows_of(64, 1),
        groups=[0, groups, -1],
        root=np.float32(2**0.5),
        one=np.float32(1),
        half=np.float32(0.5),
    )


def check(proto, signals, native, **options):
    table = pa.table({"x": [each.tolist() for each in signals]})
    step = OnnxTransformer(proto, layout="nested", **options).fit(table)
    for own, signal in zip(step.transform(table)["y"].to_pylist(), signals, strict=True):
        assert_close(own, plain_ort(proto, {"x": signal[None]})[0], 2e-5)
    assert step.plan_.native.get("Conv1d", 0) == native
    return step


@pytest.mark.parametrize("norm", [NORM, "", "a = Neg(c)"], ids=["group norm", "none", "other"])
def test_the_layers_from_a_waveform_to_frames_are_one_step(norm):
    proto = encoder(norm)
    if not norm:
        proto.graph.node[0].output[0] = "a"
    signals = [
        rows_of(1, 1003) + 3,
        rows_of(1, 1003, seed=1),
        rows_of(1, 30),
        np.zeros((1, 99), "f"),
    ]
    check(proto, signals, native="Neg" not in norm)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"second": "strides=[2], pads=[1,1]"},
        {"second": "dilations=[2]"},
        {"norm": NORM.replace("(r, s, t)", "(r, s, s)"), "groups": 32},
        {"end": "o = Gelu(k) v = ReduceMax(c) y = Add(o, v)"},
    ],
    ids=["padding", "dilation", "larger groups", "an inner tensor is read"],
)
def test_other_forms_are_left_to_onnx_runtime(options):
    check(encoder(**options), [rows_of(1, 300)], native=0)


def test_a_signal_that_is_too_short_fails_with_its_row():
    step = check(encoder(), [rows_of(1, 30)], native=1, backend="stream")
    with pytest.raises(ExecutionError, match="row 1"):
        step.transform(pa.table({"x": [[[0.5] * 30], [[0.5] * 29]]}))


@pytest.mark.parametrize("attributes", ["pads=[64,64]", "strides=[3], pads=[200,0]"])
def test_a_large_weight_with_groups_is_streamed(attributes):
    proto = model(
        f"(float[N,96,T] x) => (y) {{ y = Conv<group=4, {attributes}>(x, w, b) }}",
        w=weights(96, 24, 128),
        b=rows_of(96),
    )
    check(proto, [rows_of(96, 13), rows_of(96, 1)], native=1, backend="stream")
