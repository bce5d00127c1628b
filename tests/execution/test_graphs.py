"""Whatever ONNX Runtime runs gives the same result when it is streamed, however it is cut."""

import logging
import re

import ml_dtypes
import numpy as np
import onnx
import pyarrow as pa
import pytest
from onnxruntime import quantization

from onnxtransform import MemoryLimitError, OnnxTransformer
from onnxtransform._execution.scheduler import planner, stages
from tests.helpers import assert_close, mlp, model, plain_ort, rows_of, save, weights

D = 192
W, V = weights(D, D), weights(D, D, seed=1)
CODES = np.random.default_rng(0).integers(-127, 128, (D, D)).astype(np.int8)


def only_staging(cap):
    return lambda table, storage: iter([stages.stage(table, cap, storage)])


@pytest.fixture(params=[0, 200_000, 1e12], ids=["finest", "middling", "whole"])
def cut(request, monkeypatch):
    """Forces the cap on a stage's weights, which otherwise follows from the limit."""
    monkeypatch.setattr(planner, "stagings", only_staging(request.param))


def stream(source, data, **options):
    step = OnnxTransformer(
        source, **{"backend": "stream", "batch_size": 3, "threads": 2, **options}
    )
    return step.fit(data), step.transform(data)


def natives(step):
    return set(step.plan_.native)


