"""Off the native layers, pooled logits keep their values, and never exist for all tokens."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from onnxtransform import ExecutionError, OnnxTransformer, Output, SchemaError, Text
from tests.decoders import Decoder
from tests.helpers import assert_close, model, plain_ort, run_python, save
from tests.text_models import WORDS, tokenizer_json

V, H, LONG = 24_000, 128, 100
RANDOM = np.random.default_rng(0)
FLOATS = RANDOM.standard_normal((V, H), np.float32) / 2
BYTES = RANDOM.integers(-60, 60, (V, H), np.int8)
SCALES = RANDOM.random(V, np.float32) / 100
CONSTANTS = {
    "table": FLOATS,
    "W": FLOATS.T[::-1].copy(),
    "rows": FLOATS[::-1].copy(),
    "bias": FLOATS[:, 0].copy(),
    "deep": FLOATS[None, None, :, 1].copy(),
    "banned": np.where(np.arange(V) < 20_000, 0, -np.inf).astype("f"),
    "halves": FLOATS.T.astype("e"),
    "Q": BYTES.T.copy(),
    "qrows": BYTES,
    "scales": SCALES,
    "zeros": np.zeros(V, np.int8),
    "blocks": BYTES.view(np.uint8)[:, None, :64].copy(),
    "points": BYTES.view(np.uint8)[:, 20].copy(),
    "by_place": FLOATS[:LONG, :1].copy(),
    **{name: np.float32(value) for name, value in [("cap", 30), ("step", 0.25), ("tiny", 0.01)]},
    "middle": np.uint8(128),
    "nought": np.int8(0),
    "one": np.int64(1),
    "flat": [-1, H],
    "wide": [V],
    "at0": [0],
    "at1": [1],
    "at2": [2],
}
BACK = "s = Shape(input_ids) t = Concat<axis=0>(s, wide) logits = Reshape(m, t)"
INTEGERS = """q, a, z = DynamicQuantizeLinear({}) i = MatMulInteger(q, Q, z, zeros)
    f = Cast<to=1>(i) both = Mul(a, scales) """
ENDS = {
    "plain": "logits = MatMul(h, W)",
    "tied": "w = Transpose(table) logits = MatMul(h, w)",
    "soft cap": """m = MatMul(h, W) b = Add(deep, m) d = Div(b, cap) t = Tanh(d)
        logits = Mul(t, cap)""",
    "banned words": "m = MatMul(h, W) logits = Add(m, banned)",
    "float16": "c = Cast<to=10>(h) m = MatMul(c, halves) logits = Cast<to=1>(m)",
    "Gemm": f"x = Reshape(h, flat) m = Gemm<transB=1, alpha=0.5>(x, rows, bias) {BACK}",
    "int8 weights": """d = DequantizeLinear<axis=0>(qrows, scales) w = Transpose(d)
        logits = MatMul(h, w)""",
    "int4": f"""logits = com.microsoft.MatMulNBits<K={H}, N={V}, bits=4, block_size=128>
        (h, blocks, scales, points, "", bias)""",
    "dynamic": INTEGERS.format("h") + "logits = Mul(f, both)",
    "dynamic, flat": f"x = Reshape(h, flat) {INTEGERS.format('x')} m = Mul(f, both) {BACK}",
    "dynamic, fused": "logits = com.microsoft.DynamicQuantizeMatMul(h, Q, scales, zeros, bias)",
    "static": """q = QuantizeLinear(h, step, middle) x = DequantizeLinear(q, step, middle)
        w = DequantizeLinear(Q, tiny, nought) m = MatMul(x, w)
        r = QuantizeLinear(m, step, middle) logits = DequantizeLinear(r, step, middle)""",
    "log-probabilities": "m = MatMul(h, W) logits = LogSoftmax(m)",
}
MIXING = {
    "softmax over tokens": "m = MatMul(h, W) logits = LogSoftmax<axis=1>(m)",
    "sum over tokens": "m = MatMul(h, W) logits = CumSum(m, one)",
    "bias by place": """m = MatMul(h, W) s = Shape(input_ids) n = Slice(s, at1, at2)
        b = Slice(by_place, at0, n) logits = Add(m, b)""",
}
TEXTS = ["a b c", "h d", " ".join(RANDOM.choice(list("abcdefgh"), LONG)), "c b e f g"]
TAKEN = [V - 9000, 5, 2048, 0]
OUTPUTS = {
    "last": (Output("logits", pool="last"), lambda logits, ids: logits[-1]),
    "take": (Output("logits", pool="last", take=TAKEN), lambda logits, ids: logits[-1, TAKEN]),
    "first": (Output("logits", pool="first", take=[7]), lambda logits, ids: logits[0, [7]]),
    "likelihood": (
        Output("logits", pool="log_likelihood"),
        lambda logits, ids: log_softmax(logits, 1)[np.arange(len(ids) - 1), ids[1:]].mean(),
    ),
}


def saved(folder, end, opset=21):
    body = f"e = Gather(table, input_ids) c0 = CumSum(e, one) h = Tanh(c0) {end}"
    used = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    signature = f"(int64[N,T] input_ids) => (float[N,T,{V}] logits)"
    proto = model(
        f"{signature} {{ {body} }}", opset, **{n: CONSTANTS[n] for n in used & {*CONSTANTS}}
    )
    (folder / "tokenizer.json").write_text(tokenizer_json(special=False))
    return save(proto, folder / "model.onnx")


def scored(path, kinds, backend="ort", share=1e-5):
    """Check the values against plain ONNX Runtime's, and give the fitted step."""
    outputs = {kind: OUTPUTS[kind][0] for kind in kinds}
    table = pd.DataFrame({"text": TEXTS})
    step = OnnxTransformer(
        path, inputs=Text("text"), outputs=outputs, backend=backend, layout="nested", batch_size=2
    )
    result = step.fit_transform(table)
    exact = {"x64quantprecision": "1", "qdq_matmulnbits_accuracy_level": "1"}
    for row, text in enumerate(TEXTS):
        ids = [WORDS.index(word) for word in text.split()]
        logits = plain_ort(str(path), {"input_ids": np.array([ids])}, 1, **exact)[0][0]
        for kind in kinds:
            expected = np.maximum(OUTPUTS[kind][1](logits, ids), -1e3)
            assert_close(np.maximum(result[kind][row], -1e3), expected, share)
    return step


