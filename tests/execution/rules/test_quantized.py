"""Quantized weights, streamed as they are stored, against ONNX Runtime and NumPy."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxtransform import OnnxTransformer, compress
from tests.encoders import Encoder, with_vocabulary
from tests.execution.rules.test_layers import RAGGED, alone, assert_rows_close, scored
from tests.helpers import assert_close, model, plain_ort, rows_of, save, weights


def integers(dtype, *shape, span=None):
    info = ml_dtypes.iinfo(dtype)
    return (
        np.random.default_rng([0, *shape])
        .integers(*(span or (info.min, info.max + 1)), shape)
        .astype(dtype)
    )


def seven_bits(*shape):
    """ONNX Runtime saturates on larger weights, on x86 processors without VNNI."""
    return integers(np.int8, *shape, span=(-64, 64))


def streamed(proto, rows, **options):
    step = OnnxTransformer(proto, **{"backend": "stream", **options}).fit(rows)
    return step.plan_, step.transform(rows)


def in_blocks(depth, width, bits, block, zeros, accuracy=0, body="y = {}"):
    blocks = -(-depth // block)
    constants = {
        "w": integers(np.uint8, width, blocks, block * bits // 8),
        "scales": rows_of(width * blocks) / 2**bits,
        "bias": rows_of(width),
    }
    if zeros == "packed":
        constants["zeros"] = integers(np.uint8, width * -(-blocks * bits // 8))
    elif zeros:
        constants["zeros"] = np.abs(rows_of(width, blocks)) * 5
    sizes = f"K={depth}, N={width}, bits={bits}, block_size={block}, accuracy_level={accuracy}"
    node = f"com.microsoft.MatMulNBits<{sizes}>(x, w, scales, {'zeros' if zeros else ''}, , bias)"
    return model(f"(float[N,{depth}] x) => (y) {{ {body.format(node)} }}", **constants)


@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize(
    ("depth", "width", "bits", "block"),
    [(64, 40, 4, 32), (100, 33, 4, 16), (300, 70, 4, 128), (96, 32, 8, 32), (77, 5, 8, 64)],
)
def test_matmul_n_bits(depth, width, bits, block, zeros, accuracy):
    if bits == 8 and zeros == "floats":
        pytest.skip("ONNX Runtime has no kernel to compare with")
    proto, rows = in_blocks(depth, width, bits, block, zeros, accuracy), rows_of(19, depth)
    plan, result = streamed(proto, rows)
    assert not plan.in_ort
    assert_close(result, plain_ort(proto, {"x": rows})[0], 1e-5)


@pytest.mark.parametrize("accuracy", [0, 4])
def test_one_matrix_larger_than_the_limit(tmp_path, accuracy):
    proto, rows = in_blocks(4096, 14_000, 4, 32, None, accuracy), rows_of(3, 4096)
    plan, result = streamed(save(proto, tmp_path / "m.onnx"), rows, memory_limit="26MiB")
    assert "in tiles" in [stage.loaded for stage in plan.stages]
    assert_close(result, plain_ort(proto, {"x": rows})[0], 1e-5)


DYNAMIC = {
    "written out": """q, s, z = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, z, zeros)
        f = Cast<to=1>(sums) both = Mul(s, scales) p = Mul(f, both) m = Add(p, bias)""",
    "fused": "m = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros, bias)",
    "half fused": """q, s, z = DynamicQuantizeLinear(x)
        m = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zeros, bias)""",
}


def dynamic(form, shape, end="y = Relu(m)", width=37, unsigned=False, per_column=True):
    count = (width,) * per_column
    constants = {
        "w": integers(np.uint8, shape[-1], width) if unsigned else seven_bits(shape[-1], width),
        "zeros": integers(np.uint8, *count) if unsigned else seven_bits(*count),
        "scales": np.asarray(np.random.default_rng(0).random(count) / 99, "f"),
        "bias": rows_of(width),
    }
    axes = ",".join(map(str, shape))
    return model(f"(float[N,{axes}] x) => (y) {{ {DYNAMIC[form]} {end} }}", **constants)


def row_by_row(proto, rows):
    return np.concatenate([plain_ort(proto, {"x": row[None]})[0] for row in rows])


@pytest.mark.parametrize("options", [{}, {"unsigned": True}, {"per_column": False}], ids=str)
@pytest.mark.parametrize("shape", [(50,), (5, 64)])
@pytest.mark.parametrize("form", DYNAMIC)
def test_dynamic_quantization_takes_a_scale_for_each_row(form, shape, options):
    proto, rows = dynamic(form, shape, **options), rows_of(20, *shape)
    rows = rows * np.geomspace(1e-2, 1e2, 20, dtype="f").reshape(-1, *[1] * len(shape))
    rows[3], rows[4] = 0, np.abs(rows[4])
    step = OnnxTransformer(proto).fit(rows)
    assert (step.plan_.batch_size, step.plan_.alone_because) == (20, None)
    for result, expected in zip(step.transform(rows), row_by_row(proto, rows), strict=True):
        assert_close(result, expected, 1e-6)
    assert step.set_params(backend="ort").plan_.alone_because
    assert_close(step.transform(rows), row_by_row(proto, rows), 1e-6)


def test_padding_has_no_part_in_a_rows_scale():
    encoder, weight = Encoder(layers=1), seven_bits(48, 8)

    def end(add, constant, x):
        return add("ms.DynamicQuantizeMatMul", x, constant(weight), constant(0.01))

    step, together = scored(encoder.model(end))
    assert step.plan_.batch_size == 7
    for row, expected in enumerate(together):
        np.testing.assert_array_equal(step.transform(RAGGED[row : row + 1])[0][0].as_py(), expected)


@pytest.mark.parametrize("form", DYNAMIC)
def test_dynamic_quantization_beside_ort_still_streams_and_keeps_rows_apart(form):
    proto = dynamic(form, (2, 3, 512), "y = Softsign(m)", width=512)
    rows = rows_of(4, 2, 3, 512) * np.float32([1, 9, 0.1, 3])[:, None, None, None]
    plan, result = streamed(proto, rows)
    assert "MatMul" in plan.native
    assert plan.alone_because
    assert_close(result, row_by_row(proto, rows), 1e-6)


def test_matmul_n_bits_beside_ort():
    proto = in_blocks(512, 512, 4, 32, "packed", 4, "m = {} y = Softsign(m)")
    proto.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, ["N", 2, 3, 512]))
    plan, result = streamed(proto, rows := rows_of(4, 2, 3, 512))
    assert "MatMul" in plan.native
    assert_close(result, plain_ort(proto, {"x": rows})[0], 1e-5)


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(-9)])
@pytest.mark.parametrize(
    ("node", "axis"), [("MatMul(a, b)", 1), ("Gemm(a, b, c)", 1), ("Gemm<transB=1>(a, b, c)", 0)]
)
def test_static_quantization(node, axis, zero):
    constants = {"w": integers(np.int8, 512, 512), "scales": np.abs(rows_of(512)) / 999 + 1e-4}
    proto = model(
        f"""(float[N,512] x) => (y) {{ q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
        b = DequantizeLinear<axis={axis}>(w, scales) c = DequantizeLinear(sums, s) y = {node} }}""",
        s=np.float32(0.02),
        z=zero,
        sums=integers(np.int32, 512, span=(-99, 99)),
        **constants,
    )
    plan, result = streamed(proto, rows := rows_of(9, 512))
    assert "MatMul" in plan.native
    assert_close(result, plain_ort(proto, {"x": rows}, disable_quant_qdq="1")[0], 1e-5)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("zeros", ["", ", zeros"])
@pytest.mark.parametrize(("axis", "shape"), [(0, (17, 515)), (1, (515, 17))])
def test_a_weight_that_is_dequantized_in_blocks(dtype, zeros, axis, shape):
    proto = model(
        f"""(float[N,515] x) => (y) {{
        b = DequantizeLinear<axis={axis}, block_size=32>(w, scales{zeros}) y = MatMul(x, b) }}""",
        21,
        w=integers(dtype, 515, 515),
        scales=rows_of(*shape),
        zeros=integers(dtype, *shape),
    )
    plan, result = streamed(proto, rows := rows_of(9, 515))
    assert ("MatMul" in plan.native) == (axis == 0)
    assert_close(result, plain_ort(proto, {"x": rows}, disable_quant_qdq="1")[0], 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_that_is_stored_transposed(axis):
    proto = model(
        f"""(int64[N,3] x) => (y) {{
        d = DequantizeLinear<axis={axis}>(w, scales) t = Transpose(d) y = Gather(t, x) }}""",
        w=integers(np.int8, 50, 8000),
        scales=rows_of((50, 8000)[axis]),
    )
    plan, result = streamed(proto, rows := np.array([[0, 7999, -1], [5, 5, -8000]]))
    assert "Gather" in plan.native
    assert_close(result, plain_ort(proto, {"x": rows})[0], 1e-7)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "width"),
    [(np.uint8, 4, 96), (np.uint8, 8, 70), (ml_dtypes.int4, 4, 96), (ml_dtypes.uint4, 4, 75)],
)
def test_gather_block_quantized(dtype, bits, width, has_zeros):
    count, blocks, in_bytes = 8000, -(-width // 32), dtype == np.uint8
    constants = {
        "w": integers(dtype, count, width * bits // 8 if in_bytes else width),
        "scales": rows_of(count, blocks),
        "zeros": integers(dtype, count, -(-blocks * bits // 8) if in_bytes else blocks),
    }
    node = f"GatherBlockQuantized<bits={bits}, block_size=32>(w, x, scales{', zeros' * has_zeros})"
    proto = model(f"(int64[N,3] x) => (y) {{ y = com.microsoft.{node} }}", **constants)
    rows = np.array([[0, 7999, -1], [5, 5, -8000], [4001, 2, 3]])
    plan, result = streamed(proto, rows)
    assert "Gather" in plan.native
    assert_close(result, plain_ort(proto, {"x": rows})[0], 1e-7)


@pytest.mark.parametrize("options", [{}, {"linear": "Gemm"}], ids=str)
def test_int4_copies_run_on_plain_ort_and_here(tmp_path, options):
    original = with_vocabulary(Encoder(vocabulary=2000, **options), tied=True)
    copy = compress(original, tmp_path / "int4.onnx", weights="int4")
    assert "MatMulNBits" in {node.op_type for node in onnx.load(copy).graph.node}
    step, results = scored(copy)
    assert not step.plan_.in_ort
    assert_rows_close(results, alone(str(copy)))
    assert_rows_close(results, alone(original), 0.15)


@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<transB=1>(x, t, b)"])
def test_int4_is_within_a_step_of_each_weight_and_a_sixth_of_the_size(tmp_path, node):
    weight = weights(300, 200)
    constants = (
        {"w": weight} if "MatMul" in node else {"t": weight.T.copy(), "b": np.ones(200, "f")}
    )
    proto = model(f"(float[N,300] x) => (y) {{ y = {node} }}", **constants)
    copy = compress(proto, tmp_path / "m.onnx", weights="int4")
    restored = plain_ort(str(copy), {"x": np.eye(300, dtype="f")})[0] - ("Gemm" in node)
    assert np.abs(restored - weight).max() <= np.abs(weight).max() / 8
    assert np.std(restored - weight) < 0.1 * weight.std()
    assert (tmp_path / "m.onnx.data").stat().st_size < weight.nbytes / 5.9


@pytest.mark.parametrize(
    "body",
    [
        "m = MatMulInteger(x, w) y = Cast<to=1>(m)",
        "a = DequantizeLinear(x, one) b = DequantizeLinear(w, one) y = MatMul(a, b)",
    ],
)
def test_products_with_weights_of_all_eight_bits_do_not_saturate(body, backend):
    random = np.random.default_rng(0)
    w, x = random.integers(-128, 128, (256, 64), "i1"), random.integers(0, 256, (4, 256), "u1")
    proto = model(f"(uint8[N,256] x) => (y) {{ {body} }}", w=w, one=np.float32(1))
    result = OnnxTransformer(proto, backend=backend).fit_transform(x)
    np.testing.assert_array_equal(result, x.astype(int) @ w)