GRAPHS = {
    "shared": ("a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Add(c, x)", {"w": W}),
    "transposed": ("t = Transpose(w) a = MatMul(x, t) y = MatMul(a, w)", {"w": W}),
    "gemm": ("y = Gemm<transB=1, beta=2.0>(x, w, b)", {"w": W, "b": V[0]}),
    "gemm with alpha": (
        "t = Transpose(x) g = Gemm<transA=1, alpha=0.5>(t, w, x) y = Relu(g)",
        {"w": W},
    ),
    "gemm that ignores c": ("y = Gemm<beta=0.0>(x, w, b)", {"w": W, "b": V[0] * np.nan}),
    "pool that onnx mis-sizes": (
        "r = Reshape(x, shape) p = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(r) a = MatMul(x, w) f = Flatten(p) y = Concat<axis=1>(f, a)",
        {"w": W, "shape": [0, 64, 3]},
    ),
    "int4 crossing": (
        "q = QuantizeLinear<output_dtype=22>(x, s) a = MatMul(x, w) d = DequantizeLinear(q, s) y = Add(a, d)",
        {"w": W, "s": np.float32(0.5)},
    ),
    "weight first": ("g = Gemm<transB=1>(w, x, b) y = Transpose(g)", {"w": W, "b": V[:, :1]}),
    "bias and relu": ("a = MatMul(x, w) c = Add(b, a) y = Relu(c)", {"w": W, "b": V[0]}),
    "product used twice": (
        "a = MatMul(x, w) c = Add(a, b) r = Relu(c) y = Sum(a, c, r)",
        {"w": W, "b": V[0]},
    ),
    "gelu": (
        "a = MatMul(x, w) d = Div(a, root) e = Erf(d) p = Add(e, one) m = Mul(a, p) y = Mul(m, half)",
        {"w": W, "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)},
    ),
    "nearly gelu": (
        "a = MatMul(x, w) d = Div(a, root) e = Erf(d) p = Add(e, one) m = Mul(a, p) y = Mul(m, half)",
        {"w": W, "root": np.float32(1.5), "one": np.float32(1), "half": np.float32(0.5)},
    ),
    "float16": ("c = Cast<to=1>(w) y = MatMul(x, c)", {"w": W.astype(np.float16)}),
    "bfloat16": ("c = Cast<to=1>(w) y = MatMul(x, c)", {"w": W.astype(ml_dtypes.bfloat16)}),
    "dequantized": (
        "d = DequantizeLinear<axis=1>(w, s, z) y = MatMul(x, d)",
        {"w": CODES, "s": V[0], "z": CODES[0]},
    ),
    "transposed, dequantized": (
        "t = Transpose(w) d = DequantizeLinear<axis=0>(t, s) y = MatMul(x, d)",
        {"w": CODES, "s": V[0]},
    ),
    "computed weight": ("s = Add(w, v) a = MatMul(x, s) y = MatMul(a, v)", {"w": W, "v": V}),
    "bfloat16 crossing": (
        "n = Cast<to=16>(x) a = MatMul(x, w) b = Cast<to=1>(n) y = Add(a, b)",
        {"w": W},
    ),
    "sequence crossing": (
        "s = SequenceConstruct(x, x) a = MatMul(x, w) t = SequenceInsert(s, a) y = ConcatFromSequence<axis=1>(t)",
        {"w": W},
    ),
    "string crossing": (
        "i = Cast<to=7>(x) s = Cast<to=8>(i) a = MatMul(x, w) f = Cast<to=1>(s) y = Add(a, f)",
        {"w": W},
    ),
    "contrib": (
        "a = com.microsoft.FastGelu(x) b = MatMul(a, w) c = com.microsoft.BiasGelu(b, v) y = Add(a, c)",
        {"w": W, "v": V[0]},
    ),
    "ml": ('a = MatMul(x, w) y = ai.onnx.ml.Normalizer<norm="L2">(a)', {"w": W}),
    "if": (
        "a = MatMul(x, w) y = If(c) <then_branch = t () => (float[N,D] p) { p = MatMul(a, v) }, else_branch = e () => (float[N,D] q) { q = Neg(x) }>",
        {"w": W, "v": V, "c": True},
    ),
    "loop": (
        "a = MatMul(x, w) y = Loop(n, c, a) <body = b (int64 i, bool go, float[N,D] h) => (bool more, float[N,D] o) { more = Identity(go) m = MatMul(h, v) o = Add(m, x) }>",
        {"w": W, "v": V, "n": 3, "c": True},
    ),
    "lstm": (
        "a = MatMul(x, w) r = Reshape(a, shape) t = Transpose<perm=[1,0,2]>(r) all, h = LSTM<hidden_size=64>(t, wi, wh) y = Squeeze(h, first)",
        {
            "w": W,
            "shape": [0, 4, 48],
            "wi": weights(256, 48)[None],
            "wh": weights(256, 64)[None],
            "first": [0],
        },
    ),
    "gathered": (
        "i = ArgMax<axis=1>(x) n = Neg(i) d = DequantizeLinear<axis=0>(t, s) e = Gather(d, n) y = MatMul(e, w)",
        {"w": W, "t": np.tile(CODES, (8, 1)), "s": rows_of(8 * D)},
    ),
}


@pytest.mark.parametrize(("body", "constants"), GRAPHS.values(), ids=GRAPHS)
def test_graphs(cut, body, constants):
    proto, x = model(f"(float[N,{D}] x) => (y) {{ {body} }}", **constants), rows_of(10, D)
    (expected,) = plain_ort(proto, {"x": x}, qdq_matmulnbits_accuracy_level="1")
    step, result = stream(proto, x)
    assert_close(result, expected, 1e-5)
    assert natives(step)
    assert_close(OnnxTransformer(proto, backend="ort").transform(x), expected, 1e-5)


@pytest.mark.parametrize(
    "attributes",
    ["pads=[1,1,1,1]", "strides=[2,1], pads=[0,2,1,0]", "dilations=[2,2], pads=[2,2,2,2]"],
)
def test_convolutions(cut, attributes):
    proto = model(
        f"""(float[N,3,7,6] x) => (y) {{ a = Conv(x, small) b = Conv<{attributes}>(a, w, bias) r = Relu(b)
            c = Conv(r, up) d = Conv(c, down, bias) e = Add(r, d) f = Relu(e) y = MaxPool<kernel_shape=[2,2]>(f) }}""",
        small=weights(120, 3, 1, 1),
        w=weights(256, 120, 3, 3),
        bias=rows_of(256),
        up=weights(1030, 256, 1, 1),
        down=weights(256, 1030, 1, 1),
    )
    x = rows_of(7, 3, 7, 6)
    step, result = stream(proto, x)
    assert_close(result, plain_ort(proto, {"x": x})[0], 1e-5)
    assert natives(step) == {"Conv"}


def test_inner_constant_and_passed_through_outputs(cut):
    proto = model(
        f"(float[N,{D}] x) => (y) {{ a = MatMul(x, w) r = Relu(a) y = Add(r, b) }}", w=W, b=V[0]
    )
    x = rows_of(5, D)
    _, result = stream(proto, x, outputs=["y", "a", "x", "b"])
    assert_close(result, np.hstack([np.maximum(x @ W, 0) + V[0], x @ W, x, np.tile(V[0], (5, 1))]))


def test_a_fixed_batch(cut):
    proto, x = (
        model(f"(float[4,{D}] x) => (y) {{ a = MatMul(x, w) y = Tanh(a) }}", w=W),
        rows_of(10, D),
    )
    assert_close(stream(proto, x)[1], np.tanh(x @ W))


def test_a_float16_model():
    proto = model(f"(float16[N,{D}] x) => (y) {{ y = MatMul(x, w) }}", w=W.astype(np.float16))
    x = rows_of(5, D).astype(np.float16)
    step, result = stream(proto, x)
    assert_close(result, plain_ort(proto, {"x": x})[0].astype(float), 1e-3)  # one float16 rounding
    assert (result.dtype, natives(step)) == (np.float16, {"MatMul"})


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x0": rows_of(50, D)}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "QOperator"])
def test_quantized_models_give_the_same_results(tmp_path, cut, how):
    source, target = save(mlp(D, D, D, D, D), tmp_path / "float.onnx"), tmp_path / "quantized.onnx"
    # With 7-bit weights, ONNX Runtime's kernel does not saturate on a processor without VNNI.
    if how == "dynamic":
        quantization.quantize_dynamic(source, target, reduce_range=True)
    else:
        form = quantization.QuantFormat[how]
        quantization.quantize_static(source, target, Calibration(), form, reduce_range=True)
    x = rows_of(7, D, seed=3)
    expected = [plain_ort(target, {"x0": row[None]})[0][0] for row in x]
    assert_close(stream(target, x)[1], expected, 1e-6)
    assert_close(OnnxTransformer(target).transform(x), expected, 1e-6)


def test_four_bit_weights(cut):
    four_bit = f"com.microsoft.MatMulNBits<K={D}, N={D}, bits=4, block_size=32>"
    proto = model(
        f"(float[N,{D}] x) => (y) {{ a = {four_bit}(x, q, s) b = MatMul(a, w) y = {four_bit}(b, q, s) }}",
        q=CODES.view(np.uint8)[:, :96].reshape(D, 6, 16),
        s=rows_of(D * 6),
        w=W,
    )
    x = rows_of(7, D)
    step, result = stream(proto, x)
    assert_close(result, plain_ort(proto, {"x": x})[0], 1e-5)
    assert step.plan_.unknown_size is None


def random_graph(random):
    widths, lines, constants = {"v0": 160}, [], {}
    for index in range(1, random.integers(4, 16)):
        name, (a, b) = f"v{index}", random.choice(list(widths)[-4:], 2)
        kind = random.choice(
            ["MatMul", "Gemm", "Relu", "Tanh", "Add", "Mul", "Concat", "Softmax", "Norm"]
        )
        widths[name] = widths[a]
        if kind in ("MatMul", "Gemm"):
            widths[name] = int(random.integers(20, 1500))
            shape = (widths[a], widths[name]) if kind == "MatMul" else (widths[name], widths[a])
            constants[f"w{index}"] = weights(*shape, seed=index)
            lines.append(f"{name} = {kind}{'<transB=1>' * (kind == 'Gemm')}({a}, w{index})")
        elif kind == "Concat":
            widths[name] += widths[b]
            lines.append(f"{name} = Concat<axis=1>({a}, {b})")
        elif kind in ("Add", "Mul", "Norm"):
            constants[f"w{index}"] = rows_of(widths[a], seed=index)
            other = b if widths[a] == widths[b] and kind != "Norm" else f"w{index}"
            lines.append(f"{name} = {kind.replace('Norm', 'LayerNormalization')}({a}, {other})")
        else:
            lines.append(f"{name} = {kind}({a})")
    outputs = dict.fromkeys([name, random.choice(list(widths)[1:])])
    return model(
        f"(float[N,160] v0) => ({', '.join(outputs)}) {{ {' '.join(lines)} }}", **constants
    )


def least_limit(source, data, **options):
    with pytest.raises(MemoryLimitError) as caught:
        OnnxTransformer(source, memory_limit=1, **options).fit(data)
    return int(re.search(r"memory_limit='(\d+)MiB'", str(caught.value))[1]) * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_at_random_limits(seed):
    random = np.random.default_rng(seed)
    proto, x = random_graph(random), rows_of(int(random.integers(1, 900)), 160)
    options = {"backend": "stream", "threads": int(random.integers(1, 4)), "layout": "nested"}
    limit = least_limit(proto, x, **options) + int(random.choice([0, 1, 3, 12]) * 2**20)
    settings = {"cache": bool(seed % 3), "prefetch": bool(seed % 2)}
    result = OnnxTransformer(
        proto, memory_limit=limit, stream_options=settings, **options
    ).transform(x)
    for column, expected in zip(result.T, plain_ort(proto, {"v0": x}), strict=True):
        assert_close(np.stack(column), expected)


@pytest.mark.parametrize(
    ("storage", "low", "high"), [(None, 0, 1e-5), ("float16", 1e-5, 2e-3), ("uint8", 2e-3, 5e-2)]
)
def test_activations_are_lossy_only_on_request(monkeypatch, storage, low, high):
    monkeypatch.setattr(planner, "stagings", only_staging(200_000))
    proto, x = mlp(D, D, D, D), rows_of(40, D)
    _, result = stream(proto, x, stream_options={"activations": storage, "cache": False})
    assert low <= np.abs(result - plain_ort(proto, {"x0": x})[0]).max() < high


def test_weights_are_read_once_a_wave_and_kept_if_they_fit(tmp_path):
    path, x = save(mlp(*[1024] * 9), tmp_path / "m.onnx"), rows_of(64, 1024)

    def reads(**options):
        step, _ = stream(path, x, **options)
        (file,) = step._bundle.files.opened
        before = file.bytes_read
        step.transform(x)
        return (file.bytes_read - before) / 2**20

    assert reads(memory_limit="1GiB", stream_options={"cache": False}) == 32
    assert reads(memory_limit="1GiB") == 0
    assert 32 >= reads(memory_limit="40MiB") > reads(memory_limit="56MiB") > 0


def test_profile_and_trace(tmp_path, caplog):
    path, x = save(mlp(*[1024] * 5), tmp_path / "m.onnx"), rows_of(6, 1024)
    with caplog.at_level(logging.DEBUG, "onnxtransform"):
        step, _ = stream(path, x, memory_limit="40MiB")
    assert re.search(r"stage 2 of \d+: \d+ batches", caplog.text)
    profile = step.profile(x)
    assert {("MatMul", "native"), ("Tanh", "ort"), ("wait for disk", "disk")} <= set(
        zip(profile.operator, profile.kind, strict=True)
    )
    assert profile.share.sum() == pytest.approx(1)


def test_a_part_that_cannot_be_cut_is_named():
    proto = model("(double[N,1500] x) => (y) { [wide] y = MatMul(x, w) }", w=np.ones((1500, 1500)))
    with pytest.raises(MemoryLimitError, match=r"(?s)MatMul node 'wide'.*memory_limit='\d+MiB'"):
        OnnxTransformer(proto, backend="stream", memory_limit="40MiB").fit(np.ones((1, 1500)))


def test_auto_streams_only_what_does_not_fit():
    proto, x = mlp(*[1024] * 9), rows_of(3, 1024)
    assert [
        OnnxTransformer(proto, memory_limit=m).fit(x).backend_ for m in (None, "1GiB", "48MiB")
    ] == ["ort", "ort", "stream"]
    assert (
        OnnxTransformer(proto, backend="ort", memory_limit=least_limit(proto, x, backend="ort"))
        .fit(x)
        .backend_
        == "ort"
    )


def test_a_row_too_long_for_the_limit_is_refused_before_it_runs():
    square = model(
        "(float[N,T] x) => (y) { a = Unsqueeze(x, one) b = Unsqueeze(x, two) p = Mul(a, b) y = ReduceMax(p, both) }",
        one=[1],
        two=[2],
        both=[1, 2],
    )
    step = OnnxTransformer(square, memory_limit="64MiB").fit(pa.table({"x": [[1.0, 2.0]]}))
    with pytest.raises(MemoryLimitError, match=r"'x' of shape \(100000,\)|needs about"):
        step.transform(pa.table({"x": [[1.0] * 100_000]}))
    assert step.transform(pa.table({"x": [[3.0]]}))["y"].to_pylist() == [9]


def test_offsets_past_4_gib(tmp_path, backend):
    proto, offset = mlp(D, D), 2**32 + 1
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(offset)
        file.write(proto.graph.initializer[0].raw_data)
    onnx.external_data_helper.set_external_data(
        proto.graph.initializer[0], "sparse", offset, D * D * 4
    )
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    assert_close(OnnxTransformer(tmp_path / "m.onnx", backend=backend).transform(V), np.tanh(V @ W))


def test_a_dequantized_activation_stays_with_onnx_runtime(cut):
    proto = model(
        f"""(float[N,{D}] x) => (y) {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) i = Identity(d)
            m = Gemm(i, w, b) o = QuantizeLinear(m, s, z) y = DequantizeLinear(o, s, z) }}""",
        w=W,
        b=V[0],
        s=np.float32(0.03),
        z=np.uint8(128),
    )
    x = rows_of(9, D)
    assert_close(stream(proto, x)[1], plain_ort(proto, {"x": x}, x64quantprecision="1")[0], 1e-6)


def test_a_fusion_does_not_rest_on_the_sizes_that_fit_saw():
    proto = model(
        "(float[N,512,H,W] x) => (y) { p = GlobalAveragePool(x) c = Conv(p, w) y = Add(c, x) }",
        w=weights(512, 512, 1, 1),
    )
    small, large = rows_of(2, 512, 1, 1), rows_of(2, 512, 2, 2)
    step = OnnxTransformer(proto, backend="stream").fit(pa.table({"x": small.tolist()}))
    assert_close(
        step.transform(pa.table({"x": large.tolist()}))["y"].to_pylist(),
        plain_ort(proto, {"x": large})[0],
    )


@pytest.mark.parametrize("sides", ["3,2", "H,W"])
def test_a_sum_that_is_larger_than_the_convolution_before_it(cut, sides):
    body = "p = GlobalAveragePool(x) c = Conv(p, w) s = Add(c, x) y = Relu(s)"
    proto = model(f"(float[N,520,{sides}] x) => (y) {{ {body} }}", w=weights(520, 520, 1, 1))
    x = rows_of(3, 520, 3, 2)
    assert_close(stream(proto, x)[1], plain_ort(proto, {"x": x})[0], 1e-5)