def holds_all_logits(path, kinds, backend):
    """Whether a long row adds as much to the planned peak as its logits take."""
    options = {"inputs": Text("text"), "backend": backend, "layout": "nested"}
    step = OnnxTransformer(path, outputs={kind: OUTPUTS[kind][0] for kind in kinds}, **options)
    short, long = (step.fit(pd.DataFrame({"text": [TEXTS[i]]})).plan_.peak_bytes for i in (0, 2))
    return long - short > 4 * V * LONG * 0.9


def cases(ends, backend, quick=()):
    return [pytest.param(n, backend, marks=[] if n in quick else pytest.mark.slow) for n in ends]


@pytest.mark.parametrize(
    ("end", "backend"),
    cases(ENDS, "ort", ["soft cap", "int4"])
    + cases(["tied", "Gemm", "int8 weights", "int4"], "stream"),
)
def test_pooling_needs_no_logits_of_all_tokens(tmp_path, end, backend):
    path = saved(tmp_path, ENDS[end])
    kinds = [kind for kind in OUTPUTS if (kind, end) != ("likelihood", "log-probabilities")]
    # ONNX Runtime skips the rounding to float16 wherever two casts meet.
    scored(path, kinds, backend, 2**-10 if end == "float16" else 1e-5)
    assert not holds_all_logits(path, kinds, backend)


@pytest.mark.parametrize(("end", "backend"), cases(MIXING, "ort", ["sum over tokens"]))
def test_nodes_that_tell_tokens_apart_see_them_all(tmp_path, end, backend):
    path = saved(tmp_path, MIXING[end])
    scored(path, ["take"])
    assert holds_all_logits(path, ["take"], backend)


@pytest.mark.slow
def test_an_old_opset_is_rewritten_too(tmp_path):
    path = saved(tmp_path, ENDS["soft cap"], opset=11)
    scored(path, OUTPUTS)
    assert not holds_all_logits(path, OUTPUTS, "ort")


def test_a_row_of_one_token_has_no_likelihood(tmp_path):
    path, output = saved(tmp_path, ENDS["int4"]), OUTPUTS["likelihood"][0]
    step = OnnxTransformer(path, inputs=Text("text"), outputs=output, backend="ort")
    result = step.fit_transform(pd.DataFrame({"text": ["a b", "c"]}))
    assert result.logits.isna().tolist() == [False, True]


@pytest.mark.slow
def test_a_target_outside_the_vocabulary_is_an_error(tmp_path):
    proto = model(
        f"""(int64[N,T] input_ids) => (float[N,T,{V}] logits) {{
        i = Min(input_ids, one) h = Gather(table, i) logits = MatMul(h, W) }}""",
        **{name: CONSTANTS[name] for name in ("one", "table", "W")},
    )
    step = OnnxTransformer(proto, outputs=OUTPUTS["likelihood"][0], backend="ort")
    with pytest.raises(ExecutionError, match="row 1"):
        step.fit(np.array([[0, V - 1]])).transform(np.array([[0, V - 1], [0, V]]))


MEASURE = """
    import sys, pyarrow as pa
    from onnxtransform import OnnxTransformer, Output, SchemaError, Text
    from tests import systems
    path, backend, pool, limit = sys.argv[1:]
    table, before = pa.table({"text": ["a b " * 500] * 2}), systems.start()
    output = Output("logits", pool=pool, take=["a", "b"] if pool == "last" else None)
    options = {"inputs": Text("text"), "outputs": output, "backend": backend}
    step = OnnxTransformer(path, memory_limit=limit, **options).fit(table)
    step.transform(table)
    assert step.plan_.in_ort
    print(systems.peak() - before)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "pool"), [("ort", "last"), ("ort", "log_likelihood"), ("stream", "log_likelihood")]
)
def test_a_row_runs_in_less_memory_than_its_logits_take(tmp_path, backend, pool):
    """Those are 191 MiB. The soft cap keeps the attention off the native layers."""
    decoder = Decoder(vocabulary=50_000, width=128, layers=1, heads=2, positions=1000)
    decoder.attention["softcap"] = 5.0
    path = decoder.save(tmp_path / "model.onnx")
    (tmp_path / "tokenizer.json").write_text(tokenizer_json(special=False))
    assert float(run_python(MEASURE, path, backend, pool, "128MiB")) < 128


def test_a_whole_vocabulary_is_too_many_columns(tmp_path):
    step = OnnxTransformer(
        saved(tmp_path, ENDS["int4"]), inputs=Text(0), outputs=OUTPUTS["last"][0]
    )
    with pytest.raises(SchemaError, match=r"pool='last', take=\[\.\.\.\]\), or pass layout="):
        step.fit(["a b"])
